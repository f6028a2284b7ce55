"""A video and a tracker's boxes as a data set: a few unlike crops of each track, cut into the cache."""

import hashlib
import io
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from attrbank.core.cuts import Cut, same_crops, short_digest
from attrbank.core.messages import AttrbankError, log
from attrbank.data.copies import THUMBNAIL, numbered
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, cropped, resized
from attrbank.data.sources.clips import owner_of, track_column
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.sources.video import VideoFrame
from attrbank.execution.progress import Progress
from attrbank.settings.schema import DataSettings
from attrbank.store.cache import GIT_IGNORE, VIDEO_CROPS, locked
from attrbank.store.files import file_digest, replace_folder, write_json

CROPS_A_TRACK = 4
INDEX = "cuts.json"


class _Crop(msgspec.Struct, frozen=True):
    name: str
    track: str
    frame: int  # as the file of boxes counts it
    cut: Cut
    sha256: str  # of its file


class _Index(msgspec.Struct, frozen=True):
    crops: list[_Crop]
    earlier: set[int]  # the pictures of the earlier cuts that were looked for


def video_digest(video: Path) -> int:
    """Return the number by which cuts name a video."""
    return short_digest(bytes.fromhex(file_digest(video)))


def read_video(root: Path, settings: DataSettings, earlier: Sequence[Cut]) -> Dataset:
    """Return the crops of the video `data.file`, and cut them into the cache's folder `root` if any is not there."""
    if not settings.boxes:
        raise AttrbankError(f"{settings.file} is a video, and attrbank finds no people. Give a tracker's --boxes.")
    if root.parent.name != VIDEO_CROPS:
        absent = settings.boxes if Path(str(settings.file)).is_file() else settings.file
        raise AttrbankError(f"There is no file {absent}. Name the video with --dataset, and its boxes with --boxes.")
    if not (crops := _whole_crops(root, earlier)):
        with locked(root.absolute()):
            (root.parent / GIT_IGNORE).write_text("*\n", "utf-8")
            crops = _whole_crops(root, earlier) or _cut_crops(root.absolute(), settings, earlier)
    tracks = [f"{settings.name}/{crop.track}" for crop in crops]
    return Dataset(
        root=root,
        images=[crop.name for crop in crops],
        labels=np.empty((len(crops), 0), np.int8),
        attributes=[],
        identities=numbered(tracks).astype(np.int32),
        people=tracks,
        tracks=tracks,
        videos=[settings.name] * len(crops),
        frames=[crop.frame for crop in crops],
        # A crop stays the picture that it first was, though another decoder may give it other bytes.
        digests=[
            crop.cut.picture.to_bytes(8, "little", signed=True) + bytes.fromhex(crop.sha256)[8:] for crop in crops
        ],
        cuts=[crop.cut for crop in crops],
    )


def _whole_crops(root: Path, earlier: Sequence[Cut]) -> list[_Crop]:
    """Return the crops in `root`. Return none if any is missing or has changed, or if earlier cuts were overlooked."""
    try:
        index = msgspec.json.decode((root / INDEX).read_bytes(), type=_Index)
        is_whole = all(file_digest(root / crop.name) == crop.sha256 for crop in index.crops)
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    looked_for = index.earlier | {crop.cut.picture for crop in index.crops}
    return index.crops if is_whole and _of_the_same_video(earlier, index.crops) <= looked_for else []


def _of_the_same_video(cuts: Sequence[Cut], crops: list[_Crop]) -> set[int]:
    return {cut.picture for cut in cuts if cut.source == crops[0].cut.source}


@dataclass(frozen=True, eq=False)
class _Sighting:
    track: str
    frame: int
    cut: Cut  # its picture is 0 unless it was cut before
    image: Image.Image


@dataclass(frozen=True, eq=False)
class _Kept:
    crop: _Crop
    thumbnail: np.ndarray
    area: int
    was_cut_before: bool


