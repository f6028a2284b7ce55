"""What both servers share: a socket on this machine alone, and the guards that keep other sites' pages out."""

import asyncio
import errno
import logging
import socket
from contextlib import suppress
from typing import Any

from attrbank.core.messages import AttrbankError, needs_extra
from attrbank.core.version import VERSION

with needs_extra("Running a server", "app"):
    import uvicorn
    from fastapi import FastAPI, HTTPException, Request
    from fastapi.responses import JSONResponse
    from starlette.datastructures import Headers
    from starlette.middleware.trustedhost import TrustedHostMiddleware
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = "127.0.0.1"
HOST_NAMES = (HOST, "localhost")
HIGHEST_PORT = 65535
READING_METHODS = ("GET", "HEAD")
SECONDS_TO_FINISH = 2  # for the requests in flight at Ctrl-C


def listen(port: int) -> socket.socket:
    """Return a socket that listens on 127.0.0.1. Port 0 means any free one."""
    if not 0 <= port <= HIGHEST_PORT:
        raise AttrbankError(f"--port must be from 0 to {HIGHEST_PORT}, and is {port}.")
    try:
        # This sets SO_REUSEADDR, except on Windows, where that would let two servers share a port.
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise AttrbankError(f"Port {port} {reason}. Give another with --port, or --port 0 for any free one.") from error
    # asyncio does not set this on a socket that it is given, and each reply would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return a listener's URL, with no slash at its end."""
    return f"http://{HOST}:{listener.getsockname()[1]}"


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Answer requests until Ctrl-C, then close the listener and return."""
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,  # leaves the program's logging as it is
        log_level="error",
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    with listener, suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has shut down
        uvicorn.Server(config).run([listener])


def _is_a_fault(record: logging.LogRecord) -> bool:
    """Return False for the traceback of a request that Ctrl-C cut off."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def guarded_app(title: str, most_bytes: int, **options: Any) -> FastAPI:
    """Return an app behind `LoopbackOnly`, which answers an AttrbankError with its message."""
    app = FastAPI(
        title=title,
        version=VERSION,
        docs_url=None,  # both of FastAPI's pages load their scripts from another host
        redoc_url=None,
        telemetry={"auto_configure": False},
        **options,
    )
    app.add_middleware(LoopbackOnly, most_bytes=most_bytes)
    app.add_exception_handler(AttrbankError, error_as_json)
    return app


async def error_as_json(_request: Request, error: Exception) -> JSONResponse:
    """Answer with 400 and the error's message."""
    message = str(error).encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return JSONResponse({"detail": message}, 400)


class LoopbackOnly:
    """ASGI middleware that refuses another Host (400), a write from another origin (403) and a large body (413).

    Any site that the user visits can send requests to 127.0.0.1, and can point a name of its own at that address.
    """

    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self.app = app
        self.most_bytes = most_bytes
        self._too_large = f"A request may have {most_bytes:,} bytes."
        self._check_host = TrustedHostMiddleware(self._check_request, HOST_NAMES, www_redirect=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.app if scope["type"] == "lifespan" else self._check_host)(scope, receive, send)

    async def _check_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        length = headers.get("content-length", "")
        if scope.get("method") not in READING_METHODS and _is_from_another_origin(headers):
            await JSONResponse({"detail": "A page from another origin may not send this."}, 403)(scope, receive, send)
        elif length.isdecimal() and int(length) > self.most_bytes:
            await JSONResponse({"detail": self._too_large}, 413)(scope, receive, send)
        else:
            await self.app(scope, self._bounded(receive), send)

    def _bounded(self, receive: Receive) -> Receive:
        """Count the bytes as they come, since a chunked body states no length."""
        received = 0

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self.most_bytes:
                raise HTTPException(413, self._too_large)
            return message

        return receive_counted


def _is_from_another_origin(headers: Headers) -> bool:
    """Return whether a browser says so. Other clients send neither header."""
    own_origin = f"http://{headers['host']}"
    # Another port of this machine counts as the same site.
    is_another_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return is_another_site or headers.get("origin", own_origin) != own_origin
