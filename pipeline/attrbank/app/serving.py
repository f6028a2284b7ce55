"""`serve`: an export over HTTP, for programs on this machine."""

from collections.abc import Callable
from typing import TypedDict

from attrbank.api.options import PathLike
from attrbank.core.messages import log
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.choose import Needs
from attrbank.inference.predict import Runner, open_export, run_settings


class ServeJson(TypedDict):
    address: str
    engine: str
    attributes: list[str]
    unchecked: list[str]


def serve_model(
    model: PathLike,
    port: int = 8000,
    *,
    engine: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    on_ready: Callable[[ServeJson], None] | None = None,
) -> ServeJson:
    """Answer POST /predict on 127.0.0.1 with an export, until Ctrl-C. Port 0 means any free one.

    A request's body is the picture of one person, and the reply has `yes` and `probability` for each attribute.
    `on_ready` is called with the result, which has the `address`, as soon as requests may be sent.
    """
    # These need the extra, and `from attrbank import *` must work without it.
    from attrbank.app import loopback, serving_routes

    with loopback.listen(port) as listener:  # first, since a model is slow to load
        bundle = Bundle.of_export(open_export(model))
        runner = Runner.of(bundle, run_settings(device, precision), Needs(engine, baseline=False))
        app = serving_routes.model_app(runner)
        served: ServeJson = {
            "address": loopback.address_of(listener),
            "engine": runner.engine.name,
            "attributes": list(bundle.meta.attributes),
            "unchecked": bundle.meta.unchecked,
        }
        if on_ready:
            on_ready(served)
        if served["unchecked"]:
            log.warning(f"Unchecked, for lack of held-out answers: {', '.join(served['unchecked'])}.")
        log.info(f"Send a picture's bytes to {served['address']}/predict by POST. Ctrl-C ends the server.")
        loopback.run_server(app, listener)
    return served
