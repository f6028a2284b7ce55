"""bank info, verify and add."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank.core.errors import listing
from attrbank.core.log import readable_size
from attrbank_cli.bank_import import import_
from attrbank_cli.options import BANK, example, shared, show
from attrbank_cli.text import child_text, table


@click.group(epilog=example("bank info --dataset demo"))
def bank() -> None:
    """Inspect, verify, import or add to a bank."""


@bank.command(epilog=example("bank info --bank peta-bank"))
@shared(*BANK)
def info(as_json: bool, **options: Any) -> None:
    """Show what a bank holds."""
    show(attrbank.bank_info(**options), as_json, _info_text)


def _info_text(info: Mapping[str, Any]) -> str:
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

    def as_text(result: Mapping[str, Any]) -> str:
        if result["ok"]:
            return f"The bank at {result['path']} is sound: {result['files']:,} files checked."
        return f"{listing('The bank at {path} is damaged:'.format(**result), result['problems'])}\n{result['remedy']}"

    result = attrbank.verify_bank(**options)
    show(result, as_json, as_text)
    if not result["ok"]:
        raise click.exceptions.Exit(1)


@bank.command(epilog=example("bank add new-images --dataset demo"))
@click.argument("source", metavar="TABLE|FOLDER", type=click.Path(exists=True))
@shared(*BANK, "force")
def add(as_json: bool, **options: Any) -> None:
    """Make a new bank that has these images too, labelled or not."""

    def as_text(result: Mapping[str, Any]) -> str:
        counts = ", ".join(f"{count:,} to {split}" for split, count in result["splits"].items())
        skipped = f" {result['skipped']:,} were there already." if result["skipped"] else ""
        return f"Images added: {counts}.{skipped}\n{child_text(result, options['cache'])}"

    show(attrbank.add_to_bank(**options), as_json, as_text)


@bank.command(epilog=example("bank labels --dataset demo --out corrected.csv"))
@click.option("--out", required=True, metavar="FILE.csv", help="The table to write.")
@shared(*BANK, "overwrite")
def labels(as_json: bool, **options: Any) -> None:
    """Write a bank's labels, with their corrections, as a table that --dataset reads."""
    line = "Labels of {images:,} images, {corrected:,} of them corrected: {path}"
    show(attrbank.bank_labels(**options), as_json, line.format_map)


bank.add_command(import_)
