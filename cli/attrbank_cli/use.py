"""extend, evaluate, report, export and predict."""

from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, SOME_FAILED, Decorator, example, shared, show
from attrbank_cli.text import cell, head_text, left_out_lines, metrics_table, table


def _operating_options(default: str | None) -> Decorator:
    points = "default, best-mA, best-F1, mA-at-F1=X, mA-within-F1=X, precision=X or recall=X, with X in percent."
    point = click.option("--operating-point", default=default, metavar="POINT", help=f"Fitted on validation: {points}")
    calibrate = click.option("--calibrate", is_flag=True, help="Calibrate probabilities to real label rates.")
    return lambda command: point(calibrate(command))


@click.command(epilog=example("extend new-labels.csv --dataset peta"))
@click.argument("labels", type=click.Path(exists=True, dir_okay=False))
@shared(*BANK, "force")
def extend(as_json: bool, **options: Any) -> None:
    """Fit new attributes on a finished bank, from a table of LABELS."""

    def as_text(result: dict[str, Any]) -> str:
        return f"{head_text(result)}\nTo export it with the rest, give `attrbank export` --add {result['key']}"

    show(attrbank.run_extend(**options), as_json, as_text)


@click.command(
    epilog=example(
        "evaluate --dataset demo --operating-point precision=80", "evaluate my-model --dataset other-labels.csv"
    )
)
@click.argument("model", required=False)
@click.option("--against", metavar="KEY|DIR", help="A second head or export, for a paired comparison.")
@click.option("--split", multiple=True, metavar="NAME", help="val, test, test_unseen, train or all. Repeatable.")
@click.option("--resamples", default=1000, show_default=True, help="Bootstrap resamples; 0 for no intervals.")
@_operating_options(None)
@shared(*BANK)
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a head or an export, with intervals.

    MODEL is a head's key or an export's folder. With it, --dataset names the images to run it on.
    """
    show(attrbank.evaluate(**options), as_json, _evaluation_text)


def _evaluation_text(result: dict[str, Any]) -> str:
    def span(bounds: list[float] | None) -> str | None:
        return f"{bounds[0]:.2f} to {bounds[1]:.2f}" if bounds else None

    shown = ("mA", "F1", "mAP")
    lines = [metrics_table(result["metrics"]), *left_out_lines(result)]
    rows = [
        [split, head, *(span(bounds[metric]) for metric in shown)]
        for head, by_split in list(result["intervals"].items())[2:]
        for split, bounds in by_split.items()
    ]
    for split, differences in result["difference"].items():
        cells = [
            f"{cell(differences[metric]['value'])} ({cell(span(differences[metric]['interval']))})" for metric in shown
        ]
        rows.append([split, "difference", *cells])
    if any(any(row[2:]) for row in rows):
        lines += [
            "",
            f"95% intervals, resampling by {result['resampled_by']}:",
            table(["split", "head", *shown], rows, left=2),
        ]
    lines += ["", f"Operating point: {result['operating_point']['asked']}"]
    for split, got in result["achieved"].items():
        if got:
            met = f" on average; {got['met']} of {got['attributes']} attributes meet it" if "met" in got else ""
            lines.append(f"{split}: asked for {got['metric']} {got['asked']:g}, achieved {cell(got['value'])}{met}")
    for split, errors in result["calibration_error"].items():
        after = "" if errors["calibrated"] is None else f", calibrated {errors['calibrated']:.2f}"
        lines.append(f"{split}: calibration error {cell(errors['uncalibrated'])}{after}")
    if result["unmatched"]:
        lines.append(f"Not scored, having no match by name: {', '.join(map(cell, result['unmatched']))}")
    return "\n".join(lines)


@click.command(epilog=example("report --dataset demo --out report.html"))
@click.option("--out", default="report.html", show_default=True, metavar="FILE", help="The page to write.")
@shared(*BANK)
def report(as_json: bool, **options: Any) -> None:
    """Write one HTML page about a head or a sweep."""
    show(attrbank.write_report(**options), as_json, lambda result: f"Report: {result['path']}")


@click.command(epilog=example("export --dataset demo --out my-model --operating-point best-F1 --calibrate"))
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--add", multiple=True, metavar="KEY", help="Another head of the same backbone. Repeatable.")
@click.option("--onnx", is_flag=True, help="Add model.onnx.")
@_operating_options("default")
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

    def as_text(result: dict[str, Any]) -> str:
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
