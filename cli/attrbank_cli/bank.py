"""bank info, verify and import."""

import shlex
from typing import Any

import click

import attrbank
from attrbank.core.errors import listing
from attrbank.core.log import readable_size
from attrbank_cli.options import BANK, DATASET, example, shared, show
from attrbank_cli.text import result_line, table


@click.group(epilog=example("bank info --dataset demo"))
def bank() -> None:
    """Inspect, verify or import a bank."""


@bank.command(epilog=example("bank info --bank peta-bank"))
@shared(*BANK)
def info(as_json: bool, **options: Any) -> None:
    """Show what a bank holds."""
    show(attrbank.bank_info(**options), as_json, _info_text)


def _info_text(info: dict[str, Any]) -> str:
    settings = info["settings"]
    source = (
        "imported" if info["feature"] == "external" else f"from {settings['model.backbone']}, model {info['upstream']}"
    )
    header = ["attribute", "rate %", "centroid", "plain +", "plain -", "augmented +", "augmented -"]
    rows = [
        [name, 100 * entry["rate"], f"{entry['centroid']:.3f}"]
        + [entry[side][kind] for kind in ("plain", "augmented") for side in ("positive", "negative")]
        for name, entry in info["attributes"].items()
    ]
    return "\n".join(
        [
            f"Bank {info['key']} of {settings['data.name']}, {readable_size(info['bytes'])}: {info['path']}",
            f"Features: {info['feature_dim']} × {info['dtype']}, {source}; {info['clipped_share']:.3%} clipped",
            "Images: " + ", ".join(f"{count:,} {split}" for split, count in info["splits"].items()),
            "",
            table(header, rows),
        ]
    )


@bank.command(epilog=example("bank verify --bank peta-bank"))
@shared(*BANK)
def verify(as_json: bool, **options: Any) -> None:
    """Check every file of a bank, and its invariants.

    The exit status is 1 if it is damaged.
    """

    def as_text(result: dict[str, Any]) -> str:
        if result["ok"]:
            return f"The bank at {result['path']} is sound: {result['files']:,} files checked."
        return f"{listing('The bank at {path} is damaged:'.format(**result), result['problems'])}\n{result['remedy']}"

    result = attrbank.verify_bank(**options)
    show(result, as_json, as_text)
    if not result["ok"]:
        raise click.exceptions.Exit(1)


@bank.command("import", epilog=example("bank import --features features.npy --labels labels.npy --split split.npy"))
@click.option("--features", required=True, metavar="FILE", help="N × M or N × C × M: .npy, .npz[:NAME], Zarr or .txt.")
@click.option("--labels", metavar="FILE", help="N × C zeros and ones, or a table of labels in the same order.")
@click.option("--logits", metavar="FILE", help="N × C, your model's own, which stand as stage 1.")
@click.option("--split", metavar="FILE", help="train, val or test (or 0, 1, 2) for each row.  [default: by seed]")
@click.option("--identities", metavar="FILE", help="The person in each row.")
@click.option("--names", metavar="FILE", help="The attributes' names, one a line.")
@click.option("--images", metavar="FILE", help="The image of each row; with --dataset, this finds its labels.")
@shared(*DATASET, "force")
def import_(as_json: bool, **options: Any) -> None:
    """Make a bank from any model's features."""

    def as_text(result: dict[str, Any]) -> str:
        return f"{result_line('Bank', result)}\nNext: {shlex.join(['attrbank', 'refit', '--bank', result['path']])}"

    show(attrbank.import_bank(**options), as_json, as_text)
