"""Data sets with no labels: a folder of crops, or a few unlike crops of each track in a video."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np

from attrbank.core.messages import AttrbankError, log
from attrbank.data.copies import THUMBNAIL, numbered
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, cropped, resized
from attrbank.data.paths import images_under, relative
from attrbank.data.sources.clips import owner_of, track_column
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.sources.video import VideoFrame
from attrbank.data.tables.discovery import with_folder_splits
from attrbank.execution.progress import Progress
from attrbank.settings.schema import DataSettings
from attrbank.store.cache import GIT_IGNORE, VIDEO_CROPS, locked
from attrbank.store.files import replace_folder, write_json

CROPS_A_TRACK = 4
LEAST_FOLDERS = 10  # fewer are more likely cameras or days
INDEX = "crops.json"


class _Crop(msgspec.Struct, frozen=True):
    name: str
    track: str
    frame: int


def read_folder(root: Path, settings: DataSettings) -> Dataset:
    """Return every image in a folder or below it, with no attribute."""
    names = [relative(path, root) for path in images_under(root)]
    names = [name for name in names if not name.startswith("cache/")]  # where a run within the folder keeps its own
    if not names:
        raise AttrbankError(f"There are no images in {root} or below it.")
    dataset = with_folders_as_people(Dataset(root, names, np.empty((len(names), 0), np.int8), []))
    return with_folder_splits(dataset) if settings.find_splits else dataset


def with_folders_as_people(dataset: Dataset) -> Dataset:
    """Keep each folder's crops together if there are many folders, as a tracker writes one for each track."""
    folders = [name.rpartition("/")[0] for name in dataset.images]
    if len(set(folders)) < LEAST_FOLDERS:
        return dataset
    log.info(f"Taking each of {len(set(folders)):,} folders for one person.")
    return replace(dataset, identities=numbered(folders).astype(np.int32), people=folders)


def read_video(root: Path, settings: DataSettings) -> Dataset:
    """Return the crops of the video `data.file`, and cut them into the cache's folder `root` if they are not there."""
    if not settings.boxes:
        raise AttrbankError(f"{settings.file} is a video, and attrbank finds no people. Give a tracker's --boxes.")
    if root.parent.name != VIDEO_CROPS:
        absent = settings.boxes if Path(str(settings.file)).is_file() else settings.file
        raise AttrbankError(f"There is no file {absent}. Name the video with --dataset, and its boxes with --boxes.")
    if not (root / INDEX).is_file():
        with locked(root.absolute()):
            (root.parent / GIT_IGNORE).write_text("*\n", "utf-8")
            if not (root / INDEX).is_file():
                _cut_crops(root.absolute(), settings)
    crops = msgspec.json.decode((root / INDEX).read_bytes(), type=list[_Crop])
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
    )


@dataclass(frozen=True, eq=False)
class _Kept:
    crop: _Crop
    look: np.ndarray
    area: int


def _cut_crops(root: Path, settings: DataSettings) -> None:
    video, boxes = Path(str(settings.file)), Path(str(settings.boxes))
    inputs = open_inputs([video], boxes, settings, settings.first_frame)
    if (column := track_column(inputs.columns)) is None:
        raise AttrbankError(f"{boxes} has no column of tracks, which keep a person in one split. Run a tracker.")
    unfinished = root.with_name(f".{root.name}.cutting")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    kept, count = defaultdict[str, list[_Kept]](list), 0
    with Progress("Cutting crops", None, "frames") as bar:
        for frame in inputs.frames:
            if not isinstance(frame.source, VideoFrame):
                raise AttrbankError(
                    f"{frame.name} cannot be read whole: {getattr(frame.source, 'reason', 'no video')}."
                )
            picture = frame.source.image()
            for crop in frame.crops:
                if not (track := owner_of(crop.columns[column])) or crop.box is None or crop.frame is None:
                    continue
                try:
                    image = cropped(picture, crop.box)
                except UnreadableImage:  # a tracker's guess outside the frame
                    continue
                count += 1
                name = f"frame{crop.frame:06d}-{count}.png"
                new = _Kept(
                    _Crop(name, track, crop.frame), resized(image, *THUMBNAIL).astype(float), image.width * image.height
                )
                dropped = _add(kept[track], new)
                if dropped is not new:
                    image.save(unfinished / name)
                    if dropped:
                        (unfinished / dropped.crop.name).unlink()
            bar.update()
    if not kept:
        raise AttrbankError(f"No box in {boxes} has a track and lies within the frame. Run a tracker.")
    crops = [each.crop for track in kept.values() for each in track]
    log.info(
        f"Keeping {len(crops):,} of {count:,} boxes: up to {CROPS_A_TRACK} unlike ones of each of {len(kept):,} tracks."
    )
    write_json(unfinished / INDEX, crops)
    replace_folder(unfinished, root)


def _add(kept: list[_Kept], new: _Kept) -> _Kept | None:
    """Add a crop to a track's. If they are then too many, drop and return the smaller of the two most alike."""
    kept.append(new)
    if len(kept) <= CROPS_A_TRACK:
        return None
    earlier, later = min(combinations(kept, 2), key=lambda pair: np.square(pair[0].look - pair[1].look).sum())
    dropped = earlier if earlier.area < later.area else later
    kept.remove(dropped)
    return dropped
