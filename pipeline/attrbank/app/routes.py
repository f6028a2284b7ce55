"""The app over HTTP. Every path starts with the token, so the page's relative links carry it."""

import secrets
from pathlib import Path
from typing import Annotated, Any

from attrbank.app.jobs import Kind
from attrbank.app.loopback import guarded_app
from attrbank.app.session import Session
from attrbank.core.messages import needs_extra

with needs_extra("Running a server", "app"):
    from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Response
    from fastapi.responses import FileResponse
    from pydantic import BaseModel, Field

HERE = Path(__file__).parent
PAGE_FILES = {file.name: file for file in [*(HERE / "page").iterdir(), *(HERE.parent / "report").glob("tiles.*")]}
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "Cache-Control": "no-cache",
}
UNCHANGING = {"Cache-Control": "private, max-age=86400"}  # an id names a picture's content
MOST_BYTES, MOST_TILES, MOST_ANSWERS, LONGEST_NAME = 2**20, 200, 5000, 100
TILES = 24

Count = Annotated[int, Query(ge=1, le=MOST_TILES)]


class Search(BaseModel):
    phrase: str
    count: int = Field(2 * TILES, ge=1, le=MOST_TILES)


class Description(BaseModel):
    name: str = Field(max_length=LONGEST_NAME)
    phrase: str | None  # None removes it
    is_exclusive: bool = False


class About(BaseModel):
    attribute: str  # any member stands for its exclusive group


class Answers(About):
    answers: dict[str, str] = Field(min_length=1, max_length=MOST_ANSWERS)  # by the ids of pictures
    replacing: dict[str, str] = {}  # an answer that is listed here counts only while this one stands


def teaching_app(session: Session, secret: str) -> FastAPI:
    """Return the app, which answers only below /`secret`/."""

    def check_token(token: str) -> None:
        if not secrets.compare_digest(token.encode(errors="replace"), secret.encode()):
            raise refusal()

    def refusal() -> HTTPException:
        return HTTPException(403, "Open the address that `attrbank app` printed. It changes with each start.")

    app = guarded_app("attrbank", MOST_BYTES, openapi_url=None)
    routes = APIRouter(prefix="/{token}", dependencies=[Depends(check_token)])

    @routes.get("/state")
    def state() -> dict[str, Any]:
        return session.state()

    @routes.post("/matches")
    def matches(search: Search) -> dict[str, Any]:
        return session.matches(search.phrase, search.count)

    @routes.post("/phrases")
    def describe(description: Description) -> dict[str, Any]:
        session.describe(description.name, description.phrase, description.is_exclusive)
        return session.state()

    @routes.post("/answers")
    def answer(given: Answers) -> dict[str, Any]:
        return {"answered_elsewhere": session.answer(given.attribute, given.answers, given.replacing)}

    @routes.get("/answers")
    def answers(attribute: str, start: Annotated[int, Query(ge=0)] = 0, count: Count = 2 * TILES) -> dict[str, Any]:
        return session.given(attribute, start, count)

    @routes.get("/grid")
    def grid(attribute: str, count: Count = TILES) -> dict[str, Any]:
        with session.teacher(attribute) as teacher:
            return {"tiles": teacher.grid(count)}

    @routes.post("/blind")
    def blind(about: About) -> dict[str, Any]:
        with session.teacher(about.attribute) as teacher:
            return {"tiles": teacher.blind_questions()}

    @routes.get("/quality")
    def quality(attribute: str) -> dict[str, Any]:
        with session.teacher(attribute) as teacher:
            return {"attributes": teacher.quality()}

    @routes.get("/suspects")
    def suspects(attribute: str) -> dict[str, Any]:
        return {"tiles": session.suspects(attribute)}

    @routes.post("/jobs/{kind}")
    def start_job(kind: Kind) -> dict[str, Any]:
        session.start_job(kind)
        return session.state()

    @routes.get("/jobs/{kind}")
    def download(kind: Kind) -> FileResponse:
        file = session.file_of(kind)
        return FileResponse(file, filename=file.name, headers={"Cache-Control": "no-store"})

    @routes.get("/pictures/{picture}")
    def picture(picture: str) -> Response:
        return Response(session.picture(picture), media_type="image/jpeg", headers=UNCHANGING)

    @routes.get("/moments/{picture}")
    def moment(picture: str) -> FileResponse:
        return FileResponse(session.moment(picture), media_type="video/mp4", headers=UNCHANGING)

    @routes.get("/{name:path}")
    def page_file(name: str) -> FileResponse:
        if (file := PAGE_FILES.get(name or "index.html")) is None:
            raise HTTPException(404)
        return FileResponse(file, media_type=MEDIA_TYPES[file.suffix], headers=PAGE_HEADERS)

    app.include_router(routes)

    @app.get("/")
    def no_token() -> None:
        raise refusal()

    return app
