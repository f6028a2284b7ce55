"""export, predict and search."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, SOME_FAILED, example, operating_options, shared, show
from attrbank_cli.text import cell, table


@click.command(epilog=example("export --dataset demo --out my-model --operating-point best-F1"))
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--add", multiple=True, metavar="KEY", help="Another head of the same backbone. Repeatable.")
@click.option("--onnx", is_flag=True, help="Add model.onnx.")
@click.option("--int8", is_flag=True, help="With --onnx: quantise the graph's backbone, and measure what that costs.")
@click.option("--with-memory", is_flag=True, help="Allow a head that holds features and labels of training images.")
@operating_options("default", calibrates=True)
@shared(*BANK, "overwrite")
def export(as_json: bool, **options: Any) -> None:
    """Write a model that predicts anywhere."""
    show(attrbank.export_model(**options), as_json, _export_text)


def _export_text(result: Mapping[str, Any]) -> str:
    line = f"Model of {len(result['attributes'])} attributes: {result['path']}"
    if not (compared := (result["int8"] or {}).get("validation")):
        return line
    rows = [["val", precision, *figures.values()] for precision, figures in compared.items()]
    return f"{table(['split', 'backbone', *compared['int8']], rows, left=2)}\n{line}"


@click.command(
    epilog=example(
        "predict my-model photos/ --out predictions.csv",
        "predict my-model street.mp4 --boxes tracks.txt --by track --out people.csv",
    )
)
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="A .csv or .jsonl file.  [default: the terminal]")
@click.option("--boxes", metavar="FILE", help="Crop these boxes: a table, or a CVAT, COCO or MOTChallenge file.")
@click.option("--by", metavar="COLUMN", help="One answer for each value of this column, such as track.")
@click.option("--first-frame", type=click.IntRange(0, 1), metavar="0|1", help="What the boxes call the first frame.")
@click.option(
    "--engine",
    default="auto",
    type=click.Choice(["auto", "onnx", "torch"]),
    help="auto takes the export's graph, unless torch has a GPU.",
)
@click.option(
    "--batch-size", default=64, show_default=True, type=click.IntRange(1, 65536), metavar="N", help="Images at once."
)
@click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:1 or mps.")
@click.option(
    "--precision",
    default="auto",
    show_default=True,
    help="fastest, float32, bfloat16 or float16; auto is 16 bits on CUDA.",
)
@shared("set", "overwrite")
def predict(as_json: bool, **options: Any) -> None:
    """Run an exported MODEL on images, folders, list files, tables and videos.

    The exit status is 3 if some images were skipped, or a video was cut off or damaged.
    """

    def as_text(result: Mapping[str, Any]) -> str:
        pooled = f" and pooled into {result['groups']:,}" if "groups" in result else ""
        ending = f": {result['path']}" if result["path"] else "."
        return f"{result['predicted']:,} predicted{pooled}, {result['failed']:,} skipped{ending}"

    result = attrbank.predict_files(**options, on_record=None if as_json else _print_record)
    show(result, as_json, as_text)
    if result["failed"]:
        raise click.exceptions.Exit(SOME_FAILED)


def _print_record(record: dict[str, Any]) -> None:
    present = [f"{cell(name)} {record['probabilities'][name]:.2f}" for name, yes in record["labels"].items() if yes]
    box = " [" + ", ".join(f"{edge:g}" for edge in record["box"]) + "]" if "box" in record else ""
    shown = ("image", "box", "labels", "probabilities")
    others = "".join(
        f" {cell(name)}={cell(str(record[name]))}"
        for name in record
        if name not in shown and record[name] not in ("", None)
    )
    click.echo(f"{cell(record['image'])}{box}{others}: {', '.join(present) or 'none'}")


@click.command(epilog=example('search predictions.csv --where "hat, not backpack" --top 50 --out found.html'))
@click.argument("predictions")
@click.option("--where", required=True, metavar="QUERY", help="Attributes with commas between; `not` negates one.")
@click.option("--top", default=20, show_default=True, type=click.IntRange(1), metavar="N", help="Rows to keep.")
@click.option("--out", metavar="FILE", help="A .csv file, or an .html gallery of the crops.")
@click.option("--images", metavar="DIR", help="Where the gallery's paths start.  [default: here, or beside the file]")
@click.option("--allow-cut-short", is_flag=True, help="Search a file that lost frames or ends in mid-row.")
@shared("overwrite")
def search(as_json: bool, **options: Any) -> None:
    """Rank PREDICTIONS by how well they fit a description.

    A match is a guess from appearance. It identifies nobody, and the best one comes first though nobody fits.
    """
    show(attrbank.search_predictions(**options), as_json, _matches_text)


def _matches_text(result: Mapping[str, Any]) -> str:
    matches = result["matches"]
    summary = f"The likeliest {len(matches):,} of {result['searched']:,} rows"
    if result["path"]:
        return f"{summary}: {result['path']}"
    answers = {column for name in matches[0] if f"p({name})" in matches[0] for column in (name, f"p({name})")}
    asked = [column for name in result["query"] if (column := f"p({name})") in matches[0]]
    columns = [name for name in matches[0] if name not in answers and name not in ("score", "cut_short")] + asked
    rows = ([f"{match['score']:.3g}", *(match[name] for name in columns)] for match in matches)
    return f"{table(['score', *columns], rows, left=2)}\n{summary}."


COMMANDS = (export, predict, search)
