"""The route of `serve`, and the limits that bound its memory."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from attrbank.app.loopback import guarded_app
from attrbank.app.serving_batches import Batcher
from attrbank.core.messages import AttrbankError
from attrbank.data.images import UnreadableImage, open_rgb, stated_pixels
from attrbank.inference.predict import Runner

MOST_BYTES = 20_000_000
MOST_PIXELS = 25_000_000  # decoding takes up to about 26 bytes for each, as in WebP
LARGE_PIXELS = 1_000_000  # larger pictures are decoded one at a time
MOST_BODIES = 16  # in memory at once; further requests wait with their bodies unread
MOST_REQUESTS = 256  # including those that wait
SECONDS_TO_UPLOAD = 30

PICTURE_BODY = {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}
REFUSALS = {
    400: "The body is not a readable picture.",
    403: "A page from another origin sent the request.",
    408: f"The body took over {SECONDS_TO_UPLOAD} seconds to arrive.",
    413: f"The picture has over {MOST_BYTES:,} bytes or {MOST_PIXELS:,} pixels.",
    503: f"The server has {MOST_REQUESTS} requests in hand. Try again.",
}


class Answer(BaseModel):
    """What the model says of one attribute."""

    yes: bool = Field(description="With the export's threshold and any exclusive group applied.")
    probability: float = Field(ge=0, le=1)


class Refusal(BaseModel):
    """Why a request got no answer."""

    detail: str


def model_app(runner: Runner) -> FastAPI:
    """Return the app that answers POST /predict, and describes itself at /openapi.json."""
    meta, uploads, batcher = runner.bundle.meta, _Uploads(runner), Batcher(runner)
    description = f"Its attributes are {', '.join(meta.attributes)}."
    if meta.unchecked:
        description += f" Unchecked, for lack of held-out answers: {', '.join(meta.unchecked)}."
    app = guarded_app("attrbank serve", MOST_BYTES, description=description)
    refusals: dict[int | str, Any] = {code: {"model": Refusal, "description": why} for code, why in REFUSALS.items()}

    @app.post("/predict", responses=refusals, openapi_extra={"requestBody": PICTURE_BODY})
    async def predict(request: Request) -> dict[str, Answer]:
        """Answer, by attribute, for the picture of one person that is the request's body."""
        with uploads.admitted():
            decisions, probabilities = await batcher.predict(await uploads.pixels(request))
        answers = zip(meta.attributes, decisions.tolist(), probabilities.tolist(), strict=True)
        return {name: Answer(yes=yes, probability=probability) for name, yes, probability in answers}

    return app


class _Uploads:
    """Turns requests into the network's input, only so many at a time."""

    def __init__(self, runner: Runner) -> None:
        self._bundle = runner.bundle
        self._requests = 0
        self._bodies = asyncio.Semaphore(MOST_BODIES)
        self._thread_for_large = ThreadPoolExecutor(1)

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Count a request for as long as it lasts, or refuse it."""
        if self._requests >= MOST_REQUESTS:
            raise HTTPException(503, REFUSALS[503], {"Retry-After": "1"})
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def pixels(self, request: Request) -> np.ndarray:
        async with self._bodies:
            body = await _body_of(request)
            try:
                count = await asyncio.to_thread(stated_pixels, body)
                if count > MOST_PIXELS:
                    raise HTTPException(413, f"A picture may have {MOST_PIXELS:,} pixels. Crop it or scale it down.")
                threads = self._thread_for_large if count > LARGE_PIXELS else None
                return await asyncio.get_running_loop().run_in_executor(threads, self._decode, body)
            except UnreadableImage as error:
                advice = "Send the picture's own bytes, as `curl --data-binary @crop.jpg` does."
                raise AttrbankError(f"The body cannot be read: {error}. {advice}") from error

    def _decode(self, body: bytes) -> np.ndarray:
        return self._bundle.pixels(open_rgb(body))


async def _body_of(request: Request) -> bytes:
    try:
        async with asyncio.timeout(SECONDS_TO_UPLOAD):  # or stalled clients would keep every place
            # `request.body()` would keep the bytes for as long as the request waits for the model.
            return b"".join([chunk async for chunk in request.stream()])
    except TimeoutError as error:
        raise HTTPException(408, REFUSALS[408]) from error
    except ClientDisconnect as error:
        raise AttrbankError("The client left before its body had arrived.") from error
