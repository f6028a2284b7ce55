"""A file of boxes for `predict`, or for cutting crops from a video."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError
from attrbank.data.tables.boxes import find_box_columns
from attrbank.data.tables.classes import wanted_boxes
from attrbank.data.tables.columns import canonical_key, find_roles, frame_column, frame_numbers, image_names
from attrbank.data.tables.geometry import Boxes
from attrbank.data.tables.reading import read_as_written
from attrbank.data.tables.sheets import plain_name
from attrbank.settings.schema import DataSettings


@dataclass(frozen=True)
class BoxRows:
    """N boxes in the file's order. There are `images`, or `frames`, or both."""

    images: list[str] | None  # as written, with forward slashes
    frames: np.ndarray | None  # int64 (N,): from 0 for CVAT and MOTChallenge, and as written in a table
    boxes: Boxes
    tracks: list[str] | None  # empty for a box of no track
    columns: dict[str, list[str]]  # all but the image and the box, as written: frame and track are here too


def read_box_rows(file: Path, settings: DataSettings | None = None) -> BoxRows:
    """Read the boxes of a table, or of a file or folder in one of the `formats/`.

    The formats' own columns are `label`, `frame` and `track`. Boxes that are `outside` or crowds are left out.
    """
    settings = settings or DataSettings()
    sheet = wanted_boxes(read_as_written(file, settings), settings)
    box = find_box_columns(sheet, settings)
    if box is None:
        raise AttrbankError(
            f"{file} needs the columns left,top,right,bottom or x1,y1,x2,y2 or x,y,width,height, in pixels. "
            "Name others with data.box_columns."
        )
    image, frame = find_roles(sheet, settings, ("image",)).get("image"), frame_column(sheet)
    if image is None and frame is None:
        raise AttrbankError(f"{file} has no image column. Call it image, or frame for the numbers of a video's frames.")
    track = next((column for column in sheet.columns if plain_name(column.name) in ("track", "trackid")), None)
    used = {column.position for column in (*box.columns, image) if column}
    carried = [column for column in sheet.columns if column.position not in used and column.role != "size"]
    return BoxRows(
        images=image_names(sheet, image) if image else None,
        frames=frame_numbers(sheet, frame) if frame else None,
        boxes=box.read(sheet),
        tracks=["" if canonical_key(text) in ("", "-1") else text for text in track.texts()] if track else None,
        columns={column.name: column.texts() for column in carried if column.name},
    )
