"""describe, audit, relabel, suggest and extend."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, DATASET, example, shared, show
from attrbank_cli.text import cell, head_text, snapshot_text, table

PRINTED = 20  # rows; --json and --out have all


@click.command(
    epilog=example('describe --dataset crops/ "hat=a person wearing a hat"', "describe --dataset crops/ --remove hat")
)
@click.argument("phrases", nargs=-1, metavar="[NAME[=PHRASE]]...")
@click.option(
    "--remove", multiple=True, metavar="NAME", help="Take this phrase away. Its answers are kept. Repeatable."
)
@shared(*DATASET)
def describe(as_json: bool, **options: Any) -> None:
    """List, add, reword or remove a data set's phrases."""

    def as_text(result: Mapping[str, Any]) -> str:
        if not result["phrases"]:
            return "This data set has no phrases."
        exclusive = [f"Exactly one holds of: {cell(group)}" for group in result["exclusive"]]
        return "\n".join([table(["attribute", "phrase"], result["phrases"].items(), 1, last_left=True), *exclusive])

    show(attrbank.describe_dataset(**options), as_json, as_text)


@click.command(epilog=example("audit --dataset demo --top 200 --out review.html"))
@click.option("--top", type=int, default=100, show_default=True, metavar="N", help="How many suspects.")
@click.option("--split", type=click.Choice(["train", "val", "test"]), help="Only suspects of this split.")
@click.option("--again", is_flag=True, help="Rank labels that were confirmed too.")
@click.option("--out", metavar="F.csv|F.html", help="A table of them, or a page on which to review them.")
@shared(*BANK, "overwrite")
def audit(as_json: bool, **options: Any) -> None:
    """Rank the labels that are probably wrong, and list near-duplicate images."""
    show(attrbank.audit_labels(**options), as_json, _audit_text)


def _audit_text(result: Mapping[str, Any]) -> str:
    suspects, duplicates = result["suspects"], result["duplicates"]
    rows = [
        [suspect["image"], suspect["attribute"], suspect["split"], suspect["label"], 100 * suspect["probability"]]
        for suspect in suspects[:PRINTED]
    ]
    lines = [table(["image", "attribute", "split", "label", "% for 1"], rows, left=3)]
    lines.append(f"{len(rows):,} of {len(suspects):,} suspects, each judged without its own {result['judged_by']}.")
    if duplicates:
        rows = [[*pair["images"], "/".join(pair["splits"]), ", ".join(pair["disagree"])] for pair in duplicates]
        lines += ["", table(["image", "near-duplicate", "splits", "labels that disagree"], rows[:PRINTED], 3, True)]
    return "\n".join([*lines, *result["remarks"], *_written(result)])


@click.command(epilog=example("relabel corrections.csv --dataset demo"))
@click.argument("table", type=click.Path(exists=True))
@click.option("--whole-tracks", is_flag=True, help="Take a yes or no about one crop for all crops of its track.")
@shared(*BANK, "force")
def relabel(as_json: bool, **options: Any) -> None:
    """Record the labels in TABLE as answers. An empty cell changes nothing."""

    def as_text(result: Mapping[str, Any]) -> str:
        counts = ", ".join(f"{count:,} in {split}" for split, count in result["changed"].items())
        return f"Answers recorded: {result['recorded']:,}. Labels changed: {counts}.\n{snapshot_text(result, options)}"

    show(attrbank.relabel_bank(**options), as_json, as_text)


@click.command(
    epilog=example(
        "suggest --dataset crops/ --out next.html",
        "suggest --dataset crops/ --measure hat --out next.html",
        "suggest few-labels.csv --dataset demo",
    )
)
@click.argument("table", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--count", type=int, default=50, show_default=True, metavar="N", help="Questions for each phrase, or images."
)
@click.option("--measure", metavar="NAME", help="Ask only blind questions, which give this attribute its scores.")
@click.option(
    "--within", type=float, default=10, show_default=True, metavar="POINTS", help="The ± that --measure aims for."
)
@click.option("--out", metavar="F.csv|F.html", help="A table to fill in, or a page to answer on.")
@shared(*BANK, "overwrite")
def suggest(as_json: bool, **options: Any) -> None:
    """Pick the images to label next: for the bank's phrases, or for the attributes in TABLE."""

    def as_text(result: Mapping[str, Any]) -> str:
        rows = list(zip(result["images"], result["reasons"], strict=True))
        if options["table"] or not result["path"]:
            lines = [table(["image", "asked of"], rows, left=2)]
        else:
            lines = [f"{len(rows):,} questions, of which {sum(result['held_out']):,} are blind ones that give scores."]
        if result["needed"]:
            lines.append(f"Further answers, these among them, for 95% intervals of ± {options['within']:g} points:")
            lines += [f"  {name}: {_needed_text(count)}" for name, count in result["needed"].items()]
        return "\n".join([*lines, *_written(result)])

    show(attrbank.suggest_labels(**options), as_json, as_text)


@click.command(epilog=example("extend new-labels.csv --dataset peta"))
@click.argument("labels", type=click.Path(exists=True, dir_okay=False))
@shared(*BANK, "force")
def extend(as_json: bool, **options: Any) -> None:
    """Fit new attributes on a finished bank, from a table of LABELS."""
    advice = "To export it with the rest, give `attrbank export` --add"
    show(attrbank.run_extend(**options), as_json, lambda head: f"{head_text(head)}\n{advice} {head['key']}")


def _needed_text(count: int | None) -> str:
    if count is None:
        return "more than there are held-out images"
    return f"about {count:,}" if count else "none"


def _written(result: Mapping[str, Any]) -> list[str]:
    return [f"Written to {cell(result['path'])}"] if result["path"] else []


COMMANDS = (describe, audit, relabel, suggest, extend)
