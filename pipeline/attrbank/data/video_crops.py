"""Videos and whole photos as a data set: a few unlike crops of each track, cut into the cache."""

import hashlib
import io
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from PIL import Image

from attrbank.core.cuts import Cut, Edges, overlap, same_crops, short_digest
from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_video_name
from attrbank.data.copies import THUMBNAIL, numbered
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, cropped, resized
from attrbank.data.paths import check_storable, relative
from attrbank.data.sources.tracked import Scene, found_scenes, given_scenes, pictures_at
from attrbank.execution.progress import Progress
from attrbank.settings.schema import DataSettings
from attrbank.store.cache import GIT_IGNORE, locked
from attrbank.store.files import file_digest, json_digest, replace_folder, replacing, write_json

CROPS_A_TRACK = 4
SPARE_A_TRACK = 32  # at most, and at least half as many of a long track
NEAR_FRAMES = 30  # within which an answered crop that no box is the same as may still join a track
MOST_OVERLAP = 0.1  # with any other box, for a crop to show one person
EDGE = 2  # in pixels: a box this near to the frame's edge may show half a person
INDEX = "cuts.json"

# Gives a file's boxes as rows of the frame from 0, the track, and left, top, right and bottom.
FindBoxes = Callable[[Path], np.ndarray]


class Crop(msgspec.Struct, frozen=True):
    name: str
    track: str
    cut: Cut
    sha256: str  # of its file


class Span(msgspec.Struct):
    """When a track was seen, and boxes at even steps along it, of which more crops can be cut."""

    start: float | None  # in seconds, and None in a photo
    end: float | None
    spare: list[Cut] = []
    count: int = 0
    stride: int = 1

    def add(self, cut: Cut, seconds: float | None) -> None:
        self.end = seconds
        self.spare += [cut] * (self.count % self.stride == 0)
        self.count += 1
        if len(self.spare) > SPARE_A_TRACK:
            self.spare, self.stride = self.spare[::2], 2 * self.stride


