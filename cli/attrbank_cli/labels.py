"""extend."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, example, shared, show
from attrbank_cli.text import head_text


@click.command(epilog=example("extend new-labels.csv --dataset peta"))
@click.argument("labels", type=click.Path(exists=True, dir_okay=False))
@shared(*BANK, "force")
def extend(as_json: bool, **options: Any) -> None:
    """Fit new attributes on a finished bank, from a table of LABELS."""

    def as_text(result: Mapping[str, Any]) -> str:
        return f"{head_text(result)}\nTo export it with the rest, give `attrbank export` --add {result['key']}"

    show(attrbank.run_extend(**options), as_json, as_text)
