"""How many people have each attribute: the sum of their probabilities, with a track counted once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TypedDict

import numpy as np

from attrbank.data.sources.clips import VIDEO_COLUMN, owner_of
from attrbank.data.tables.sheets import plain_name
from attrbank.inference.predict import Batch, Origin, Runner

ROWS_AT_ONCE = 4096


class Counts(TypedDict):
    unit: str  # crops, tracks, or the groups of another column
    total: int
    expected: dict[str, float]
    answered_yes: dict[str, int]
    calibrated: bool
    unchecked: list[str]


@dataclass
class Tally:
    """`track` is the column whose values are counted once each, if there is one."""

    runner: Runner
    track: str | None
    total: int = 0
    rows: dict[tuple[str, ...], int] = field(default_factory=dict)  # of each track in `by_track`

    def __post_init__(self) -> None:
        count = len(self.runner.bundle.meta.attributes)
        self.sums = np.zeros((2, count))  # of probabilities, and of decisions
        self.by_track = np.zeros((ROWS_AT_ONCE, count + 1))  # summed logits, and the number of crops

    def passing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Count batches on their way elsewhere. Crops of no track count only where there is no track at all."""
        for origins, logits in batches:
            self.add(logits)
            for origin, row in zip(origins, logits, strict=True) if self.track else ():
                if key := self._key(origin):
                    place = self.rows.setdefault(key, len(self.rows))
                    if place == len(self.by_track):
                        self.by_track = np.vstack([self.by_track, np.zeros_like(self.by_track)])
                    self.by_track[place] += np.append(row, 1)
            yield origins, logits

    def add(self, logits: np.ndarray) -> None:
        """Count each row of logits as one."""
        found = self.runner.predictions(logits)
        self.sums += found.probabilities.sum(axis=0), found.decisions.sum(axis=0)
        self.total += len(found)

    def counts(self, unit: str = "crops") -> Counts:
        if self.rows:
            tracks, totals = Tally(self.runner, None), self.by_track[: len(self.rows)]
            tracks.add(totals[:, :-1] / totals[:, -1:])
            return tracks.counts("tracks")
        meta = self.runner.bundle.meta
        return {
            "unit": unit,
            "total": self.total,
            "expected": dict(zip(meta.attributes, self.sums[0].round(2).tolist(), strict=True)),
            "answered_yes": dict(zip(meta.attributes, self.sums[1].astype(int).tolist(), strict=True)),
            "calibrated": meta.operating_point.calibrated,
            "unchecked": meta.unchecked,
        }

    def _key(self, origin: Origin) -> tuple[str, ...]:
        """A tracker numbers each video's tracks afresh. Stills go by a column of videos, or else by their folder."""
        crop = origin.crop
        if not (track := owner_of(crop.columns.get(self.track or "", ""))):
            return ()
        named = [cell for name, cell in crop.columns.items() if VIDEO_COLUMN.fullmatch(plain_name(name))]
        place = origin.image if origin.seconds is not None else "" if named else str(PurePath(origin.image).parent)
        return (crop.video or place, crop.table, *named, track)
