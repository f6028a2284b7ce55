"""A file of boxes as plain rows, with no need of labels or images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.tables.boxes import find_box_columns
from attrbank.data.tables.columns import canonical_key, find_roles, frame_column, frame_numbers, image_names
from attrbank.data.tables.formats.registry import read_rows
from attrbank.data.tables.sheets import plain_name
from attrbank.settings.schema import DataSettings


@dataclass(frozen=True)
class BoxRows:
    """N boxes in the file's order. There are `images`, or `frames`, or both."""

    images: list[str] | None  # as written, with forward slashes
    frames: np.ndarray | None  # int64 (N,): from 0 for CVAT and MOTChallenge, and as written in a table
    boxes: np.ndarray  # float64 (N, 4): left, top, right, bottom in pixels; NaN where a row gives none; unchecked
    tracks: list[str] | None  # empty for a box of no track
    columns: dict[str, list[str]]  # all but the image and the box, as written: frame and track are here too


def read_box_rows(file: Path, settings: DataSettings | None = None) -> BoxRows:
    """Read the boxes of a table, of CVAT's images or video tracks, of COCO or of MOTChallenge.

    A format that is registered in `formats/` serves labels and boxes alike.
    CVAT's and COCO's own columns are `label`, `frame` and `track`. Boxes that are `outside` or crowds are left out.
    """
    settings = settings or DataSettings()
    sheet = read_rows(file, settings)
    box = find_box_columns(sheet, settings)
    if box is None:
        raise AttrbankError(
            f"{file} needs the columns left,top,right,bottom or x1,y1,x2,y2 or x,y,width,height, in pixels."
        )
    image, frame = find_roles(sheet, settings, ("image",)).get("image"), frame_column(sheet)
    if image is None and frame is None:
        raise AttrbankError(f"{file} has no image column. Call it image, or frame for the numbers of a video's frames.")
    track = next((column for column in sheet.columns if plain_name(column.name) in ("track", "trackid")), None)
    used = {column.position for column in (*box.columns, image) if column}
    return BoxRows(
        images=image_names(sheet, image) if image else None,
        frames=frame_numbers(sheet, frame) if frame else None,
        boxes=box.edges(sheet),
        tracks=["" if canonical_key(text) in ("", "-1") else text for text in track.texts()] if track else None,
        columns={
            column.name: column.texts() for column in sheet.columns if column.name and column.position not in used
        },
    )
