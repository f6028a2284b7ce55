"""From the paths that `predict` is given, and any file of boxes, to frames with their crops."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_video_name
from attrbank.data.images import UnreadableImage, is_image_name, upright_size
from attrbank.data.paths import PathIndex, without_extension
from attrbank.data.sources.clips import VIDEO_COLUMN
from attrbank.data.sources.files import FRAME, Crop, Frame, Inputs, Unread, files_of
from attrbank.data.sources.video import UnreadableVideo, VideoFrame, count_frames, video_frames
from attrbank.data.tables.box_rows import BoxRows, read_box_rows
from attrbank.data.tables.columns import FRAME_NAMES, canonical_key
from attrbank.data.tables.geometry import SAMPLED_PICTURES, Boxes, Size
from attrbank.data.tables.sheets import plain_name
from attrbank.settings.schema import DataSettings

# The last frames of a long run may have nobody in them, so its files need not end at an exact fraction of the video.
LONG_RUN = 20


@dataclass(frozen=True)
class _BoxFile:
    file: Path
    geometry: Boxes
    files: list[str] | None  # each box's image or video
    frames: np.ndarray | None  # each box's frame, as written
    first_frame: int | None  # what the file calls a video's first frame, where that is known
    columns: dict[str, list[str]]
    may_skip_frames: bool = False  # whether its numbers may count only the frames that a detector read

    @classmethod
    def read(cls, file: Path, settings: DataSettings, first_frame: int | None) -> "_BoxFile":
        rows = read_box_rows(file, settings)
        columns = dict(rows.columns)
        files = rows.images or _take_videos(file, columns)
        if rows.frames is None:
            return cls(file, rows.boxes, files, None, None, columns)
        frames, by_format = _as_written(file, rows)
        if first_frame is not None and frames.min() < first_frame:
            raise AttrbankError(f"{file} has boxes in frame {frames.min()}, so its first frame is not {first_frame}.")
        if np.array_equal(frames, _whole_numbers(columns.get(FRAME, []))):
            del columns[FRAME]  # the output has it in any case
        if first_frame is None:
            first_frame = 0 if by_format is None and frames.min() == 0 else by_format
        return cls(file, rows.boxes, files, frames, first_frame, columns)

    def with_frames_for_names(self, first_frame: int | None) -> "_BoxFile":
        """CVAT calls a video's frames frame_000000 and so on, and Ultralytics VIDEO_1 and so on."""
        found = [re.fullmatch(r"(.*?)_?(\d{1,15})", without_extension(name)) for name in self.files or ()]
        if self.frames is not None or not found or not all(found):
            return self
        videos, numbers = [each[1] for each in found if each], [each[2] for each in found if each]
        frames, is_padded = np.array(list(map(int, numbers))), any(number[0] == "0" for number in numbers)
        if len(set(videos)) == 1 and videos[0].rpartition("/")[2] == "frame" and min(map(len, numbers)) >= 6:
            return replace(self, files=None, frames=frames, first_frame=first_frame or 0)
        if not self.geometry.in_shares or any(map(is_image_name, self.files or ())):
            return self
        may_skip = first_frame is None and not is_padded
        if first_frame is None:
            first_frame = 0 if frames.min() == 0 else None if is_padded else 1
        if frames.min() < (first_frame or 0):
            raise AttrbankError(f"{self.file} has boxes in frame 0, so its first frame is not {first_frame}.")
        files = videos if all(videos) else None
        return replace(self, files=files, frames=frames, first_frame=first_frame, may_skip_frames=may_skip)

    def unknown_start(self) -> AttrbankError:
        return AttrbankError(
            f"{self.file} has no box in frame 0, so it may count frames from 0 or from 1. "
            "Say which with --first-frame 0 or --first-frame 1."
        )

    def crops(self, rows: np.ndarray, picture: Frame | None = None) -> list[Crop]:
        """Return the crops of these rows, scaled to their `picture` where the file's boxes are for another size."""
        size = _size_of(picture) if picture and self.geometry.needs_size(rows) else None
        edges = self.geometry.on_picture(rows, size, picture.name) if picture and size else self.geometry.edges[rows]
        frames = [None] * len(rows) if self.frames is None else self.frames[rows].tolist()
        return [
            Crop(tuple(box), frame, {name: cells[row] for name, cells in self.columns.items()})
            # Rounding takes off the noise that adding a width to a left edge leaves.
            for row, box, frame in zip(rows.tolist(), edges.round(9).tolist(), frames, strict=True)
        ]

    def check_form(self, pictures: list[tuple[Frame, np.ndarray]]) -> None:
        """Hold the boxes against a sample of their images and videos, each of which comes with its rows."""
        sizes = defaultdict[Size, list[int]](list)
        for picture, rows in pictures[:: len(pictures) // SAMPLED_PICTURES + 1]:
            if size := _size_of(picture):
                sizes[size] += rows.tolist()
        self.geometry.check_form(sizes)

    def by_file(self) -> dict[str, np.ndarray]:
        """Return the rows of each file, in order of first mention."""
        rows = defaultdict(list)
        for row, name in enumerate(self.files or ()):
            rows[name].append(row)
        return {name: np.array(own) for name, own in rows.items()}

    def by_frame(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each frame's number and rows in order of time, though the file may be in order of track."""
        assert self.frames is not None
        rows = rows[np.argsort(self.frames[rows], kind="stable")]
        numbers, starts = np.unique(self.frames[rows], return_index=True)
        for number, (start, stop) in zip(numbers.tolist(), pairwise([*starts, len(rows)]), strict=True):
            yield number, rows[start:stop]


def _size_of(picture: Frame) -> Size | None:
    """Return the size of an image, a frame or a video, or None if it cannot be read, which decoding then reports."""
    source = picture.source
    if not isinstance(source, Path):
        return source.size if isinstance(source, VideoFrame) else None
    try:
        if not is_video_name(source.name):
            return upright_size(source)
        with closing(video_frames(source)) as frames:
            return next(frames).size
    except (UnreadableImage, UnreadableVideo):
        return None


def _as_written(file: Path, rows: BoxRows) -> tuple[np.ndarray, int | None]:
    """Return the frames' numbers as the file has them, and its first frame where its format fixes that."""
    assert rows.frames is not None
    cells = (cells[0] for name, cells in rows.columns.items() if plain_name(name) in FRAME_NAMES)
    if next(map(canonical_key, cells), None) == str(rows.frames[0] + 1):  # MOTChallenge
        return rows.frames + 1, 1
    return rows.frames, 0 if file.suffix.lower() == ".xml" else None


def _whole_numbers(cells: list[str]) -> np.ndarray:
    keys = {cell: canonical_key(cell) for cell in set(cells)}
    return np.fromiter((int(keys[cell]) if keys[cell].isdecimal() else -1 for cell in cells), np.int64)


def _take_videos(file: Path, columns: dict[str, list[str]]) -> list[str] | None:
    """Remove from `columns` the one that names each box's video, and return it."""
    for name, cells in columns.items():
        if all(map(is_video_name, cells)):
            return [cell.replace("\\", "/") for cell in columns.pop(name)]
    for name, cells in columns.items():
        if VIDEO_COLUMN.fullmatch(plain_name(name)) and len(set(cells)) > 1:
            raise AttrbankError(
                f"{file} has boxes of {len(set(cells)):,} videos, going by its column {name!r}. "
                "Write each video's file name there, extension included, or make a file of boxes for each."
            )
    return None


def _with_first_frame(videos: Iterable[tuple[Frame, np.ndarray]], boxes: _BoxFile) -> _BoxFile:
    """Return the boxes with their first frame known. A file that has frame N of a video of N frames counts from 1."""
    assert boxes.frames is not None
    if boxes.first_frame is not None:
        return boxes
    for video, rows in videos:
        assert isinstance(video.source, Path)
        if count_frames(video.source) == boxes.frames[rows].max():
            return replace(boxes, first_frame=1)
    raise boxes.unknown_start()


def _check_no_stride(video: Frame, boxes: _BoxFile, rows: np.ndarray) -> None:
    """With vid_stride, Ultralytics numbers the frames that it read, so its files end at a fraction of the video."""
    if not boxes.may_skip_frames:
        return
    assert isinstance(video.source, Path) and boxes.frames is not None and boxes.first_frame is not None
    last, count = int(boxes.frames[rows].max()) + 1 - boxes.first_frame, count_frames(video.source) or 0
    stride = count // last
    if stride > 1 and (last >= LONG_RUN or count // stride == last):
        raise AttrbankError(
            f"The files in {boxes.file} end at frame {last:,} of the {count:,} of {video.name}. With vid_stride, "
            "Ultralytics numbers only the frames that it read: run it again without. If it read every frame, "
            f"say so with --first-frame {boxes.first_frame}."
        )


def _boxed_frames(video: Frame, boxes: _BoxFile, rows: np.ndarray) -> Iterator[Frame]:
    """Yield the frames of a video that have one of these boxes, reading no further than the last."""
    assert isinstance(video.source, Path) and boxes.first_frame is not None
    _check_no_stride(video, boxes, rows)
    left, count = len(rows), 0
    try:
        with closing(video_frames(video.source)) as frames:
            for number, in_frame in boxes.by_frame(rows):
                for frame in frames:
                    count += 1
                    if boxes.first_frame + frame.index == number:
                        yield Frame(video.name, frame, boxes.crops(in_frame, Frame(video.name, frame)))
                        left -= len(in_frame)
                        break
                else:
                    reason = f"it ends after {count:,} frames, so it is cut off or the boxes are another's"
                    raise UnreadableVideo(reason)
    except UnreadableVideo as error:
        yield Frame(video.name, Unread(f"{error}. {left:,} of its {len(rows):,} boxes have no answer"))


def _boxed_images(images: list[Frame], boxes: _BoxFile) -> Iterator[Frame]:
    """Yield the images that have a box, of those that are one video's frames."""
    by_number = _numbered(images, boxes)
    rows_of = dict(boxes.by_frame(np.arange(len(boxes.geometry.numbers))))
    found = [(by_number[number], rows) for number, rows in rows_of.items() if number in by_number]
    missing = [(number, len(rows)) for number, rows in rows_of.items() if number not in by_number]
    boxes.check_form(found)
    for image, rows in found:
        yield replace(image, crops=[replace(crop, video=str(boxes.file)) for crop in boxes.crops(rows, image)])
    if missing:
        lost = sum(count for _, count in missing)
        reason = f"{len(missing):,} of its frames have no image, the first being {missing[0][0]}"
        yield Frame(str(boxes.file), Unread(f"{reason}. {lost:,} boxes have no answer"))


def _numbered(images: list[Frame], boxes: _BoxFile) -> dict[int, Frame]:
    """Key images by the boxes' frame numbers. Names are trusted over order, so a missing file shifts nothing."""
    digits = [re.findall(r"\d+", Path(image.name).stem) for image in images]
    if not all(digits):
        unnumbered = images[digits.index([])].name
        raise AttrbankError(
            f"{boxes.file} knows frames by number, and {unnumbered} has none in its name. "
            "Name the video, or a folder that holds its numbered frames alone."
        )
    by_number: dict[int, Frame] = {}
    for image, number in zip(images, _counters(digits), strict=True):
        if (other := by_number.setdefault(number, image)) is not image:
            raise AttrbankError(
                f"{other.name} and {image.name} could each be frame {number}. Name the folder of one video's frames."
            )
    lowest, shift = min(by_number), 0
    # Images numbered from 0 or 1 begin at the video's first frame, whichever number the boxes give that frame.
    # Images that begin with a higher number are taken to be numbered as the boxes are.
    if lowest <= 1:
        if (first := boxes.first_frame) is None:
            first = _first_frame({number - lowest for number in by_number}, boxes)
        shift = first - lowest
    log.info(f"Taking {by_number[lowest].name} as frame {lowest + shift} of {boxes.file.name}.")
    return {number + shift: image for number, image in by_number.items()}


def _first_frame(indices: set[int], boxes: _BoxFile) -> int:
    """Return the one first frame that fits the images at these `indices` from 0. A gap or two is no evidence."""
    assert boxes.frames is not None
    frames = set(boxes.frames.tolist())
    if max(frames) == max(indices) + 1:
        return 1
    for first in (0, 1):  # as where every tenth frame was kept
        if len(frames) > 2 and all(frame - first in indices and frame - 1 + first not in indices for frame in frames):
            return first
    raise boxes.unknown_start()


def _counters(digits: list[list[str]]) -> list[int]:
    """Return each name's last number, or an earlier one where that is all that changes, as in 0007_cam2.png."""
    for place in range(-1, -min(map(len, digits)) - 1, -1):
        if len(digits) == 1 or len({numbers[place] for numbers in digits}) > 1:
            return [int(numbers[place]) for numbers in digits]
    return [int(numbers[-1]) for numbers in digits]


def open_inputs(
    paths: Sequence[Path], box_file: Path | None, settings: DataSettings, first_frame: int | None = None
) -> Inputs:
    """Open paths as a stream of frames. Inputs that hold nothing to predict for are refused at once."""
    if not paths and not box_file:
        raise AttrbankError("Name what to predict for: images, folders, list files, tables or videos.")
    boxes = _BoxFile.read(box_file, settings, first_frame) if box_file else None
    names_videos = bool(boxes and boxes.files and any(map(is_video_name, set(boxes.files))))
    listed = [files_of(path, settings, bool(boxes), names_videos) for path in paths]
    files = chain.from_iterable(each.frames for each in listed)
    columns = [name for each in listed for name in each.columns]
    has_video = any(each.has_video for each in listed) or names_videos
    has_numbers = has_video or any(each.has_frame_numbers for each in listed)
    if boxes is None:
        frames = _without_boxes(files, 1 if first_frame is None else first_frame)
        return Inputs(frames, list(dict.fromkeys(columns)), False, has_numbers, has_video)
    boxes = boxes.with_frames_for_names(first_frame) if has_video else boxes
    if shared := [name for name in columns if name in boxes.columns]:
        raise AttrbankError(f"Both {box_file} and a table among the inputs have the column {shared[0]!r}. Rename one.")
    if names_videos and boxes.frames is None:
        raise AttrbankError(f"{box_file} names videos, so it needs a column called frame, with the frames' numbers.")
    frames = _by_name(files if paths else None, boxes) if boxes.files else _by_number(list(files), boxes)
    columns = list(dict.fromkeys([*boxes.columns, *columns]))
    return Inputs(frames, columns, True, has_numbers or boxes.frames is not None, has_video)


def _without_boxes(files: Iterator[Frame], first_frame: int) -> Iterator[Frame]:
    """Yield each image, and every frame of each video."""
    for file in files:
        if not (is_video_name(file.name) and isinstance(file.source, Path)):
            yield file
            continue
        try:
            for frame in video_frames(file.source):
                yield Frame(file.name, frame, [replace(crop, frame=first_frame + frame.index) for crop in file.crops])
        except UnreadableVideo as error:
            yield Frame(file.name, Unread(str(error)))


def _by_number(files: list[Frame], boxes: _BoxFile) -> Iterator[Frame]:
    """Lay boxes that name no file on one video, or on its frames as images."""
    videos = [file for file in files if is_video_name(file.name)]
    if not files or (videos and len(files) > 1):
        raise AttrbankError(
            f"{boxes.file} knows frames by number alone. Name the one video that it is of, or the folder of its frames."
        )
    if videos:
        rows = np.arange(len(boxes.geometry.numbers))
        boxes.check_form([(videos[0], rows)])
        frames = _boxed_frames(videos[0], _with_first_frame([(videos[0], rows)], boxes), rows)
    else:
        frames = _boxed_images(files, boxes)
    cells = {file.name: file for file in files if file.crops[0].columns}
    return (_with_cells(frame, cells.get(frame.name)) for frame in frames)


def _by_name(files: Iterator[Frame] | None, boxes: _BoxFile) -> Iterator[Frame]:
    """Lay boxes on the files that they name. With no `files`, names are paths from the folder of the boxes."""
    rows_of = boxes.by_file()
    folder = boxes.file if boxes.file.is_dir() else boxes.file.parent
    beside = ((Frame(name, folder / name), name) for name in rows_of)
    named = list(beside if files is None else _matched(files, list(rows_of)))
    if videos := [(file, rows_of[name]) for file, name in named if is_video_name(file.name)]:
        if boxes.frames is None:
            raise AttrbankError(f"{videos[0][0].name} is a video, so {boxes.file} needs a column called frame.")
        boxes = _with_first_frame(videos, boxes)
    boxes.check_form([(file, rows_of[name]) for file, name in named])
    for file, name in named:
        if is_video_name(file.name):
            yield from (_with_cells(frame, file) for frame in _boxed_frames(file, boxes, rows_of[name]))
        else:
            yield _with_cells(replace(file, crops=boxes.crops(rows_of[name], file)), file)
    found = {name for _, name in named}
    lost = Unread("it has boxes, but is not among the inputs", cuts_short=boxes.frames is not None)
    yield from (Frame(name, lost, boxes.crops(rows)) for name, rows in rows_of.items() if name not in found)


def _with_cells(frame: Frame, listed: Frame | None) -> Frame:
    """Add the cells that a table among the inputs has for a frame's file."""
    if listed is None or listed.crops[0] == Crop():
        return frame
    own, crops = listed.crops[0], []
    for crop in frame.crops:
        number = own.frame if crop.frame is None else crop.frame
        crops.append(replace(crop, frame=number, columns={**crop.columns, **own.columns}, table=own.table))
    return replace(frame, crops=crops)


def _matched(files: Iterator[Frame], names: list[str]) -> Iterator[tuple[Frame, str]]:
    """Pair each file with the name that its boxes know it by, which may lack folders or the extension."""
    index, used, without = PathIndex(names), dict[int, Path](), 0
    for file in files:
        assert isinstance(file.source, Path)
        path = file.source.absolute()
        matches = index.find(str(path)) or index.find(str(path.parent / path.stem))
        without += not matches
        for match in matches:
            if used.setdefault(match, file.source) != file.source:
                raise AttrbankError(
                    f"The boxes of {names[match]} fit both {used[match]} and {file.source}. Give more of its path."
                )
            yield file, names[match]
    if without:
        log.warning(f"{without:,} files have no box, and were passed over.")
