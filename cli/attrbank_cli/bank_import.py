"""bank import."""

import shlex
from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import DATASET, example, shared, show
from attrbank_cli.text import result_line


@click.command("import", epilog=example("bank import --features features.npy --labels labels.npy --split split.npy"))
@click.option("--features", required=True, metavar="FILE", help="N × M or N × C × M: .npy, .npz[:NAME], Zarr or .txt.")
@click.option("--labels", metavar="FILE", help="N × C zeros and ones, or a table of labels.")
@click.option("--logits", metavar="FILE", help="N × C, your model's own or its probabilities; they stand as stage 1.")
@click.option("--split", metavar="FILE", help="train, val or test (or 0, 1, 2) for each row.  [default: by seed]")
@click.option("--identities", metavar="FILE", help="The person in each row.")
@click.option("--names", metavar="FILE", help="The attributes' names, one a line.")
@click.option(
    "--images", metavar="FILE", help="The image of each row; with a table or --dataset, this finds its labels."
)
@shared(*DATASET, "force")
def import_(as_json: bool, **options: Any) -> None:
    """Make a bank from any model's features."""

    def as_text(result: Mapping[str, Any]) -> str:
        return f"{result_line('Bank', result)}\nNext: {shlex.join(['attrbank', 'refit', '--bank', result['path']])}"

    show(attrbank.import_bank(**options), as_json, as_text)
