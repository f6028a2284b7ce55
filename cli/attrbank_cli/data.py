"""data check."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import readable_size
from attrbank_cli.options import DATASET, example, shared, show
from attrbank_cli.text import cell, table

IMAGE_FINDINGS = {
    "missing": "images are missing",
    "unreadable": "images cannot be read",
    "duplicates": "files occur more than once",
    "duplicates_across_splits": "of those occur in more than one split",
}


@click.group(epilog=example("data check --dataset labels.csv"))
def data() -> None:
    """Look at a data set before training."""


@data.command(epilog=example("data check --dataset labels.csv", "data check --dataset my-export/"))
@shared(*DATASET)
def check(as_json: bool, **options: Any) -> None:
    """Show how the labels were read, and find bad images and leaks. Fails if training could not start."""
    found = attrbank.check_data(**options)
    show(found, as_json, _check_text)
    if found["blockers"]:
        raise AttrbankError(listing("Training could not start:", found["blockers"]))


def _check_text(found: Mapping[str, Any]) -> str:
    by_split, disk = found["positives_by_split"], found["disk"]
    rows = [
        [
            name,
            positives,
            100 * found["rates"][name],
            *(counts[name] for counts in by_split.values()),
            found["unknown"][name],
        ]
        for name, positives in found["positives"].items()
    ]
    labelled = ", ".join(f"{count:,} {split}" for split, count in found["labelled"].items())
    roles = [[column["name"], column["role"], column["reason"]] for column in found["columns"]]
    lines = [
        *([f"Labels: {_names(found['label_files'])}"] if found["label_files"] else []),
        *(["", table(["column", "role", "why"], roles, left=3), ""] if roles else []),
        "Images: " + ", ".join(f"{count:,} {split}" for split, count in found["splits"].items()),
        *([f"With a label: {labelled}"] if found["labelled"] != found["splits"] else []),
        "",
        table(["attribute", "positives", "rate %", *by_split, "unknown"], rows),
        "",
        *(f"Exactly one of: {_names(found['groups'][group])}" for group in found["exclusive"]),
        *(_findings(found) or ([] if found["blockers"] else ["Nothing is wrong."])),
        f"At {disk['feature_dim']} features an attribute, the bank takes at most {readable_size(disk['bank_bytes'])}, "
        f"and {readable_size(disk['staging_bytes'])} more while it is built. "
        f"The decoded images take {readable_size(disk['pixel_bytes'])}.",
    ]
    return "\n".join(lines)


def _findings(found: Mapping[str, Any]) -> list[str]:
    rare = {"learn from train": found["too_rare_to_learn"]}
    rare |= {f"score on {split}": names for split, names in found["too_rare_to_score"].items()}
    lines = [f"Too rare to {purpose}: {_names(names)}" for purpose, names in rare.items() if names]
    for split, count in (found["seen_identity"] or {}).items():
        if count:
            lines.append(
                f"{count:,} {split} images show an identity that {'train' if split == 'val' else 'train or val'} has."
            )
    for key, text in IMAGE_FINDINGS.items():
        if count := found[key]["count"]:
            examples = [_names(item[:4]) if isinstance(item, list) else cell(item) for item in found[key]["examples"]]
            lines.append(listing(f"{count:,} {text}:", examples[:5], count))
    return lines


def _names(names: list[str]) -> str:
    return ", ".join(map(cell, names))
