"""`predict`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from attrbank.api.options import PathLike
from attrbank.api.outputs import Output
from attrbank.api.reading import FILE_SETTINGS, reading_settings
from attrbank.core.messages import AttrbankError
from attrbank.data.sources.clips import track_column
from attrbank.data.sources.files import Frame
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.sources.video import VideoFrame
from attrbank.data.tables.sheets import TABLE_SUFFIXES
from attrbank.inference.bundle import Bundle
from attrbank.inference.counts import Counts, Tally
from attrbank.inference.engines.choose import Needs
from attrbank.inference.predict import BATCH_SIZE, Runner, Stream, open_export, run_settings
from attrbank.inference.records import Layout, Pool, Record
from attrbank.report.heat_maps import Finding, render_heat_maps
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import flatten
from attrbank.store.files import file_digest

SELECTING_SETTINGS = ("data.box_classes", "data.least_confidence")
TABLE_SETTINGS = (*FILE_SETTINGS, "data.image_column", "data.metadata", "data.box_columns", "data.box_format")
DIGEST_LENGTH = 16
MOST_HEAT_MAPS = 200


class PredictJson(TypedDict):
    path: str | None
    predicted: int
    failed: int
    failures: list[dict[str, str]]
    engine: str
    counts: Counts
    cut_short: NotRequired[str]
    groups: NotRequired[int]
    untracked: NotRequired[int]
    predictions: NotRequired[list[Record]]


def predict_files(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    boxes: PathLike | None = None,
    by: str | None = None,
    heat_maps: PathLike | None = None,
    first_frame: int | None = None,
    settings: Mapping[str, Any] | None = None,
    engine: str = "auto",
    batch_size: int = BATCH_SIZE,
    device: str = "auto",
    precision: str = "auto",
    on_record: Callable[[Record], None] | None = None,
) -> PredictJson:
    """Predict for images, folders, list files, tables and videos. What cannot be read is logged and skipped.

    `boxes` is a table, or a tool's file or folder of boxes; `first_frame` is what it calls a video's first frame.
    `by` is a column of the boxes or a table, such as "track": each of its values gets one record, from pooled logits.
    `settings` control how to read tables, as in {"data.box_classes": "person"}. `engine` is as in `load_model`.
    `heat_maps` is an .html page that shows, for the first 200 crops, where each attribute that it found looked.
    Records go to `out` (.csv or .jsonl), or else to `on_record`, or else into the result's `predictions`.
    Returns the numbers of crops `predicted` and `failed`, the first 100 `failures`, and each attribute's `counts`.
    If a video or a sequence lost frames, `cut_short` holds the cause, as does a column of that name in `out`.
    """
    paths = _paths(inputs)
    if first_frame not in (None, 0, 1):
        raise AttrbankError(f"The first frame is {first_frame}, expected 0 or 1.")
    output = Output.claim(out, "predict", (".csv", ".jsonl"), overwrite, *paths, boxes) if out else None
    page = Output.claim(heat_maps, "predict", (".html",), overwrite, *paths, boxes) if heat_maps else None
    bundle = Bundle.of_export(open_export(model))
    has_table = bool(boxes) or any(path.suffix.lower() in TABLE_SUFFIXES for path in paths)
    reading = _table_settings(settings or {}, has_table)
    found = open_inputs(paths, Path(boxes) if boxes else None, reading, first_frame)
    pool = None if by is None else Pool.by(by, found)
    runner = Runner.of(bundle, run_settings(device, precision), Needs(engine, baseline=False, streams=True))
    if page:
        runner.check_has_heat_maps()
    stream = Stream(runner, batch_size, most_heat_maps=MOST_HEAT_MAPS if page else 0)
    layout = Layout(runner, found, is_pooled=pool is not None)
    tally = Tally(runner, track_column(found.columns))
    digests: dict[str, str] = {}
    frames = _noting_digests(found.frames, digests) if output else found.frames
    if pool:
        batches = stream.batches(pool.tracked(frames))
        groups = pool.gather(batches, len(bundle.meta.attributes))
        tally.add(np.stack([group.logits for group in groups]))
        records = layout.of_groups(groups)
    else:
        records = layout.of_crops(tally.passing(stream.batches(frames)))
    kept: list[Record] = []
    if output:
        layout.write(output.path, records, stream)
        output.record(digests)
    else:
        for record in records:
            (on_record or kept.append)(record)
    if page:
        page.write_text(render_heat_maps(_with_findings(stream), stream.predicted))
    answer: PredictJson = {
        "path": str(Path(out)) if out else None,
        "predicted": stream.predicted,
        "failed": stream.failed,
        "failures": stream.failures,
        "engine": runner.engine.name,
        "counts": tally.counts("crops" if pool is None else "tracks" if pool.column == pool.track else "groups"),
    }
    if stream.cut_short:
        answer["cut_short"] = stream.cut_short
    if pool:
        answer.update({"groups": len(pool.groups), "untracked": pool.untracked})
    if not (out or on_record):
        answer["predictions"] = kept
    return answer


def _with_findings(stream: Stream) -> Iterator[tuple[str, np.ndarray, list[Finding]]]:
    for crop in stream.with_heat_maps:
        answers = stream.runner.predictions(crop.logits[None])
        findings = map(Finding, answers.attributes, answers.probabilities[0], crop.heat_maps)
        yield (
            str(crop.origin),
            crop.pixels,
            list(compress(findings, answers.decisions[0] & (np.ptp(crop.heat_maps, axis=(1, 2)) > 0))),
        )


def _noting_digests(frames: Iterator[Frame], digests: dict[str, str]) -> Iterator[Frame]:
    """Record each file's digest as it passes, so that a gallery can tell whether it is still the same."""
    for frame in frames:
        file = frame.source.file if isinstance(frame.source, VideoFrame) else frame.source
        if isinstance(file, Path) and frame.name not in digests:
            with suppress(OSError, ValueError):  # reported when it is decoded
                digests[frame.name] = file_digest(file)[:DIGEST_LENGTH]
        yield frame


def _paths(inputs: PathLike | Sequence[PathLike]) -> list[Path]:
    items = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else list(inputs)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise AttrbankError("predict_files takes paths. For bytes, arrays and PIL images use load_model(...).predict.")
    return [Path(item) for item in items]


def _table_settings(settings: Mapping[str, Any], has_table: bool) -> DataSettings:
    for name in () if has_table else flatten(settings).keys() & SELECTING_SETTINGS:
        raise AttrbankError(f"{name} chooses among the rows of --boxes or of a table, and there is neither.")
    return reading_settings("predict", settings, TABLE_SETTINGS + SELECTING_SETTINGS)
