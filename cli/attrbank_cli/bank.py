"""bank info."""

from typing import Any

import click

import attrbank
from attrbank.progress import readable_size
from attrbank_cli.options import BANK, example, shared, show
from attrbank_cli.text import table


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
