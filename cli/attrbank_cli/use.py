"""export and predict."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, SOME_FAILED, example, operating_options, shared, show
from attrbank_cli.text import cell


@click.command(epilog=example("export --dataset demo --out my-model --operating-point best-F1 --calibrate"))
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--add", multiple=True, metavar="KEY", help="Another head of the same backbone. Repeatable.")
@click.option("--onnx", is_flag=True, help="Add model.onnx.")
@operating_options("default")
@shared(*BANK)
def export(as_json: bool, **options: Any) -> None:
    """Write a model that predicts anywhere."""
    show(
        attrbank.export_model(**options),
        as_json,
        lambda result: f"Model of {len(result['attributes'])} attributes: {result['path']}",
    )


@click.command(
    epilog=example("predict my-model photos/ --out predictions.csv", "predict my-model frames/ --boxes boxes.csv")
)
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="A .csv or .jsonl file.  [default: the terminal]")
@click.option("--boxes", metavar="FILE.csv", help="Crop these boxes: image, left, top, right, bottom.")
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
@shared()
def predict(as_json: bool, **options: Any) -> None:
    """Run an exported MODEL on files, folders and list files.

    The exit status is 3 if some images were skipped.
    """

    def as_text(result: Mapping[str, Any]) -> str:
        return f"{result['predicted']:,} predicted, {result['failed']:,} skipped" + (
            f": {result['path']}" if result["path"] else "."
        )

    result = attrbank.predict_files(**options, on_record=None if as_json else _print_record)
    show(result, as_json, as_text)
    if result["failed"]:
        raise click.exceptions.Exit(SOME_FAILED)


def _print_record(record: dict[str, Any]) -> None:
    present = [f"{cell(name)} {record['probabilities'][name]:.2f}" for name, yes in record["labels"].items() if yes]
    box = " [" + ", ".join(f"{edge:g}" for edge in record["box"]) + "]" if "box" in record else ""
    click.echo(f"{cell(record['image'])}{box}: {', '.join(present) or 'none'}")


COMMANDS = (export, predict)
