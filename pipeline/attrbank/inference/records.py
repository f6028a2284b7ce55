"""Predictions as records, for each crop or pooled by track, and records as CSV or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.messages import AttrbankError, log, nearest
from attrbank.data.sources.clips import TRACK_NAMES, owner_of, track_column, with_videos
from attrbank.data.sources.files import Crop, Frame, Inputs, Unread
from attrbank.data.tables.sheets import plain_name
from attrbank.execution.workers import batched
from attrbank.inference import columns
from attrbank.inference.columns import FRAME, IMAGE
from attrbank.inference.predict import Batch, Origin, Runner, Stream
from attrbank.store.files import from_text, replacing, staging_folder, write_csv

TOTALS_AT_ONCE = 4096

Record = dict[str, Any]


@dataclass(slots=True)
class Group:
    """Crops that get one answer, such as those of a track."""

    shown: Origin  # its largest box, or else its first crop
    columns: dict[str, str]  # the cells on which all its crops agree
    total: np.ndarray
    first: int | str  # a frame's number, or the name of an image that has none
    last: int | str
    start: float | None  # in seconds, where its crops are of a video
    end: float | None
    crops: int = 0

    @classmethod
    def starting_with(cls, origin: Origin, total: np.ndarray) -> "Group":
        """Return a group to which `origin` is the first to be added."""
        frame = _frame(origin)
        return cls(origin, dict(origin.crop.columns), total, frame, frame, origin.seconds, origin.seconds)

    @property
    def logits(self) -> np.ndarray:
        return (self.total / self.crops).astype(np.float32)

    def add(self, origin: Origin, logits: np.ndarray, by: str) -> None:
        self.total += logits
        self.crops += 1
        self.first = min(self.first, _frame(origin), key=_in_time)
        self.last = max(self.last, _frame(origin), key=_in_time)
        if not (self.start is None or self.end is None or origin.seconds is None):
            self.start, self.end = min(self.start, origin.seconds), max(self.end, origin.seconds)
        self.shown = max(self.shown, origin, key=_area)
        cells = origin.crop.columns
        self.columns = {name: cell for name, cell in self.columns.items() if name == by or cells.get(name) == cell}


@dataclass
class Pool:
    """Logits averaged over the crops that share a value in one column."""

    column: str
    track: str | None = None  # the column of tracks, if any
    untracked: int = 0
    groups: dict[tuple[str, str], Group] = field(default_factory=dict)

    @classmethod
    def by(cls, asked: str, inputs: Inputs) -> "Pool":
        """Find the column that `--by` names."""
        choices = list(dict.fromkeys([*inputs.columns, IMAGE, *[FRAME] * inputs.has_frame_numbers]))
        spellings = TRACK_NAMES if plain_name(asked) in TRACK_NAMES else (plain_name(asked),)
        matches = [asked] if asked in choices else [name for name in choices if plain_name(name) in spellings]
        if len(matches) != 1:
            advice = nearest(asked, matches or choices) if inputs.columns else " It takes one of a table or of --boxes."
            raise AttrbankError(f"--by: the inputs have no column {asked!r}.{advice}")
        return cls(matches[0], track_column([*matches, *choices]))

    def tracked(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Drop and count the crops that have no value. Give stills their video, since each numbers its tracks anew."""
        stills = []
        for frame in self._with_values(frames):
            if self._is_per_video and isinstance(frame.source, Path) and not frame.crops[0].video:
                stills.append(frame)
            else:
                yield frame
        yield from with_videos(stills, self.track, self._value)

    @property
    def _is_per_video(self) -> bool:
        return self.column in (self.track, FRAME)

    def _with_values(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        kept = 0
        for frame in frames:
            if isinstance(frame.source, Unread):
                yield frame
                continue
            crops = [crop for crop in frame.crops if self._value(frame.name, crop)]
            self.untracked += len(frame.crops) - len(crops)
            kept += len(crops)
            if crops:
                yield replace(frame, crops=crops)
        if self.untracked and not kept:
            raise AttrbankError(f"Every {self.column} is -1 or empty, which means none. Run a tracker, or drop --by.")
        if self.untracked:
            log.warning(f"Left out {self.untracked:,} crops whose {self.column} is -1 or empty, which means none.")

    def gather(self, batches: Iterable[Batch], attributes: int) -> list[Group]:
        """Sum logits by group, and return the groups in order of first appearance."""
        # The totals are rows of large arrays. A small array for each group would be placed in the memory that a
        # decoded frame has just freed, so that the next frame would not fit there and the process would keep growing.
        totals = chain.from_iterable(np.zeros((TOTALS_AT_ONCE, attributes)) for _ in count())
        for origins, logits in batches:
            for origin, row in zip(origins, logits, strict=True):
                key = (self._scope(origin), self._value(origin.image, origin.crop))
                if key not in self.groups:
                    self.groups[key] = Group.starting_with(origin, next(totals))
                self.groups[key].add(origin, row, self.column)
        if self._is_per_video and (videos := len({video for video, _ in self.groups})) > 1:
            log.info(f"Keeping each {self.column} within one of {videos:,} videos or folders.")
        return list(self.groups.values())

    def _scope(self, origin: Origin) -> str:
        """Return the scope within which equal values mean one group.

        That is the video for tracks and frames, the table's folder for images' names, and everything for the others.
        """
        folder = str(Path(origin.crop.table).parent) if origin.crop.table else "."
        if self._is_per_video:
            return origin.crop.video or f"{folder}/{origin.image}"
        return folder if self.column == IMAGE else ""

    def _value(self, image: str, crop: Crop) -> str:
        """Return a crop's value in the pooled column, or "" for a crop of nobody."""
        if self.column in crop.columns:
            return owner_of(crop.columns[self.column])
        if self.column == FRAME:
            return "" if crop.frame is None else str(crop.frame)
        return image if self.column == IMAGE else ""


def _frame(origin: Origin) -> int | str:
    return origin.image if origin.crop.frame is None else origin.crop.frame


def _in_time(frame: int | str) -> list[int | str]:
    """Return a key that sorts 9.png before 10.png."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(frame)))]


def _area(origin: Origin) -> float:
    left, top, right, bottom = origin.crop.box or (0, 0, 0, 0)
    return (right - left) * (bottom - top)


class Layout:
    """The columns of one run's output: the image, the answers and the box, then ours, then the input's."""

    def __init__(self, runner: Runner, inputs: Inputs, is_pooled: bool) -> None:
        self.runner, self.attributes = runner, runner.bundle.meta.attributes
        self.box = list(columns.BOX * inputs.has_boxes)
        own = [FRAME] * inputs.has_frame_numbers + [columns.SECONDS] * inputs.has_video
        own += [columns.CROPS, columns.FIRST_FRAME, columns.LAST_FRAME] * is_pooled
        own += [columns.START, columns.END] * (is_pooled and inputs.has_video)
        self.unchecked = ", ".join(runner.bundle.meta.unchecked)
        own += [columns.UNCHECKED] * bool(self.unchecked)
        if clashes := {*own, columns.CUT_SHORT} & set(self.attributes):
            raise AttrbankError(f"The model has an attribute {clashes.pop()!r}, and the output needs that name.")
        self.own, self.carried = own, dict[str, str]()
        taken = {*columns.RECORD_KEYS, *columns.BOX, *self.attributes, *own, columns.CUT_SHORT}
        for name in inputs.columns:
            self.carried[name] = columns.carried_name(name, taken)
            taken.add(self.carried[name])

    def of_crops(self, batches: Iterable[Batch]) -> Iterator[Record]:
        """Yield a record for each crop."""
        for origins, logits in batches:
            for origin, answers in zip(origins, self._answers(logits), strict=True):
                yield self._record(origin, answers, origin.crop.columns, {})

    def of_groups(self, groups: Iterable[Group], at_once: int = 1024) -> Iterator[Record]:
        """Yield a record for each group, after waiting for `at_once` of them."""
        for batch in batched(groups, at_once):
            for group, answers in zip(batch, self._answers(np.stack([each.logits for each in batch])), strict=True):
                span = {columns.CROPS: group.crops, columns.FIRST_FRAME: group.first, columns.LAST_FRAME: group.last}
                times = {columns.START: group.start, columns.END: group.end}
                yield self._record(group.shown, answers, group.columns, span | times)

    def write(self, out: Path, records: Iterable[Record], stream: Stream | None = None) -> None:
        """Write `out`, with a mark in every row if the `stream` turns out to have lost frames."""
        others = [*self.own, *self.carried.values()]
        probabilities = map(columns.probability_column, self.attributes)
        header = [IMAGE, *self.attributes, *probabilities, *self.box, *others]
        is_csv = out.suffix.lower() == ".csv"
        with staging_folder(out) as staging, replacing(out, staging) as draft:
            if is_csv:
                write_csv(draft, header, (_row(record, others) for record in records))
            else:
                _write_lines(draft, records)
            if not (stream and (cause := stream.cut_short)):
                return
            if is_csv:
                rows = islice(csv.reader(_lines(draft)), 1, None)
                marked = (columns.csv_cells([*map(from_text, row), cause]) for row in rows)
                write_csv(draft, [*header, columns.CUT_SHORT], marked)
            else:
                _write_lines(draft, (json.loads(line) | {columns.CUT_SHORT: cause} for line in _lines(draft)))

    def _answers(self, logits: np.ndarray) -> Iterator[Record]:
        found = self.runner.predictions(logits)
        rows = found.decisions.astype(int).tolist(), found.probabilities.astype(float).round(6).tolist()
        for labels, probabilities in zip(*rows, strict=True):
            yield {
                "labels": dict(zip(self.attributes, labels, strict=True)),
                "probabilities": dict(zip(self.attributes, probabilities, strict=True)),
            }

    def _record(self, origin: Origin, answers: Record, cells: Mapping[str, str], span: Record) -> Record:
        crop = origin.crop
        own = {FRAME: crop.frame, columns.SECONDS: origin.seconds, columns.UNCHECKED: self.unchecked, **span}
        return {
            IMAGE: origin.image,
            **({"box": list(crop.box)} if crop.box else {}),
            **answers,
            **{name: own[name] for name in self.own},
            **{name: cells.get(column, "") for column, name in self.carried.items()},
        }


def _write_lines(path: Path, records: Iterable[Record]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def _lines(path: Path) -> Iterator[str]:
    """Yield a file's lines and close it after the last, so that Windows lets it be replaced."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from file


def _row(record: Record, others: list[str]) -> list[Any]:
    answers = [*record["labels"].values(), *record["probabilities"].values()]
    return [record[IMAGE], *answers, *record.get("box", ()), *columns.csv_cells(map(record.get, others))]
