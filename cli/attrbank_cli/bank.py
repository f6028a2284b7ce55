"""The bank and data commands."""

import shlex
from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank.core.messages import AttrbankError, listing, readable_size
from attrbank_cli.options import BANK, DATASET, example, shared, show
from attrbank_cli.text import cell, joined, result_line, snapshot_text, table

IMAGE_FINDINGS = {
    "missing": "images are missing",
    "unreadable": "images cannot be read",
    "duplicates": "files occur more than once",
    "duplicates_across_splits": "of those occur in more than one split",
}


@click.group(epilog=example("bank info --dataset demo"))
def bank() -> None:
    """Inspect, verify, import or add to a bank."""


@bank.command(epilog=example("bank info --bank peta-bank"))
@shared(*BANK)
def info(as_json: bool, **options: Any) -> None:
    """Show what a bank holds."""
    show(attrbank.bank_info(**options), as_json, _info_text)


def _info_text(info: Mapping[str, Any]) -> str:
    from attrbank.settings.values import backbone_name

    settings = info["settings"]
    model = f"from {backbone_name(settings)}, model {info['upstream']}"
    source = "imported" if info["feature"] == "external" else model
    header = ["attribute", "rate %", "centroid", "plain +", "plain -", "augmented +", "augmented -"]
    rows = [
        [name, 100 * entry["rate"], f"{entry['centroid']:.3f}"]
        + [entry[label][kind] for kind in ("plain", "augmented") for label in ("positive", "negative")]
        for name, entry in info["attributes"].items()
    ]
    return (
        f"Bank {info['key']} of {settings['data.name']}, {readable_size(info['bytes'])}: {info['path']}\n"
        f"Features: {info['feature_dim']} × {info['dtype']}, {source}; {info['clipped_share']:.3%} clipped\n"
        f"Images: {_counts(info['splits'])}\n\n{table(header, rows)}"
    )


def _counts(by_split: Mapping[str, int]) -> str:
    return joined(f"{count:,} {split}" for split, count in by_split.items())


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


@bank.command(epilog=example("bank add new-images --dataset demo", "bank add room.mp4 --dataset street.mp4"))
@click.argument("source", metavar="TABLE|FOLDER|VIDEO", type=click.Path(exists=True))
@shared(*BANK, "force")
def add(as_json: bool, **options: Any) -> None:
    """Add these images to the data set, labelled or not.

    Here --boxes, --first-frame, --detect and --detector are about what is added.
    """

    def as_text(result: Mapping[str, Any]) -> str:
        counts = ", ".join(f"{count:,} to {split}" for split, count in result["splits"].items())
        skipped = f" {result['skipped']:,} were there already." if result["skipped"] else ""
        return f"Images added: {counts}.{skipped}\n{snapshot_text(result, options)}"

    show(attrbank.add_to_bank(**options), as_json, as_text)


@bank.command(epilog=example("bank labels --dataset demo --out corrected.csv"))
@click.option("--out", required=True, metavar="FILE.csv", help="The table to write.")
@shared(*BANK, "overwrite")
def labels(as_json: bool, **options: Any) -> None:
    """Write a bank's labels, with all answers, as a table that --dataset reads."""
    line = "Labels of {images:,} images, {corrected:,} of them corrected: {path}"
    show(attrbank.bank_labels(**options), as_json, line.format_map)


@bank.command("import", epilog=example("bank import --features features.npy --labels labels.npy --split split.npy"))
@click.option("--features", required=True, metavar="FILE", help="N × M or N × C × M: .npy, .npz[:NAME], Zarr or .txt.")
@click.option("--labels", metavar="FILE", help="N × C zeros and ones, or a table of labels.")
@click.option("--logits", metavar="FILE", help="N × C, your model's own or its probabilities; they stand as stage 1.")
@click.option("--split", metavar="FILE", help="train, val or test (or 0, 1, 2) for each row.  [default: by seed]")
@click.option("--identities", metavar="FILE", help="The person in each row.")
@click.option("--names", metavar="FILE", help="The attributes' names, one a line.")
@click.option("--images", metavar="FILE", help="Each row's image, which finds its labels in a table or --dataset.")
@shared(*DATASET, "force")
def import_(as_json: bool, **options: Any) -> None:
    """Make a bank from any model's features."""

    def as_text(result: Mapping[str, Any]) -> str:
        return f"{result_line('Bank', result)}\nNext: {shlex.join(['attrbank', 'refit', '--bank', result['path']])}"

    show(attrbank.import_bank(**options), as_json, as_text)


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
        [name, count, 100 * found["rates"][name], *(each[name] for each in by_split.values()), found["unknown"][name]]
        for name, count in found["positives"].items()
    ]
    roles = [[column["name"], column["role"], column["reason"]] for column in found["columns"]]
    lines = [
        *([f"Labels: {joined(found['label_files'])}"] if found["label_files"] else []),
        *(["", table(["column", "role", "why"], roles, left=3), ""] if roles else []),
        f"Images: {_counts(found['splits'])}",
        *([f"With a label: {_counts(found['labelled'])}"] if found["labelled"] != found["splits"] else []),
        "",
        table(["attribute", "positives", "rate %", *by_split, "unknown"], rows),
        "",
        *(f"Exactly one of: {joined(found['groups'][group])}" for group in found["exclusive"]),
        *(_findings(found) or ([] if found["blockers"] else ["Nothing is wrong."])),
        f"At {disk['feature_dim']} features an attribute, the bank takes at most {readable_size(disk['bank_bytes'])}, "
        f"and {readable_size(disk['staging_bytes'])} more while it is built. "
        f"The decoded images take {readable_size(disk['pixel_bytes'])}.",
        *([f"Their patches take about {readable_size(disk['patch_bytes'])}."] if disk["patch_bytes"] else []),
    ]
    return "\n".join(lines)


def _findings(found: Mapping[str, Any]) -> list[str]:
    rare = {"learn from train": found["too_rare_to_learn"]}
    rare |= {f"score on {split}": names for split, names in found["too_rare_to_score"].items()}
    lines = [f"Too rare to {purpose}: {joined(names)}" for purpose, names in rare.items() if names]
    for split, count in (found["seen_identity"] or {}).items():
        if count:
            earlier = "train" if split == "val" else "train or val"
            lines.append(f"{count:,} {split} images show an identity that {earlier} has.")
    for key, text in IMAGE_FINDINGS.items():
        if count := found[key]["count"]:
            examples = [joined(item[:4]) if isinstance(item, list) else cell(item) for item in found[key]["examples"]]
            lines.append(listing(f"{count:,} {text}:", examples[:5], count))
    return lines
