"""evaluate, report, export, predict and search."""

import json
from collections.abc import Mapping
from typing import Any

import click

import attrbank
from attrbank.core.text import is_url
from attrbank_cli.options import BANK, SOME_FAILED, example, shared, show
from attrbank_cli.text import cell, joined, metrics_lines, table

POINTS = "Fitted on validation: default, count, best-mA, best-F1, mA-at-F1=X, mA-within-F1=X, precision=X or recall=X."
CALIBRATION = "Match probabilities to real label rates."
CAUTION = (
    "Tracks and attributes are guesses from appearance. They identify nobody, and follow nobody from one camera to "
    "another. Do not base decisions about people on them."
)
NO_MATCH = "Nothing matches: no score is over 0.5."
ENGINES = click.Choice(["auto", "onnx", "torch"])


@click.command(epilog=example("evaluate --dataset demo --operating-point best-F1", "evaluate my-model --dataset b.csv"))
@click.argument("model", required=False)
@click.option("--against", metavar="KEY|DIR", help="A second head or export, for a paired comparison.")
@click.option("--split", multiple=True, help="val, test, test_seen, test_unseen, train or all. Repeatable.")
@click.option("--resamples", default=1000, show_default=True, help="Bootstrap resamples; 0 for no intervals.")
@click.option("--by", metavar="COLUMN|ATTRIBUTE", help="Slice by this, or by an exclusive group, source or height.")
@click.option("--operating-point", metavar="POINT", help=POINTS)
@click.option("--calibrate/--no-calibrate", default=False, show_default=True, help=CALIBRATION)
@shared(*BANK)
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a head or an export, with intervals.

    MODEL is a head's key or an export's folder. With it, --dataset names the images to run it on.
    """
    show(attrbank.evaluate(**options), as_json, _evaluation_text)


def _evaluation_text(result: Mapping[str, Any]) -> str:
    def span(bounds: list[float] | None) -> str | None:
        return f"{bounds[0]:.2f} to {bounds[1]:.2f}" if bounds else None

    from attrbank.evaluation.comparison import attribute_table, slice_tables
    from attrbank.evaluation.metrics import HEAD_NAMES, repeats_of_test

    shown, repeats = ("mA", "F1", "mAP"), repeats_of_test(result["metrics"]["stage1"])
    lines = metrics_lines(result)
    rows = [
        [split, head, *(span(bounds[metric]) for metric in shown)]
        for head, by_split in result["intervals"].items()
        if head not in HEAD_NAMES
        for split, bounds in by_split.items()
    ]
    for split, differences in result["difference"].items():
        cells = (f"{cell(differences[m]['value'])} ({cell(span(differences[m]['interval']))})" for m in shown)
        rows.append([split, "difference", *cells])
    rows = [row for row in rows if row[0] not in repeats]
    if any(any(row[2:]) for row in rows):
        title = f"95% intervals, resampling by {result['resampled_by']}:"
        lines += ["", title, table(["split", "head", *shown], rows, left=2)]
    header, body = attribute_table(result["attributes"])
    lines += [
        "",
        f"Each attribute on {result['attributes_on']}, with 95% intervals:",
        table(header, body, last_left=True),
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
        lines.append(f"Not scored, having no match by name: {joined(result['unmatched'])}")
    for header, body in slice_tables(result) if "slices" in result else ():
        lines += ["", table(header, body)]
    return "\n".join([*lines, *map(cell, result["remarks"])])


@click.command(epilog=example("report --dataset demo --out report.html", "report my-model --dataset b.csv"))
@click.argument("model", required=False)
@click.option("--out", default="report.html", show_default=True, metavar="FILE", help="The page to write.")
@click.option("--by", multiple=True, metavar="COLUMN|ATTRIBUTE", help="Slices to show.  [default: gender and metadata]")
@shared(*BANK, "overwrite")
def report(as_json: bool, **options: Any) -> None:
    """Write one HTML page about a head or a sweep, or about the export MODEL on the images of --dataset."""
    show(attrbank.write_report(**options), as_json, lambda result: f"Report: {result['path']}")


@click.command(epilog=example("export --dataset demo --out my-model --operating-point best-F1"))
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--add", multiple=True, metavar="KEY", help="Another head of the same backbone. Repeatable.")
@click.option("--onnx", is_flag=True, help="Add model.onnx.")
@click.option("--int8", is_flag=True, help="With --onnx: a quantised graph alone, with what that costs measured.")
@click.option("--with-memory", is_flag=True, help="Allow a head that holds features and labels of training images.")
@click.option("--with-detector", is_flag=True, help="Add the detector as a graph, to find people without torch.")
@click.option("--operating-point", default="default", metavar="POINT", help=POINTS)
@click.option("--calibrate/--no-calibrate", default=True, show_default=True, help=CALIBRATION)
@shared(*BANK, "overwrite")
def export(as_json: bool, **options: Any) -> None:
    """Write a model that predicts anywhere."""
    show(attrbank.export_model(**options), as_json, _export_text)


def _export_text(result: Mapping[str, Any]) -> str:
    line = f"Model of {len(result['attributes'])} attributes: {result['path']}"
    if result["unchecked"]:
        line = f"Unchecked, for lack of held-out answers: {joined(result['unchecked'])}.\n{line}"
    if not (compared := (result["int8"] or {}).get("validation")):
        return line
    rows = [["val", precision, *metrics.values()] for precision, metrics in compared.items()]
    return f"{table(['split', 'backbone', *compared['int8']], rows, left=2)}\n{line}"


@click.command(
    epilog=f"{CAUTION}\n\n"
    + example(
        "predict my-model photos/ --out predictions.csv",
        "predict my-model street.mp4 --line 400,0,400,576 --draw drawn.mp4 --out people.csv",
        'predict my-model rtsp://camera/stream --zone 0,300,768,576 --alert "not hard_hat" --after 3',
    )
)
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="A .csv or .jsonl file.  [default: the terminal]")
@click.option(
    "--boxes",
    metavar="PATH",
    help="Crop these boxes: a table, a CVAT, COCO or MOT file, or a YOLO, VOC or LabelMe folder.",
)
@click.option("--by", metavar="COLUMN", help="One answer for each value of this column, such as track.")
@click.option("--zone", metavar="X,Y,X,Y...", help="Count only those who stand in this rectangle or polygon.")
@click.option("--line", metavar="X,Y,X,Y", help="Count the tracks that cross this line, by direction.")
@click.option("--draw", metavar="FILE.mp4", help="A video with the boxes and answers drawn on it.")
@click.option("--alert", metavar="WHERE", help='Print one JSON line for a track that fits this, such as "not hat".')
@click.option("--after", type=float, metavar="SECONDS", help="For how long it must have fitted.  [default: 2]")
@click.option(
    "--heat-maps", metavar="FILE.html", help="A page of where each attribute looked, for the first 200 crops."
)
@click.option("--engine", default="auto", type=ENGINES, help="auto takes the export's graph, unless torch has a GPU.")
@click.option("--batch-size", default=64, show_default=True, type=click.IntRange(1, 65536), help="Images at once.")
@click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:1 or mps.")
@click.option("--precision", default="auto", help="auto (the export's own), fastest, float32, bfloat16 or float16.")
@shared("detect", "detector", "first-frame", "set", "overwrite")
def predict(as_json: bool, **options: Any) -> None:
    """Run an exported MODEL on images, folders, list files, tables, videos or a stream's URL.

    A video or a stream gives a row for each track. Ctrl-C ends a stream.
    The exit status is 3 if some images were skipped, or a video was cut off or damaged.
    """

    def as_text(result: Mapping[str, Any]) -> str:
        pooled = f" and pooled into {result['groups']:,}" if "groups" in result else ""
        ending = f": {result['path']}" if result["path"] else "."
        return "\n".join(
            [
                f"{result['predicted']:,} predicted{pooled}, {result['failed']:,} skipped{ending}",
                _counts_text(result["counts"]),
                *_footage_lines(result),
            ]
        )

    # A stream's output cannot wait for its end. Where there are alerts, they alone go to stdout.
    waits, has_alerts = as_json and not any(map(is_url, options["inputs"])), options["alert"] is not None
    on_record = (lambda _record: None) if has_alerts else _print_json if as_json else _print_record
    if not waits:
        options |= {"on_record": on_record, "on_alert": _print_json}
    result = attrbank.predict_files(**options)
    if has_alerts and not as_json:
        click.echo(as_text(result), err=True)
    else:
        show(result, as_json, as_text)
    if result["failed"]:
        raise click.exceptions.Exit(SOME_FAILED)


def _print_json(line: Mapping[str, Any]) -> None:
    click.echo(json.dumps(line))


def _footage_lines(result: Mapping[str, Any]) -> list[str]:
    lines = []
    if "line" in result:
        lines.append(f"Across the line: {joined(f'{count:,} {way}' for way, count in result['line'].items())}.")
    if "alerted" in result:
        lines.append("{alerted:,} alerts in {seconds:,.0f} seconds: {alerts_per_hour:,} an hour.".format_map(result))
    if "stream" in result:
        lines.append("Of {frames:,} frames, {dropped:,} dropped. Reopened: {reopened:,}.".format_map(result["stream"]))
    return lines


def _counts_text(counts: Mapping[str, Any]) -> str:
    rows = [
        [name, f"{expected:,.1f}", counts["answered_yes"][name], "unchecked" if name in counts["unchecked"] else ""]
        for name, expected in counts["expected"].items()
    ]
    text = table([f"of {counts['total']:,} {counts['unit']}", "expected", "answered yes", ""], rows)
    return (
        text if counts["calibrated"] else f"{text}\nThe model is not calibrated, so the expected counts may be far off."
    )


def _print_record(record: dict[str, Any]) -> None:
    present = [f"{cell(name)} {record['probabilities'][name]:.2f}" for name, yes in record["labels"].items() if yes]
    box = " [" + ", ".join(f"{edge:g}" for edge in record["box"]) + "]" if "box" in record else ""
    shown = ("image", "box", "labels", "probabilities", "unchecked")
    carried = [name for name in record if name not in shown and record[name] not in ("", None)]
    others = "".join(f" {cell(name)}={cell(str(record[name]))}" for name in carried)
    click.echo(f"{cell(record['image'])}{box}{others}: {', '.join(present) or 'none'}")


@click.command(
    epilog=example(
        'search predictions.csv --where "hat or cap, not backpack" --top 50 --out found.html',
        'search --dataset footage/ --text "a person with a red backpack" --out found.html',
    )
)
@click.argument("predictions", required=False)
@click.option("--where", metavar="QUERY", help="Attributes with commas between, and with `not` and `or`.")
@click.option("--text", metavar="PHRASE", help="Rank a data set's pictures or tracks by these words instead.")
@click.option("--top", default=20, show_default=True, type=click.IntRange(1), metavar="N", help="Rows to keep.")
@click.option("--out", metavar="FILE", help="A .csv file, or an .html gallery of the crops.")
@click.option("--images", metavar="DIR", help="Where the gallery's paths start.  [default: here, or beside the file]")
@click.option("--allow-cut-short", is_flag=True, help="Search a file that lost frames or ends in mid-row.")
@shared(*BANK, "overwrite")
def search(as_json: bool, **options: Any) -> None:
    """Rank PREDICTIONS, or a data set's pictures or tracks, by how well they fit a description.

    A match is a guess from appearance. It identifies nobody. The likeliest are listed even if nothing matches.
    """
    show(attrbank.search_predictions(**options), as_json, _matches_text)


def _matches_text(result: Mapping[str, Any]) -> str:
    matches = result["matches"]
    verdict = f"Matches, which score over 0.5: {result['matched']:,}." if result["matched"] else NO_MATCH
    verdict += " Words for something absent match as many, so perhaps none fits." * result["may_be_chance"]
    summary = f"{verdict} The likeliest {len(matches):,} of {result['searched']:,} rows"
    if result["path"]:
        return f"{summary}: {result['path']}"
    answers = {column for name in matches[0] if f"p({name})" in matches[0] for column in (name, f"p({name})")}
    asked = [column for name in result["query"] if (column := f"p({name})") in matches[0]]
    columns = [name for name in matches[0] if name not in answers and name not in ("score", "cut_short")] + asked
    rows = ([f"{match['score']:.3g}", *(match[name] for name in columns)] for match in matches)
    return f"{table(['score', *columns], rows, left=2)}\n{summary}."


@click.command(epilog=f"{CAUTION}\n\n" + example("track street.mp4 --out tracks.txt"))
@click.argument("video")
@click.option("--out", required=True, metavar="FILE.txt", help="MOTChallenge's text, with frames from 1.")
@click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:1 or mps.")
@click.option("--precision", default="auto", help="auto (the fastest that is sound), float32, bfloat16 or float16.")
@shared("detect", "detector", "set", "cache", "force", "overwrite")
def track(as_json: bool, **options: Any) -> None:
    """Find and follow the people in a VIDEO.

    The exit status is 3 if it is cut off or damaged.
    """
    result = attrbank.track_video(**options)
    show(result, as_json, "{tracks:,} tracks in {frames:,} frames: {path}".format_map)
    if "cut_short" in result:
        raise click.exceptions.Exit(SOME_FAILED)


COMMANDS = (evaluate, report, export, track, predict, search)
