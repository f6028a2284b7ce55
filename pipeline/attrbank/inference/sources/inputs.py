"""From the paths that `predict` is given to frames with their crops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.paths import PathIndex
from attrbank.inference.sources.boxes import Boxes, boxed_frames, boxed_images, counted_on, whole_frames
from attrbank.inference.sources.files import Crop, Frame, Inputs, Unread, files_of
from attrbank.inference.sources.video import is_video_name
from attrbank.settings.schema import DataSettings


def open_inputs(
    paths: Sequence[Path], box_file: Path | None, settings: DataSettings, first_frame: int | None = None
) -> Inputs:
    """Inputs that hold nothing to predict for are refused at once."""
    if not paths and not box_file:
        raise AttrbankError("Name what to predict for: images, folders, list files, tables or videos.")
    boxes = Boxes.read(box_file, settings, first_frame) if box_file else None
    names_videos = bool(boxes and boxes.files and any(map(is_video_name, set(boxes.files))))
    listed = [files_of(path, settings, bool(boxes), names_videos) for path in paths]
    files = chain.from_iterable(each.frames for each in listed)
    columns = [name for each in listed for name in each.columns]
    has_video = any(each.has_video for each in listed) or names_videos
    has_numbers = has_video or any(each.has_frame_numbers for each in listed)
    if boxes is None:
        frames = _without_boxes(files, 1 if first_frame is None else first_frame)
        return Inputs(frames, list(dict.fromkeys(columns)), False, has_numbers, has_video)
    if shared := [name for name in columns if name in boxes.columns]:
        raise AttrbankError(f"Both {box_file} and a table among the inputs have the column {shared[0]!r}. Rename one.")
    if names_videos and boxes.frames is None:
        raise AttrbankError(f"{box_file} names videos, so it needs a column called frame, with the frames' numbers.")
    frames = _by_name(files if paths else None, boxes) if boxes.files else _by_number(list(files), boxes)
    columns = list(dict.fromkeys([*boxes.columns, *columns]))
    return Inputs(frames, columns, True, has_numbers or boxes.frames is not None, has_video)


def _without_boxes(files: Iterator[Frame], first_frame: int) -> Iterator[Frame]:
    for file in files:
        yield from (
            whole_frames(file, first_frame) if is_video_name(file.name) and isinstance(file.source, Path) else [file]
        )


def _by_number(files: list[Frame], boxes: Boxes) -> Iterator[Frame]:
    """For boxes that name no file, and so are those of one video."""
    videos = [file for file in files if is_video_name(file.name)]
    if not files or (videos and len(files) > 1):
        raise AttrbankError(
            f"{boxes.file} knows frames by number alone. Name the one video that it is of, or the folder of its frames."
        )
    if videos:
        rows = np.arange(len(boxes.edges))
        frames = boxed_frames(videos[0], counted_on([(videos[0], rows)], boxes), rows)
    else:
        frames = boxed_images(files, boxes)
    cells = {file.name: file for file in files if file.crops[0].columns}
    return (_with_cells(frame, cells.get(frame.name)) for frame in frames)


def _by_name(files: Iterator[Frame] | None, boxes: Boxes) -> Iterator[Frame]:
    """With no `files`, the names are paths from the folder of the boxes."""
    rows_of = boxes.by_file()
    beside = ((Frame(name, boxes.file.parent / name), name) for name in rows_of)
    named = list(beside if files is None else _matched(files, list(rows_of)))
    if videos := [(file, rows_of[name]) for file, name in named if is_video_name(file.name)]:
        if boxes.frames is None:
            raise AttrbankError(f"{videos[0][0].name} is a video, so {boxes.file} needs a column called frame.")
        boxes = counted_on(videos, boxes)
    for file, name in named:
        if is_video_name(file.name):
            yield from (_with_cells(frame, file) for frame in boxed_frames(file, boxes, rows_of[name]))
        else:
            yield _with_cells(replace(file, crops=boxes.crops(rows_of[name])), file)
    found = {name for _, name in named}
    lost = Unread("it has boxes, but is not among the inputs", cuts_short=boxes.frames is not None)
    yield from (Frame(name, lost, boxes.crops(rows)) for name, rows in rows_of.items() if name not in found)


def _with_cells(frame: Frame, listed: Frame | None) -> Frame:
    """With the cells that a table among the inputs has for its file."""
    if listed is None or listed.crops[0] == Crop():
        return frame
    own = listed.crops[0]
    crops = [
        replace(
            crop,
            frame=own.frame if crop.frame is None else crop.frame,
            columns={**crop.columns, **own.columns},
            table=own.table,
        )
        for crop in frame.crops
    ]
    return replace(frame, crops=crops)


def _matched(files: Iterator[Frame], names: list[str]) -> Iterator[tuple[Frame, str]]:
    """Each file with the name that its boxes know it by, which may lack folders or the extension."""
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
