"""`predict`."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.api.footage import Footage, FootageJson, videos_among, with_people
from attrbank.api.options import PathLike
from attrbank.api.outputs import Output
from attrbank.api.reading import FILE_SETTINGS, reading_settings
from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_url, is_video_name
from attrbank.data.sources.clips import TRACK_NAMES, track_column
from attrbank.data.sources.files import Frame
from attrbank.data.sources.footage import DETECTOR_SETTINGS, NOTHING, detects_in_photos
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.sources.video import VideoFrame
from attrbank.data.tables.sheets import TABLE_SUFFIXES, plain_name
from attrbank.footage.stream import LiveStream
from attrbank.footage.zones import Line, Points, Zone
from attrbank.inference.bundle import Bundle
from attrbank.inference.counts import Counts, Tally
from attrbank.inference.engines.choose import Needs
from attrbank.inference.predict import BATCH_SIZE, Runner, Stream, open_export, run_settings
from attrbank.inference.query import Query
from attrbank.inference.records import Layout, Pool, Record
from attrbank.inference.watching import Alert, AlertRule, Watch
from attrbank.report.heat_maps import Finding, render_heat_maps
from attrbank.resolve.request import footage_settings
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import Flat, flatten, within
from attrbank.store.files import file_digest
from attrbank.workflow.tracking import detector_for

SELECTING_SETTINGS = ("data.box_classes", "data.least_confidence")
TABLE_SETTINGS = (*FILE_SETTINGS, "data.image_column", "data.metadata", "data.box_columns", "data.box_format")
DIGEST_LENGTH = 16
MOST_HEAT_MAPS = 200
AFTER_SECONDS = 2.0


class PredictJson(FootageJson):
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
    detect: str | None = None,
    detector: PathLike | None = None,
    zone: Points | None = None,
    line: Points | None = None,
    draw: PathLike | None = None,
    alert: str | None = None,
    after: float | None = None,
    settings: Mapping[str, Any] | None = None,
    engine: str = "auto",
    batch_size: int = BATCH_SIZE,
    device: str = "auto",
    precision: str = "auto",
    on_record: Callable[[Record], None] | None = None,
    on_alert: Callable[[Alert], None] | None = None,
) -> PredictJson:
    """Predict for images, folders, list files, tables, videos or a stream's URL. What cannot be read is skipped.

    `boxes` is a table, or a tool's file or folder of boxes; `first_frame` is what it calls a video's first frame.
    `by` is a column of the boxes or a table, such as "track": each of its values gets one record, from pooled logits.
    `settings` control how to read tables, as in {"data.box_classes": "person"}. `engine` is as in `load_model`.
    `heat_maps` is an .html page that shows, for the first 200 crops, where each attribute that it found looked.
    Records go to `out` (.csv or .jsonl), or else to `on_record`, or else into the result's `predictions`.
    Returns the numbers of crops `predicted` and `failed`, the first 100 `failures`, and each attribute's `counts`.
    If a video or a sequence lost frames, `cut_short` holds the cause, as does a column of that name in `out`.

    In a stream, and in a video with no `boxes`, a `detector` finds the people, and each track gets one record.
    `detect` names another class, or one to find in whole photos. A stream runs until KeyboardInterrupt, and returns.
    Only those count who stand in `zone`, a polygon in pixels. `line` counts those who cross it, by direction.
    `draw` is an .mp4 file to write. `alert` is a description such as "not hat": a track that has fitted it for
    `after` seconds gives one alert, which goes to `on_alert`, or else into the result's `alerts`.
    """
    paths, live = _sources(inputs)
    if first_frame not in (None, 0, 1):
        raise AttrbankError(f"The first frame is {first_frame}, expected 0 or 1.")
    output = Output.claim(out, "predict", (".csv", ".jsonl"), overwrite, *paths, boxes) if out else None
    page = Output.claim(heat_maps, "predict", (".html",), overwrite, *paths, boxes) if heat_maps else None
    drawn = Output.claim(draw, "predict", (".mp4",), overwrite, *paths, boxes) if draw else None
    bundle, box_file = Bundle.of_export(open_export(model)), Path(boxes) if boxes else None
    finding = footage_settings({"boxes": boxes, "detect": detect, "detector": detector})
    stated = flatten(settings or {}) | within(finding, *DETECTOR_SETTINGS)
    reading = reading_settings("predict", stated, TABLE_SETTINGS + SELECTING_SETTINGS + DETECTOR_SETTINGS[:2])
    shapes = None if zone is None else Zone.parse(zone), None if line is None else Line.parse(line)
    alerts: list[Alert] = []
    rule = _rule(bundle, alert, after, on_alert or alerts.append)
    followed = _followed(paths, live, box_file, reading, bool(any(shapes) or rule or drawn), bool(drawn))
    detects = not boxes and bool(followed or detects_in_photos(reading))
    _check_all_is_used(stated, paths, bool(boxes), detects)
    if followed and (page or (by and plain_name(by) not in TRACK_NAMES)):
        raise AttrbankError("People who are followed are pooled by track. For another --by or heat maps, give --boxes.")
    run = run_settings(device, precision)
    find = detector_for(bundle.model, reading, stated, run) if detects else None
    if not followed:
        found = open_inputs(paths, box_file, reading, first_frame)
        found = with_people(found, find) if find else found
        pool = None if by is None else Pool.by(by, found)
    runner = Runner.of(bundle, run, Needs(engine, baseline=False, streams=not followed))
    if page:
        runner.check_has_heat_maps()
    stream = Stream(runner, batch_size, most_heat_maps=MOST_HEAT_MAPS if page else 0)
    digests: dict[str, str] = {}
    footage = None
    if followed:
        watch = Watch(runner, *shapes, rule, batch_size=batch_size, is_live=bool(live))
        footage = Footage(followed, watch, stream, find, box_file, with_fields(reading, first_frame=first_frame), drawn)
        found, pool = footage.inputs, None
    layout = Layout(runner, found, is_pooled=bool(pool or footage))
    tally = Tally(runner, track_column(found.columns))
    frames = _noting_digests(found.frames, digests) if output else found.frames
    if footage:
        list(frames)  # for their digests
        records = layout.of_groups(footage.groups(lambda group: tally.add(group.logits[None])), at_once=1)
    elif pool:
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
    unit = "tracks" if footage or (pool and pool.column == pool.track) else "groups" if pool else "crops"
    answer: PredictJson = {
        "path": str(Path(out)) if out else None,
        "predicted": stream.predicted,
        "failed": stream.failed,
        "failures": stream.failures,
        "engine": runner.engine.name,
        "counts": tally.counts(unit),
    }
    if stream.cut_short:
        answer["cut_short"] = stream.cut_short
    if pool:
        answer.update({"groups": len(pool.groups), "untracked": pool.untracked})
    if footage:
        answer.update({"groups": footage.tracks, **footage.summary()})
    if rule and not on_alert:
        answer["alerts"] = alerts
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


def _sources(inputs: PathLike | Sequence[PathLike]) -> tuple[list[Path], LiveStream | None]:
    """Return the paths, or else the stream. Its URL never becomes a path, which messages would show."""
    items = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else list(inputs)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise AttrbankError("predict_files takes paths. For bytes, arrays and PIL images use load_model(...).predict.")
    if not any(isinstance(item, str) and is_url(item) for item in items):
        return [Path(item) for item in items], None
    if len(items) > 1:
        raise AttrbankError("A stream must be the only input. Run one command for each camera.")
    return [], LiveStream(str(items[0]))


def _followed(
    paths: list[Path], live: LiveStream | None, boxes: Path | None, settings: DataSettings, watches: bool, draws: bool
) -> Sequence[Frame] | LiveStream:
    """Return the videos or the stream to follow people in. With `boxes`, only a command that `watches` does so."""
    if live and (boxes or settings.detect == NOTHING):
        raise AttrbankError("A stream needs a detector. Leave out --boxes and --detect.")
    if live:
        return live
    if boxes:
        videos = [Frame(str(path), path) for path in paths if watches and is_video_name(path.name)]
    else:
        videos = videos_among(paths, settings)
    if watches and not videos:
        raise AttrbankError("--zone, --line, --draw and --alert take a video or a stream, with people in it to follow.")
    if videos and (boxes or draws) and max(len(videos), len(paths)) > 1:
        raise AttrbankError("--draw takes one video at a time, and so do --zone, --line and --alert with --boxes.")
    return videos


def _rule(bundle: Bundle, alert: str | None, after: float | None, send: Callable[[Alert], None]) -> AlertRule | None:
    if after is not None and (alert is None or not 0 <= after < math.inf):
        raise AttrbankError("--after takes a number of seconds, 0 or more, and goes with --alert.")
    if alert is None:
        return None
    query = Query.parse(alert, bundle.meta.attributes)
    if unchecked := [name for name in query.wanted if name in bundle.meta.unchecked]:
        log.warning(
            f"The alert goes by {', '.join(unchecked)}, which is unchecked: nobody knows how often it is wrong. "
            "Answer the questions of `attrbank suggest`, and export again."
        )
    return AlertRule(query, AFTER_SECONDS if after is None else after, send)


def _check_all_is_used(stated: Flat, paths: list[Path], has_boxes: bool, detects: bool) -> None:
    has_table = has_boxes or any(path.suffix.lower() in TABLE_SUFFIXES for path in paths)
    for name in () if has_table else (stated.keys() & SELECTING_SETTINGS) - set(DETECTOR_SETTINGS * detects):
        raise AttrbankError(f"{name} chooses among the rows of --boxes or of a table, and there is neither.")
    if "data.detector" in stated and not detects:
        raise AttrbankError("--detector has nothing to find in pictures, unless --detect names a class such as person.")
