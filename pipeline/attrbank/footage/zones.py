"""Zones and lines on the ground. A person stands at the bottom centre of their box."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrbank.core.messages import AttrbankError

Points = str | Sequence[float] | Sequence[Sequence[float]]
MARGIN = 0.05  # in body heights. Nearer to a line than this, a person is on neither side, so jitter crosses nothing


@dataclass(frozen=True)
class Zone:
    corners: np.ndarray  # (N, 2)

    @classmethod
    def parse(cls, given: Points) -> "Zone":
        """Take a polygon's corners, or two opposite ones of a rectangle."""
        corners = _points(given, "--zone", "LEFT,TOP,RIGHT,BOTTOM, or a polygon's corners as X,Y,X,Y,X,Y")
        if len(corners) == 2:
            (left, top), (right, bottom) = corners
            if not (left < right and top < bottom):
                raise AttrbankError("--zone with four numbers is LEFT,TOP,RIGHT,BOTTOM, and not a width and height.")
            corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        if np.linalg.matrix_rank(corners - corners[0]) < 2:
            raise AttrbankError("The corners of --zone lie on one line, so nobody can stand in it.")
        return cls(corners)

    def holds(self, box: np.ndarray) -> bool:
        """Return whether a person stands within it, by the even-odd rule."""
        x, y = _feet(box) - (0, 1e-3)  # a box that the frame cuts off stands within a zone that reaches that edge
        is_within = False
        for (x1, y1), (x2, y2) in zip(self.corners, np.roll(self.corners, 1, axis=0), strict=True):
            if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
                is_within = not is_within
        return is_within


@dataclass(frozen=True)
class Line:
    corners: np.ndarray  # (2, 2): its ends

    @classmethod
    def parse(cls, given: Points) -> "Line":
        ends = _points(given, "--line", "its two ends as X,Y,X,Y")
        if len(ends) != 2 or (ends[0] == ends[1]).all():
            raise AttrbankError("--line takes two different points, as X,Y,X,Y.")
        return cls(ends)

    @property
    def directions(self) -> tuple[str, str]:
        """The ways to cross it, as on the screen."""
        width, height = np.abs(self.corners[1] - self.corners[0])
        return ("left", "right") if height >= width else ("up", "down")

    def place(self, box: np.ndarray) -> tuple[float, float]:
        """Return how far along it a person stands, from 0 to 1, and how many pixels to its right or below it."""
        along, offset = self.corners[1] - self.corners[0], _feet(box) - self.corners[0]
        across = np.array([along[1], -along[0]]) / math.hypot(*along)
        across *= np.sign(across[int(self.directions[0] == "up")])
        return offset @ along / (along @ along), offset @ across


@dataclass
class Crossing:
    """One track's way past a line. Its first crossing is the one that counts."""

    line: Line
    direction: str = ""
    last: tuple[float, float] | None = None  # its last place that was clear of the line

    def step(self, box: np.ndarray) -> None:
        along, across = self.line.place(box)
        if self.direction or abs(across) <= MARGIN * (box[3] - box[1]):
            return
        if self.last and self.last[1] * across < 0:
            met_at = self.last[0] + (along - self.last[0]) * self.last[1] / (self.last[1] - across)
            self.direction = self.line.directions[int(across > 0)] if 0 <= met_at <= 1 else ""
        self.last = along, across


def check_in_frame(shape: Zone | Line, size: tuple[int, int]) -> None:
    """Refuse a zone or line that lies beside the frame, as one that was drawn on a larger picture may."""
    if (shape.corners.min(axis=0) >= size).any() or (shape.corners.max(axis=0) <= 0).any():
        flag = "--zone" if isinstance(shape, Zone) else "--line"
        raise AttrbankError(f"{flag} lies outside the frame, which has {size[0]} × {size[1]} pixels.")


def _feet(box: np.ndarray) -> np.ndarray:
    return np.array([(box[0] + box[2]) / 2, box[3]])


def _points(given: Points, flag: str, expected: str) -> np.ndarray:
    problem = AttrbankError(f"{flag} is {given!r}, expected {expected}, in pixels.")
    try:
        numbers = re.findall(r"[^\s,;()\[\]]+", given) if isinstance(given, str) else given
        points = np.array(numbers, float).reshape(-1, 2)
    except ValueError:
        raise problem from None
    if len(points) < 2 or not np.isfinite(points).all():
        raise problem
    if np.abs(points).max() <= 1:
        raise AttrbankError(f"{flag} takes pixels, and these look like shares of the frame. Multiply by its size.")
    return points
