"""evaluate and report."""

from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank_cli.options import BANK, example, operating_options, shared, show
from attrbank_cli.text import cell, left_out_lines, metrics_table, table


@click.command(
    epilog=example(
        "evaluate --dataset demo --operating-point precision=80", "evaluate my-model --dataset other-labels.csv"
    )
)
@click.argument("model", required=False)
@click.option("--against", metavar="KEY|DIR", help="A second head or export, for a paired comparison.")
@click.option(
    "--split", multiple=True, metavar="NAME", help="val, test, test_seen, test_unseen, train or all. Repeatable."
)
@click.option("--resamples", default=1000, show_default=True, help="Bootstrap resamples; 0 for no intervals.")
@click.option("--by", metavar="COLUMN|ATTRIBUTE", help="Slice by this, or by an exclusive group, source or height.")
@operating_options(None, calibrates=False)
@shared(*BANK)
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a head or an export, with intervals.

    MODEL is a head's key or an export's folder. With it, --dataset names the images to run it on.
    """
    show(attrbank.evaluate(**options), as_json, _evaluation_text)


def _evaluation_text(result: Mapping[str, Any]) -> str:
    def span(bounds: list[float] | None) -> str | None:
        return f"{bounds[0]:.2f} to {bounds[1]:.2f}" if bounds else None

    from attrbank.evaluation.metrics import repeats_of_test
    from attrbank.evaluation.slices import slice_tables

    shown, repeats = ("mA", "F1", "mAP"), repeats_of_test(result["metrics"]["stage1"])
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
    rows = [row for row in rows if row[0] not in repeats]
    if any(any(row[2:]) for row in rows):
        lines += [
            "",
            f"95% intervals, resampling by {result['resampled_by']}:",
            table(["split", "head", *shown], rows, left=2),
        ]
    lines += ["", f"Operating point: {result['operating_point']['asked']}"]
    for split, got in result["achieved"].items():
        if got and split not in repeats:
            met = f" on average; {got['met']} of {got['attributes']} attributes meet it" if "met" in got else ""
            lines.append(f"{split}: asked for {got['metric']} {got['asked']:g}, achieved {cell(got['value'])}{met}")
    for split, errors in result["calibration_error"].items():
        if split in repeats:
            continue
        after = "" if errors["calibrated"] is None else f", calibrated {errors['calibrated']:.2f}"
        lines.append(f"{split}: calibration error {cell(errors['uncalibrated'])}{after}")
    if result["unmatched"]:
        lines.append(f"Not scored, having no match by name: {', '.join(map(cell, result['unmatched']))}")
    for header, body in slice_tables(result) if "slices" in result else ():
        lines += ["", table(header, body)]
    return "\n".join([*lines, *map(cell, result["remarks"])])


@click.command(epilog=example("report --dataset demo --out report.html"))
@click.option("--out", default="report.html", show_default=True, metavar="FILE", help="The page to write.")
@click.option("--by", multiple=True, metavar="COLUMN|ATTRIBUTE", help="Slices to show.  [default: gender and metadata]")
@shared(*BANK, "overwrite")
def report(as_json: bool, **options: Any) -> None:
    """Write one HTML page about a head or a sweep."""
    show(attrbank.write_report(**options), as_json, lambda result: f"Report: {result['path']}")
