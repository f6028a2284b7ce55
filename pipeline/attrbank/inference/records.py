"""Answers as records, and records as CSV or JSON Lines."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.inference import columns
from attrbank.inference.decode import Origin, Tally
from attrbank.inference.model import Runner, batched
from attrbank.inference.pooling import Group
from attrbank.inference.predict import Batch
from attrbank.inference.sources.frames import Inputs
from attrbank.store.files import replacing
from attrbank.store.spreadsheet import from_text, write_csv

Record = dict[str, Any]


class Layout:
    """The columns of one run's output: the image, the answers and the box, then ours, then the input's."""

    def __init__(self, runner: Runner, inputs: Inputs, is_pooled: bool) -> None:
        self.runner, self.attributes = runner, runner.bundle.meta.attributes
        self.box = list(columns.BOX * inputs.has_boxes)
        own = [columns.FRAME] * inputs.has_frame_numbers + [columns.SECONDS] * inputs.has_video
        own += [columns.CROPS, columns.FIRST_FRAME, columns.LAST_FRAME] * is_pooled
        if clashes := {*own, columns.CUT_SHORT} & set(self.attributes):
            raise AttrbankError(f"The model has an attribute {clashes.pop()!r}, and the output needs that name.")
        self.own, self.carried = own, dict[str, str]()
        taken = {*columns.RECORD_KEYS, *columns.BOX, *self.attributes, *own, columns.CUT_SHORT}
        for name in inputs.columns:
            self.carried[name] = columns.carried_name(name, taken)
            taken.add(self.carried[name])

    def of_crops(self, batches: Iterable[Batch]) -> Iterator[Record]:
        for origins, logits in batches:
            for origin, answers in zip(origins, self._answers(logits), strict=True):
                yield self._record(origin, answers, origin.crop.columns, {})

    def of_groups(self, groups: Iterable[Group]) -> Iterator[Record]:
        for some in batched(groups, 1024):
            for group, answers in zip(some, self._answers(np.stack([each.logits for each in some])), strict=True):
                span = {columns.CROPS: group.crops, columns.FIRST_FRAME: group.first, columns.LAST_FRAME: group.last}
                yield self._record(group.shown, answers, group.columns, span)

    def write(self, out: Path, records: Iterable[Record], tally: Tally | None = None) -> None:
        """Write `out`, with a mark in every row if the `tally` then says that frames were lost."""
        others = [*self.own, *self.carried.values()]
        header = [
            columns.IMAGE,
            *self.attributes,
            *map(columns.probability_column, self.attributes),
            *self.box,
            *others,
        ]
        is_csv = out.suffix.lower() == ".csv"
        with replacing(out) as draft:
            if is_csv:
                write_csv(draft, header, (_row(record, others) for record in records))
            else:
                _write_lines(draft, records)
            if not (tally and (cause := tally.cut_short)):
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
        own = {columns.FRAME: crop.frame, columns.SECONDS: origin.seconds, **span}
        return {
            columns.IMAGE: origin.image,
            **({"box": list(crop.box)} if crop.box else {}),
            **answers,
            **{name: own[name] for name in self.own},
            **{name: cells.get(column, "") for column, name in self.carried.items()},
        }


def _write_lines(path: Path, records: Iterable[Record]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def _lines(path: Path) -> Iterator[str]:
    """The file is closed after its last line, so that Windows lets it be replaced."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from file


def _row(record: Record, others: list[str]) -> list[Any]:
    answers = [*record["labels"].values(), *record["probabilities"].values()]
    return [record[columns.IMAGE], *answers, *record.get("box", ()), *columns.csv_cells(map(record.get, others))]
