"""The commands that run a server on this machine."""

from typing import Any

import click

import attrbank
from attrbank_cli.options import DATASET, example, shared, show
from attrbank_cli.use import ENGINES


@click.command(epilog=example("app --dataset crops/", "app --dataset footage/ --no-browser"))
@click.option("--port", type=int, help="On 127.0.0.1: 8765 if that is free, and 0 for any free one.")
@click.option("--browser/--no-browser", default=True, help="Whether to open the page.")
@shared(*DATASET)
def app(as_json: bool, **options: Any) -> None:
    """Open a page on which to find, teach, measure and export attributes, until Ctrl-C.

    It prints the page's address at once. Whoever has that address, and can reach this machine's loopback, may use it.
    """
    attrbank.run_app(on_ready=lambda opened: show(opened, as_json, "{address}".format_map), **options)


@click.command(epilog=example("serve my-model") + "\n  curl --data-binary @crop.jpg http://127.0.0.1:8000/predict")
@click.argument("model")
@click.option("--port", default=8000, show_default=True, help="On 127.0.0.1; 0 takes any free one.")
@click.option("--engine", default="auto", type=ENGINES, help="auto takes the export's graph, unless torch has a GPU.")
@click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:1 or mps.")
@click.option("--precision", default="auto", help="auto (the export's own), fastest, float32, bfloat16 or float16.")
@shared()
def serve(as_json: bool, **options: Any) -> None:
    """Answer over HTTP with an exported MODEL, until Ctrl-C.

    It prints its address once it is ready. It has no password, so any program on this machine may ask.
    """
    attrbank.serve_model(on_ready=lambda served: show(served, as_json, "{address}".format_map), **options)


COMMANDS = (app, serve)
