"""`app`: the teaching page."""

import os
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypedDict, Unpack

from attrbank.api.options import DataOptions, takes_options
from attrbank.core.messages import AttrbankError, log

USUAL_PORT = 8765  # a browser keeps unsaved answers by port, so a restart should get the same one
# NumPy and SciPy each have an OpenBLAS, whose idle threads spin for 2 ** this many cycles. By default they spin so
# long that each takes the other's cores, and a round lasts over twice as long.
IDLE_SPIN = "16"


class AppJson(TypedDict):
    address: str
    answers: str


@takes_options
def run_app(
    *,
    port: int | None = None,
    browser: bool = True,
    on_ready: Callable[[AppJson], None] | None = None,
    **options: Unpack[DataOptions],
) -> AppJson:
    """Serve the teaching page on 127.0.0.1, until Ctrl-C. With no `port` it takes 8765, or else any free one.

    `on_ready` is called with the result as soon as its `address` may be opened, which `browser` then does.
    `answers` is the file in which each answer is saved.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", IDLE_SPIN)  # which is read when NumPy or SciPy is imported
    # These need the extra, and `from attrbank import *` must work without it.
    from attrbank.app import loopback, routes, session

    with (
        _listener(port) as listener,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(session.Session(options, Path(folder))) as opened,
    ):
        token = secrets.token_urlsafe(16)
        app = routes.teaching_app(opened, token)
        result = AppJson(address=f"{loopback.address_of(listener)}/{token}/", answers=str(opened.project.file.path))
        if on_ready:
            on_ready(result)
        log.info(f"Open {result['address']} to teach. Answers are saved in {result['answers']}. Ctrl-C ends the app.")
        if browser:  # a browser in the terminal would not return, and would wait for the server
            threading.Thread(target=webbrowser.open, args=[result["address"]], daemon=True).start()
        loopback.run_server(app, listener)
    return result


def _listener(port: int | None) -> socket.socket:
    from attrbank.app.loopback import listen

    if port is None:
        with suppress(AttrbankError):
            return listen(USUAL_PORT)
    return listen(port or 0)
