"""What the four numbers of a box mean, and where the box lies on a picture of a given size."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError

MEANINGS = {
    "corners": ("left", "top", "right", "bottom"),
    "size": ("left", "top", "width", "height"),
    "centre": ("centre x", "centre y", "width", "height"),
}
SAMPLED_PICTURES = 100  # whose sizes are enough to tell how a file's boxes are meant
OVERHANG = 2  # pixels by which rounding may put a box outside its picture
LEAST_SHARE_OUTSIDE, LEAST_OUTSIDE = 0.05, 3  # a few boxes at the edge are no sign of a misreading
SHAPE_TOLERANCE = 0.01  # as between 1920 × 1080 and the 1920 × 1088 that codecs pad it to

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Boxes:
    """The boxes of a file, as it has them."""

    file: Path
    numbers: np.ndarray  # float64 (N, 4); NaN where a row has no box
    form: str  # a key of MEANINGS
    is_confirmed: bool  # whether data.box_format gave the form
    stated_sizes: np.ndarray  # float64 (N, 2): of the picture that each box was drawn on; NaN where it is not stated
    in_shares: bool  # whether the numbers are shares of the picture, and not pixels

    @cached_property
    def edges(self) -> np.ndarray:
        """Left, top, right and bottom, in the file's own units."""
        return edges_of(self.numbers, self.form)

    def needs_size(self, rows: np.ndarray) -> bool:
        """Return whether these boxes depend on the size of their picture."""
        return self.in_shares or not np.isnan(self.stated_sizes[rows]).all()

    def on_picture(self, rows: np.ndarray, size: Size, picture: object) -> np.ndarray:
        """Return the edges of these boxes in the pixels of a picture. Refuse one of another shape than is stated."""
        edges, stated = self.edges[rows], self.stated_sizes[rows]
        if self.in_shares:
            return _scaled(edges, np.array(size))
        differs = (stated != size).any(axis=1) & ~np.isnan(stated).any(axis=1)
        if differs.any():
            for width, height in np.unique(stated[differs], axis=0):
                self._check_shape((width, height), size, picture)
            edges[differs] = _scaled(edges[differs], size / stated[differs])
        return edges

    def _check_shape(self, stated: Size, size: Size, picture: object) -> None:
        tolerance = max(SHAPE_TOLERANCE, 1 / min(*stated, *size))  # resizing rounds a side to whole pixels
        if abs(stated[0] * size[1] / (stated[1] * size[0]) - 1) > tolerance:
            raise AttrbankError(
                f"{self.file} has boxes for a picture of {stated[0]:g} × {stated[1]:g}, but {picture} is {size[0]} × "
                f"{size[1]}. The shapes differ, so it may have been cropped, padded, stretched or turned. Use the "
                "pictures that the boxes were drawn on, or correct the size in the file if only that is wrong."
            )

    def check_form(self, sizes: Mapping[Size, list[int]]) -> None:
        """Refuse boxes that leave their pictures, and would fit if read otherwise. `sizes` has the rows of each."""
        if self.is_confirmed or self.in_shares:
            return
        limits = self.stated_sizes.copy()
        for size, rows in sizes.items():
            limits[rows] = np.where(np.isnan(limits[rows]), size, limits[rows])
        is_known = ~np.isnan(limits).any(axis=1) & ~np.isnan(self.numbers).any(axis=1)
        numbers, limits = self.numbers[is_known], limits[is_known]
        outside = {form: _count_outside(edges_of(numbers, form), limits) for form in MEANINGS}
        count = outside[self.form]
        if not count or count < max(LEAST_SHARE_OUTSIDE * len(numbers), min(LEAST_OUTSIDE, len(numbers))):
            return
        if fitting := [form for form in MEANINGS if outside[form] <= count / 10]:
            choices = " or ".join(f"--set data.box_format={form}" for form in (*fitting, self.form))
            raise AttrbankError(
                f"Read as {', '.join(MEANINGS[self.form])}, {count:,} of {len(numbers):,} boxes of {self.file} do not "
                f"lie within their picture. Read as {', '.join(MEANINGS[fitting[0]])}, they fit. "
                f"Say which with {choices}."
            )


def edges_of(numbers: np.ndarray, form: str) -> np.ndarray:
    """Return left, top, right and bottom, for numbers in one of the forms of MEANINGS."""
    edges = numbers.copy()
    if form == "centre":
        edges[:, :2] -= edges[:, 2:] / 2
    if form != "corners":
        edges[:, 2:] += edges[:, :2]
    return edges


def _scaled(edges: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Rounding keeps floating-point noise from widening a crop by a pixel."""
    return (edges * np.tile(factors, 2)).round(2)


def _count_outside(edges: np.ndarray, limits: np.ndarray) -> int:
    starts, ends = edges[:, :2], edges[:, 2:]
    return int(((starts < -OVERHANG) | (ends > limits + OVERHANG) | (ends <= starts)).any(axis=1).sum())
