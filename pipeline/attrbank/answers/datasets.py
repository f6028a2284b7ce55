"""What the answers file knows of a data set: where it lies, its phrases, and when its pictures came."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.answers.file import AnswersFile, Arrival, Location, Phrase, Row
from attrbank.data.copies import first_places
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.store.files import json_digest

PRESET = "preset:"


@dataclass(frozen=True)
class DatasetRecord:
    """Methods that start with `new_` return rows for `AnswersFile.append`, and none for what is recorded already."""

    file: AnswersFile
    key: str
    location: str

    @classmethod
    def at(cls, file: AnswersFile, path: Path | str, pictures: Callable[[], np.ndarray]) -> "DatasetRecord":
        """Find the data set at a path, or with a preset's name. One that has moved is known by its `pictures`."""
        location = PRESET + path if isinstance(path, str) else from_file(file, path)
        places = {row.path: row.dataset for row in file.rows(Location)}
        if location in places:
            return cls(file, places[location], location)
        if isinstance(path, Path):
            keys = dict.fromkeys(key for place, key in places.items() if _may_now_lie_at(file, place, path))
            moved = _with_most_of(file, list(keys), pictures)
            if moved:
                return cls(file, moved, location)
        return cls(file, json_digest(location)[:12], location)

    @property
    def _phrases(self) -> list[Phrase]:
        latest = {row.attribute.casefold(): row for row in self.file.rows(Phrase) if row.dataset == self.key}
        return [row for row in latest.values() if row.phrase is not None]

    @property
    def phrases(self) -> dict[str, str]:
        return {row.attribute: str(row.phrase) for row in self._phrases}

    @property
    def was_described(self) -> bool:
        """Whether it has ever had a phrase, though all may have been removed."""
        return any(row.dataset == self.key for row in self.file.rows(Phrase))

    @property
    def exclusive(self) -> list[str]:
        """The described groups in which exactly one attribute holds. A lone member would always hold, so it is none."""
        members = Counter(_group_of(row.attribute) for row in self._phrases if row.is_exclusive)
        return [group for group, count in members.items() if count > 1]

    @property
    def arrivals(self) -> list[Arrival]:
        return [row for row in self.file.rows(Arrival) if row.dataset == self.key]

    @property
    def pictures(self) -> np.ndarray:
        """The digests of all pictures that it has ever had."""
        return np.frombuffer(b"".join(row.pictures for row in self.arrivals), "<u8")

    def arrival_of(self, pictures: np.ndarray) -> np.ndarray:
        """Return the index in `arrivals` at which each picture of its own files came, or their number if it is new."""
        own = [np.frombuffer(b"" if row.addition else row.pictures, "<u8") for row in self.arrivals]
        numbers = np.repeat(np.arange(len(own) + 1), [*map(len, own), 1])
        return numbers[first_places(np.concatenate([np.empty(0, "<u8"), *own]), pictures)]

    def new_location(self) -> list[Row]:
        row = Location(self.key, self.location)
        return [] if row in self.file.rows(Location) else [row]

    def new_phrases(self, phrases: Mapping[str, str | None], exclusive: Sequence[str]) -> list[Row]:
        """A phrase of None removes its attribute."""
        groups = {*exclusive, *(_group_of(row.attribute) for row in self._phrases if row.is_exclusive)}
        rows = [Phrase(self.key, name, phrase, _group_of(name) in groups) for name, phrase in phrases.items()]
        return [row for row in rows if row not in self._phrases]

    def new_arrival(self, pictures: np.ndarray) -> list[Row]:
        new = np.unique(pictures[self.arrival_of(pictures) == len(self.arrivals)])
        return [Arrival(self.key, new.astype("<u8").tobytes(), None)] if len(new) else []


def from_file(file: AnswersFile, path: Path) -> str:
    """Spell a path from the answers file's folder, so that the two can move together."""
    try:
        return Path(os.path.relpath(path.resolve(), file.folder)).as_posix()
    except ValueError:  # Windows has no path from one drive to another
        return path.resolve().as_posix()


def _group_of(attribute: str) -> str:
    return attribute.rpartition(GROUP_MARK)[0]


def _may_now_lie_at(file: AnswersFile, location: str, path: Path) -> bool:
    """Another table of the same pictures is another data set, unless the first is gone. A folder is its label file."""
    earlier, path = (file.folder / location).resolve(), path.resolve()
    if location.startswith(PRESET):
        return False
    return (
        not earlier.exists()
        or (earlier.is_dir() and path.is_dir())
        or path in earlier.parents
        or earlier in path.parents
    )


def _with_most_of(file: AnswersFile, keys: list[str], pictures: Callable[[], np.ndarray]) -> str | None:
    """Return the data set among `keys` that has the most of these pictures, if they are over half of its own."""
    found, shared = np.unique(pictures()) if keys else np.empty(0, "<u8"), {}
    for key in keys:
        own = [row.pictures for row in file.rows(Arrival) if row.dataset == key and not row.addition]
        recorded = np.unique(np.frombuffer(b"".join(own), "<u8"))
        if 2 * (count := len(np.intersect1d(recorded, found, assume_unique=True))) > len(recorded):
            shared[key] = count
    return max(reversed(shared), key=shared.__getitem__, default=None)
