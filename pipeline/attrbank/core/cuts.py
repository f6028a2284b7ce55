"""Where a crop was cut from, and when two boxes are the same crop."""

from collections.abc import Sequence
from typing import NamedTuple

SAME_CROP = 0.8  # in intersection over union

Edges = Sequence[float]  # left, top, right, bottom


class Cut(NamedTuple):
    picture: int  # digests are signed here, as SQLite's integers are
    source: int  # the digest of the video or photo
    frame: int  # from 0
    left: float
    top: float
    right: float
    bottom: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom


def short_digest(digest: bytes) -> int:
    """Return the start of a digest as a signed 64-bit number."""
    return int.from_bytes(digest[:8], "little", signed=True)


def overlap(one: Edges, other: Edges) -> float:
    """Return the intersection over union of two boxes."""
    width = max(min(one[2], other[2]) - max(one[0], other[0]), 0)
    height = max(min(one[3], other[3]) - max(one[1], other[1]), 0)
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - width * height
    return width * height / union if union > 0 else 0.0


def same_crops(boxes: Sequence[Edges], earlier: Sequence[Cut]) -> dict[int, Cut]:
    """Pair the boxes of one frame, by their index, with its earlier cuts. The closest go first, and none twice."""
    pairs = [(overlap(box, cut.box), index, cut) for index, box in enumerate(boxes) for cut in earlier]
    paired: dict[int, Cut] = {}
    for share, index, cut in sorted(pairs, reverse=True):
        if share >= SAME_CROP and index not in paired and cut not in paired.values():
            paired[index] = cut
    return paired
