"""An export behind HTTP, on this machine alone: it has no passwords.

usage: python examples/serve.py MODEL
       curl --data-binary @crop.jpg http://127.0.0.1:8000/predict

Needs, in the clone: pip install ".[predict]" fastapi uvicorn
"""

import sys

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import attrbank

MOST_BYTES = 20_000_000


def service(folder: str) -> FastAPI:
    model, app = attrbank.load_model(folder), FastAPI()

    @app.post("/predict")
    async def predict(request: Request) -> dict[str, dict[str, bool | float]]:
        """Answer for the picture of one person that is the request's body."""
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                raise HTTPException(413, f"A picture may have {MOST_BYTES:,} bytes.")
        try:
            found = await run_in_threadpool(model.predict, body)
        except attrbank.AttrbankError as error:
            raise HTTPException(400, str(error)) from error
        answers = zip(model.attributes, found.decisions[0].tolist(), found.probabilities[0].tolist(), strict=True)
        return {name: {"yes": yes, "probability": probability} for name, yes, probability in answers}

    return app


if __name__ == "__main__":
    uvicorn.run(service(sys.argv[1]), host="127.0.0.1")