def _cut_crops(root: Path, settings: DataSettings, earlier: Sequence[Cut]) -> list[_Crop]:
    unfinished = root.with_name(f".{root.name}.cutting")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    kept, count = defaultdict[str, list[_Kept]](list), 0
    for count, seen in enumerate(_sightings(settings, earlier), 1):  # noqa: B007
        thumbnail = resized(seen.image, *THUMBNAIL).astype(float)
        blank = _Crop("", seen.track, seen.frame, seen.cut, "")
        new = _Kept(blank, thumbnail, seen.image.width * seen.image.height, bool(seen.cut.picture))
        track = kept[seen.track]
        if (dropped := _one_too_many([*track, new])) is not new:
            track.append(_Kept(_saved(seen, unfinished), thumbnail, new.area, new.was_cut_before))
            if dropped:
                track.remove(dropped)
                (unfinished / dropped.crop.name).unlink()
    if not kept:
        raise AttrbankError(f"No box in {settings.boxes} has a track and lies within the frame. Run a tracker.")
    crops = [each.crop for track in kept.values() for each in track]
    log.info(
        f"Keeping {len(crops):,} of {count:,} boxes: up to {CROPS_A_TRACK} unlike ones of each of {len(kept):,} tracks."
    )
    write_json(unfinished / INDEX, _Index(crops, _of_the_same_video(earlier, crops)))
    replace_folder(unfinished, root)
    return crops


def _sightings(settings: DataSettings, earlier: Sequence[Cut]) -> Iterator[_Sighting]:
    """Yield each box of a track. One that is the same crop as an earlier cut is replaced by that."""
    video, box_file = Path(str(settings.file)), Path(str(settings.boxes))
    inputs = open_inputs([video], box_file, settings, settings.first_frame)
    if (column := track_column(inputs.columns)) is None:
        raise AttrbankError(f"{box_file} has no column of tracks, which keep a person in one split. Run a tracker.")
    source, by_frame = video_digest(video), defaultdict[int, list[Cut]](list)
    for cut in dict.fromkeys(cut for cut in earlier if cut.source == source):
        by_frame[cut.frame].append(cut)
    with Progress("Cutting crops", None, "frames") as bar:
        for frame in inputs.frames:
            if not isinstance(frame.source, VideoFrame):
                raise AttrbankError(
                    f"{frame.name} cannot be read whole: {getattr(frame.source, 'reason', 'no video')}."
                )
            picture, index = frame.source.image(), frame.source.index
            tracked = {
                crop.box: (track, crop.frame)
                for crop in frame.crops
                if (track := owner_of(crop.columns[column])) and crop.box is not None and crop.frame is not None
            }
            same = same_crops(list(tracked), by_frame[index])
            for number, (box, (track, frame_number)) in enumerate(tracked.items()):
                cut = same.get(number) or Cut(0, source, index, *box)
                try:
                    yield _Sighting(track, frame_number, cut, cropped(picture, cut.box))
                except UnreadableImage:  # a tracker's guess outside the frame
                    continue
            bar.update()


def _saved(seen: _Sighting, folder: Path) -> _Crop:
    """Write a crop under a name that follows from its frame and box, and so outlasts another run of the tracker."""
    name = f"frame{seen.cut.frame:06d}-{'_'.join(f'{edge:g}' for edge in seen.cut.box)}.png"
    seen.image.save(content := io.BytesIO(), "PNG")
    (folder / name).write_bytes(content.getvalue())
    digest = hashlib.sha256(content.getvalue()).digest()
    cut = seen.cut._replace(picture=seen.cut.picture or short_digest(digest))
    return _Crop(name, seen.track, seen.frame, cut, digest.hex())


def _one_too_many(crops: list[_Kept]) -> _Kept | None:
    """If a track has too many crops, return the smaller of the two most alike. One that was cut before stays."""
    pairs = [pair for pair in combinations(crops, 2) if not (pair[0].was_cut_before and pair[1].was_cut_before)]
    if len(crops) <= CROPS_A_TRACK or not pairs:
        return None
    earlier, later = min(pairs, key=lambda pair: np.square(pair[0].thumbnail - pair[1].thumbnail).sum())
    return min(later, earlier, key=lambda each: (each.was_cut_before, each.area))
