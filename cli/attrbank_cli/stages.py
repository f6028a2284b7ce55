"""stage1, stage2, refit and run."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, DATASET, WORK, example, shared, show
from attrbank_cli.text import head_text, result_line


@click.command(epilog=example("stage1 --dataset peta --data ~/PETA --config cpu"))
@click.option("--init", metavar="KEY|DIR|FILE", help="Start from this model, export or weights file (stage1.init).")
@shared(*DATASET, "force")
def stage1(as_json: bool, init: str | None, **options: Any) -> None:
    """Train the backbone, projection and classifiers."""
    options["settings"] |= {"stage1.init": init} if init else {}
    show(attrbank.run_stage1(**options), as_json, lambda result: result_line("Model", result))


@click.command(epilog=example("stage2 --dataset peta --data ~/PETA --config cpu"))
@shared(*DATASET, "from", *WORK)
def stage2(as_json: bool, **options: Any) -> None:
    """Extract a bank of features with GOAT."""
    show(attrbank.run_stage2(**options), as_json, lambda result: result_line("Bank", result))


@click.command(epilog=example("refit --bank peta-bank --set refit.loss=bce"))
@shared(*BANK, *WORK)
def refit(as_json: bool, **options: Any) -> None:
    """Train label-balanced classifiers from a bank."""
    show(attrbank.run_refit(**options), as_json, head_text)


@click.command(epilog=example("run --dataset demo"))
@shared(*DATASET, *WORK)
def run(as_json: bool, **options: Any) -> None:
    """Run stage1, stage2 and refit."""

    def as_text(result: Mapping[str, Any]) -> str:
        return "\n".join(
            [result_line("Model", result["stage1"]), result_line("Bank", result["stage2"]), "", head_text(result)]
        )

    show(attrbank.run_all(**options), as_json, as_text)