class CutFile(msgspec.Struct, frozen=True):
    """The crops of one video or photo. It lies beside them."""

    file: str  # absolute
    stamp: str  # by which the file is known without reading it, which for each command would take long
    source: int
    crops: list[Crop]
    tracks: dict[str, Span]
    earlier: set[int]  # the pictures of the earlier cuts that were looked for

    @classmethod
    def read(cls, folder: Path) -> "CutFile | None":
        try:
            return msgspec.json.decode((folder / INDEX).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def lacking(self, folder: Path) -> list[Crop]:
        """Return the crops whose files are missing or have changed."""
        return [
            crop
            for crop in self.crops
            if not ((folder / crop.name).is_file() and file_digest(folder / crop.name) == crop.sha256)
        ]


@dataclass(frozen=True)
class Cutting:
    """What decides a file's crops, beside its settings."""

    earlier: Sequence[Cut] = ()  # a box that is nearly one of these is replaced by it
    answered: Collection[int] = ()  # the pictures that are cut again whatever the boxes are now
    find: FindBoxes | None = None


def video_digest(video: Path) -> int:
    """Return the number by which cuts name a video or a photo."""
    return short_digest(bytes.fromhex(file_digest(video)))


def read_footage(root: Path, files: list[Path], settings: DataSettings, cutting: Cutting, name: str = "") -> Dataset:
    """Return the crops of `data.file`, whose scenes are these `files`. Any that the cache's `root` lacks are cut.

    A lone video with a `name` has its crops in `root` itself, and its tracks go by that name. Any other has a folder
    there, and its tracks go by its content, which outlasts a renaming.
    """
    check_storable(files)
    named, by_source = Path(str(settings.file)), defaultdict[int, list[Cut]](list)
    if settings.boxes and named.is_dir():
        raise AttrbankError("--boxes goes with one video in --dataset. Add others with `bank add VIDEO --boxes FILE`.")
    if settings.boxes and not Path(settings.boxes).exists():
        raise AttrbankError(f"There is no file {settings.boxes}. Name the video's boxes with --boxes.")
    for cut in dict.fromkeys(cutting.earlier):
        by_source[cut.source].append(cut)
    rows = []
    for file in files:
        within = f"{relative(file, named)}/" if named.is_dir() else "" if name else f"{file.name}/"
        folder = (root / within).absolute()
        if not (index := _whole(folder, file, by_source, cutting)):
            with locked(root.absolute()):
                (root.parent / GIT_IGNORE).write_text("*\n", "utf-8")
                index = _whole(folder, file, by_source, cutting) or _cut(folder, file, settings, by_source, cutting)
        video = f"{index.source:x}" if within else name
        rows += [(within + crop.name, video, crop) for crop in index.crops]
    if not rows and settings.boxes:
        raise AttrbankError(f"No box in {settings.boxes} has a track and lies within the frame. Run a tracker.")
    if not rows:
        raise AttrbankError(
            f"The detector finds no {settings.detect or 'person'} in {named}, or none for as long as a second. "
            "Give a tracker's --boxes, another --detector, or a lower score such as --set data.least_confidence=0.5"
        )
    images, videos, crops = map(list, zip(*rows, strict=True))
    tracks = [f"{video}/{crop.track}" for _, video, crop in rows]
    return Dataset(
        root=root,
        images=images,
        labels=np.empty((len(crops), 0), np.int8),
        attributes=[],
        identities=numbered(tracks).astype(np.int32),
        people=tracks,
        tracks=tracks,
        videos=videos,
        frames=[crop.cut.frame for crop in crops],
        # A crop stays the picture that it first was, though another decoder may give it other bytes.
        digests=[
            crop.cut.picture.to_bytes(8, "little", signed=True) + bytes.fromhex(crop.sha256)[8:] for crop in crops
        ],
        cuts=[crop.cut for crop in crops],
    )


def cut_again(folder: Path, index: CutFile) -> None:
    """Put back the crops that `folder` lacks. That needs their video alone, and no detector."""
    cut_into(index, {crop.cut: folder / crop.name for crop in index.lacking(folder)})
    if CutFile.read(folder) is None:
        write_json(folder / INDEX, index)


def cut_into(index: CutFile, paths: Mapping[Cut, Path]) -> None:
    """Write crops to these files, provided that their video is still there."""
    file = Path(index.file)
    if paths and file.is_file() and video_digest(file) == index.source:
        for cut, image in crops_at(file, paths):
            with replacing(paths[cut]) as temporary:
                image.save(temporary, "PNG")


def crops_at(file: Path, cuts: Iterable[Cut]) -> Iterator[tuple[Cut, Image.Image]]:
    """Yield the crops of these cuts of a video or a photo, in order of frame."""
    by_frame = defaultdict[int, list[Cut]](list)
    for cut in cuts:
        by_frame[cut.frame].append(cut)
    for frame, _, picture in pictures_at(file, by_frame):
        yield from ((cut, cropped(picture, cut.box)) for cut in by_frame[frame])


def _stamp(file: Path) -> str:
    status = file.stat()
    return json_digest([status.st_size, status.st_mtime_ns])


def _whole(folder: Path, file: Path, by_source: dict[int, list[Cut]], cutting: Cutting) -> CutFile | None:
    """Return the crops in `folder`, unless the file or any of them has changed, or earlier cuts were overlooked."""
    index = CutFile.read(folder)
    if index is None or index.stamp != _stamp(file) or index.lacking(folder):
        return None
    own = {crop.cut.picture for crop in index.crops}
    absent = {cut.picture for cut in by_source[index.source]} - own
    return index if absent <= index.earlier and absent.isdisjoint(cutting.answered) else None


@dataclass(frozen=True, eq=False)
class _Kept:
    crop: Crop
    thumbnail: np.ndarray
    area: int
    was_cut_before: bool
    is_clear: bool


@dataclass
class _Chooser:
    """Keeps the crops of one file as its frames pass."""

    folder: Path
    source: int
    earlier: list[Cut]
    answered: Collection[int]
    prefers_clear: bool  # not with a user's boxes, whose crops must stay those that 0.2 took answers about
    kept: dict[str, list[_Kept]] = field(default_factory=lambda: defaultdict(list))
    spans: dict[str, Span] = field(default_factory=dict)

    def take(self, scenes: Iterable[Scene], file: Path) -> None:
        by_frame = defaultdict[int, list[Cut]](list)
        for cut in self.earlier:
            by_frame[cut.frame].append(cut)
        # For each answered cut that no box has turned out to be, how near the nearest box was, and its track.
        strays = {cut: (0.0, f"frame {cut.frame}") for cut in self.earlier if cut.picture in self.answered}
        with Progress("Cutting crops", None, "frames") as bar:
            for frame, seconds, picture, boxes in scenes:
                same = same_crops(list(boxes.values()), by_frame.get(frame, []))
                near = [cut for cut in strays if abs(cut.frame - frame) <= NEAR_FRAMES]
                for number, (track, box) in enumerate(boxes.items()):
                    cut = same.get(number) or Cut(0, self.source, frame, *box)
                    others = [each for name, each in boxes.items() if name != track]
                    is_clear = self.prefers_clear and _is_clear(box, others, picture.size)
                    try:
                        self._offer(track, cut, cropped(picture, cut.box), is_clear)
                    except UnreadableImage:  # a tracker's guess outside the frame
                        continue
                    self.spans.setdefault(track, Span(seconds, seconds)).add(cut, seconds)
                    for stray in near:
                        nearness = overlap(stray.box, box) / (1 + abs(stray.frame - frame))
                        strays[stray] = max(strays[stray], (nearness, track), key=lambda pair: pair[0])
                for cut in same.values():
                    strays.pop(cut, None)
                bar.update()
        for cut, image in crops_at(file, strays):
            self._offer(strays[cut][1], cut, image, False)

    def _offer(self, track: str, cut: Cut, image: Image.Image, is_clear: bool) -> None:
        thumbnail, crops = resized(image, *THUMBNAIL), self.kept[track]
        new = _Kept(Crop("", track, cut, ""), thumbnail, image.width * image.height, bool(cut.picture), is_clear)
        if (dropped := _one_too_many([*crops, new])) is not new:
            crops.append(_Kept(_saved(new.crop, image, self.folder), thumbnail, new.area, new.was_cut_before, is_clear))
            if dropped:
                crops.remove(dropped)
                (self.folder / dropped.crop.name).unlink()


def _cut(
    folder: Path, file: Path, settings: DataSettings, by_source: dict[int, list[Cut]], cutting: Cutting
) -> CutFile:
    if settings.boxes:
        scenes = given_scenes(file, Path(settings.boxes), settings)
    elif cutting.find:
        scenes = found_scenes(file, cutting.find(file))
    else:
        raise AttrbankError(f"{file} has not been tracked. Give it to `attrbank run`, or give a tracker's --boxes.")
    unfinished = folder.with_name(f".{folder.name}.cutting")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    stamp, source = _stamp(file), video_digest(file)
    chooser = _Chooser(unfinished, source, by_source[source], cutting.answered, not settings.boxes)
    chooser.take(scenes, file)
    crops = [each.crop for track in chooser.kept.values() for each in track]
    if is_video_name(file.name):
        tracks = len(chooser.kept)
        log.info(f"{file.name}: {len(crops):,} crops, up to {CROPS_A_TRACK} unlike ones of each of {tracks:,} tracks.")
    index = CutFile(str(file), stamp, source, crops, chooser.spans, {cut.picture for cut in by_source[source]})
    write_json(unfinished / INDEX, index)
    replace_folder(unfinished, folder)
    return index


def crop_name(cut: Cut) -> str:
    """Name a crop by its frame and box, so that the name outlasts another run of the tracker."""
    return f"frame{cut.frame:06d}-{'_'.join(f'{edge:g}' for edge in cut.box)}.png"


def _saved(crop: Crop, image: Image.Image, folder: Path) -> Crop:
    image.save(content := io.BytesIO(), "PNG")
    (folder / crop_name(crop.cut)).write_bytes(content.getvalue())
    digest = hashlib.sha256(content.getvalue()).digest()
    cut = crop.cut._replace(picture=crop.cut.picture or short_digest(digest))
    return replace(crop, name=crop_name(cut), cut=cut, sha256=digest.hex())


def _is_clear(box: Edges, others: Iterable[Edges], size: tuple[int, int]) -> bool:
    """Return whether a box shows all of one person: it is away from the frame's edges and from the other boxes."""
    is_within = min(box[0], box[1], size[0] - box[2], size[1] - box[3]) > EDGE
    return is_within and all(overlap(box, other) <= MOST_OVERLAP for other in others)


def _one_too_many(crops: list[_Kept]) -> _Kept | None:
    """If a track has too many crops, return the smaller of the two most alike. One that was cut before stays.

    Unclear crops go first. They are the most unlike of all, and would otherwise take every place.
    """
    fresh = [crop for crop in crops if not crop.was_cut_before]
    may_go = [crop for crop in fresh if not crop.is_clear] or fresh
    if len(crops) <= CROPS_A_TRACK or not may_go:
        return None
    pairs = [pair for pair in combinations(crops, 2) if pair[0] in may_go or pair[1] in may_go]
    earlier, later = min(pairs, key=lambda pair: np.square(pair[0].thumbnail - pair[1].thumbnail.astype(float)).sum())
    return min(later, earlier, key=lambda each: (each not in may_go, each.area))
