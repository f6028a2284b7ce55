"""Which video each still image is from. A tracker numbers the tracks of every video afresh."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from attrbank.core.messages import AttrbankError
from attrbank.data.sources.files import Crop, Frame
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.columns import canonical_key
from attrbank.data.tables.sheets import plain_name

TRACK_NAMES = ("track", "trackid", "trackerid", "tracklet", "trackletid", "trackno", "tracknum", "tracknumber")
_KINDS = "video|vid|clip|sequence|seq|camera|cam"
VIDEO_COLUMN = re.compile(f"({_KINDS})(id|name|no|num|number|idx|index|file|filename|path)?")
_LABEL = re.compile(rf"(?<![a-z])(?:{_KINDS})[-_ ]?(?:\d+|[a-z]\b)", re.IGNORECASE)  # such as cam2
_FRAME_FOLDER = re.compile(r"(?:frame|img|image|f)[-_ ]?\d+|\d{3,}", re.IGNORECASE)


class _Sighting(NamedTuple):
    path: Path
    crop: Crop
    track: str
    value: str  # of the column that is pooled by


def track_column(names: Iterable[str]) -> str | None:
    """Return the first of these columns that holds tracks."""
    return next((name for name in names if plain_name(name) in TRACK_NAMES), None)


@lru_cache(maxsize=4096)
def owner_of(cell: str) -> str:
    """Return a cell's id, or "" for the -1 or blank that trackers write for nobody."""
    key = canonical_key(cell)
    return id_of(cell) if key and as_number(key) != -1 else ""


def with_videos(frames: list[Frame], track: str | None, value: Callable[[str, Crop], str]) -> Iterator[Frame]:
    """Set each crop's `video` from a column that names it, or else from its table, its camera and its folder."""
    scopes = defaultdict[tuple[str, ...], list[_Sighting]](list)
    named = defaultdict[tuple[str, ...], list[_Sighting]](list)
    for frame in frames:
        assert isinstance(frame.source, Path)
        for crop in frame.crops:
            seen = _Sighting(frame.source, crop, crop.columns.get(track or "", ""), value(frame.name, crop))
            cells = {name: key for name in _video_columns(tuple(crop.columns)) if (key := id_of(crop.columns[name]))}
            if all(plain_name(name).startswith("cam") for name in cells):  # a camera makes many videos
                scopes[(crop.table, *cells.values())].append(seen)
            else:
                named[tuple(cells.values())].append(seen)
    _check_named(named)
    videos = {id(seen.crop): repr(name) for name, sightings in named.items() for seen in sightings}
    for scope, sightings in scopes.items():
        for seen, folder in zip(sightings, _video_folders(sightings), strict=True):
            videos[id(seen.crop)] = repr((scope, folder))
    return (replace(frame, crops=[replace(crop, video=videos[id(crop)]) for crop in frame.crops]) for frame in frames)


@lru_cache
def _video_columns(names: tuple[str, ...]) -> list[str]:
    return sorted((name for name in names if VIDEO_COLUMN.fullmatch(plain_name(name))), key=plain_name)


@lru_cache(maxsize=4096)
def id_of(cell: str) -> str:
    """Spell an id alike whether a spreadsheet wrote 7, 007 or 7.0. Letter case counts, as in generated ids."""
    return key if (key := canonical_key(cell)).isdecimal() else cell


def _check_named(videos: dict[tuple[str, ...], list[_Sighting]]) -> None:
    """Raise where a column may not name videos after all."""
    lengths = Counter((name, seen.value) for name, sightings in videos.items() for seen in sightings)
    for name, sightings in videos.items():
        tables: dict[tuple[str, int | str], str] = {}
        for seen in sightings:
            moment = seen.path.name if seen.crop.frame is None else seen.crop.frame
            if (other := tables.setdefault((seen.value, moment), seen.crop.table)) != seen.crop.table:
                raise AttrbankError(
                    f"--by: {other} and {seen.crop.table} have the same frames of the video {' '.join(name)}. "
                    "If they are of two videos, give those different names."
                )
    if lengths.total() == len(lengths) > len({value for _, value in lengths}):
        for column in _video_columns(tuple(seen.crop.columns)):
            if plain_name(column).startswith("seq") and seen.crop.columns[column].isdecimal():
                raise AttrbankError(f"--by: {column!r} may number videos or crops. Call it video, or else frame.")


def _video_folders(sightings: list[_Sighting]) -> list[tuple[str, ...]]:
    """Return the shortest starts of the paths that separate the videos. Raise if a track may lie in two."""
    folders = _folders(sightings)
    lengths = Counter(zip(folders, (seen.track for seen in sightings), strict=True))
    # What no two folders of one video hold: the same frame of a track, or the same whole frame.
    moments = defaultdict[tuple[str, int | str], set[tuple[str, ...]]](set)
    for seen, folder in zip(sightings, folders, strict=True):
        if seen.crop.frame is not None or seen.crop.box or lengths[folder, seen.track] > 1:
            name = "/".join(seen.path.parts[len(folder) :])
            moment = name if seen.crop.frame is None else seen.crop.frame
            moments["" if seen.crop.box else seen.track, moment].add(folder)
    labels = {folder: _LABEL.findall("/".join(folder)) for folder in set(folders)}
    for depth in range(max(map(len, labels)) + 1):
        first: dict[tuple[str, ...], list[str]] = {}
        parts_labels = all(first.setdefault(folder[:depth], label) == label for folder, label in labels.items())
        if parts_labels and all(len({folder[:depth] for folder in each}) == len(each) for each in moments.values()):
            break
    places: dict[tuple[object, ...], tuple[object, Path]] = {}
    for seen, folder in zip(sightings, folders, strict=True):
        # A label counts in a file's name only before another number, since seq_0001.png may be a frame.
        label = _LABEL.findall(re.sub(r"\d+\D*$", "", seen.path.stem))
        claims: list[tuple[int | None, object]] = [(None, (folder, label))]
        if seen.track and seen.crop.frame is not None:
            claims.append((seen.crop.frame, seen.path))
        for frame, place in claims:
            key = (folder[:depth], seen.value if frame is None else seen.track, frame)
            if (other := places.setdefault(key, (place, seen.path)))[0] != place:
                raise AttrbankError(
                    f"--by: {other[1]} and {seen.path} have the same number, and may be of one video or of two. "
                    "Add a column called video that names each row's video, or predict for one video at a time."
                )
    return [folder[:depth] for folder in folders]


def _folders(sightings: list[_Sighting]) -> list[tuple[str, ...]]:
    """Return each image's folder, or the one above where that holds the crops of one frame."""
    within = defaultdict[Path, list[_Sighting]](list)
    for seen in sightings:
        within[seen.path.parent].append(seen)
    others = {folder.parent for folder, own in within.items() if not _is_one_frame(folder.name, own)}
    parts = {folder: (folder if folder.parent in others else folder.parent).parts for folder in within}
    return [parts[seen.path.parent] for seen in sightings]


def _is_one_frame(name: str, sightings: list[_Sighting]) -> bool:
    frames = {seen.crop.frame for seen in sightings}
    tracks = {(seen.track, seen.path) for seen in sightings if seen.track}
    if len(frames) > 1 or len(dict(tracks)) < len(tracks) or _LABEL.search(name):
        return False
    return bool(_FRAME_FOLDER.fullmatch(name)) or frames.pop() in {int(number) for number in re.findall(r"\d+", name)}
