"""One attribute's precision, recall, rate and false alarms with 95% intervals, from labels that may have weights.

The intervals are Wilson's, which hold with the few positives of one attribute, where a bootstrap's are too narrow.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

Z = 1.96


@dataclass(frozen=True)
class Share:
    """The share of some images of which something is true."""

    value: float
    count: float  # of independent, equally weighted labels that would tell as much
    images: float  # that those labels stand for

    @classmethod
    def of(cls, is_true: np.ndarray, among: np.ndarray, weights: np.ndarray, people: np.ndarray) -> "Share":
        """A person's frames tell little more than one of them, and uneven weights less than even ones (Kish)."""
        weights = weights[among].astype(np.float64)
        if not (images := float(weights.sum())):
            return cls(0.0, 0.0, 0.0)
        evenness = images**2 / (len(weights) * float(weights @ weights))
        return cls(float(weights @ is_true[among]) / images, len(set(people[among].tolist())) * evenness, images)

    @property
    def interval(self) -> np.ndarray:
        return wilson(self.value, self.count)

    def with_more(self, count: float) -> "Share":
        return replace(self, count=self.count + count)


@dataclass(frozen=True)
class Estimates:
    rate: Share  # of all images, those that have the attribute
    precision: Share  # of those that got a yes
    omissions: Share  # of those that got a no
    recall: Share
    false_alarms: Share  # of the images that lack it, those that got a yes
    is_weighted: bool

    @classmethod
    def of(cls, labels: np.ndarray, said: np.ndarray, weights: np.ndarray, people: np.ndarray) -> "Estimates":
        """All arrays have an entry for each image. Unknown labels take no part."""
        is_known, is_positive = labels >= 0, labels == 1
        return cls(
            rate=Share.of(is_positive, is_known, weights, people),
            precision=Share.of(is_positive, is_known & said, weights, people),
            omissions=Share.of(is_positive, is_known & ~said, weights, people),
            recall=Share.of(said, is_positive, weights, people),
            false_alarms=Share.of(said, labels == 0, weights, people),
            is_weighted=bool((weights[is_known] != 1).any()),
        )

    def intervals(self) -> dict[str, np.ndarray]:
        """Return the bounds of each reported share."""
        bounds = {name: getattr(self, name).interval for name in ("precision", "recall", "rate", "false_alarms")}
        if self.is_weighted:
            # Few answers come from low ranks, where misses may hide that the positives found give no sign of.
            least, most = _least_part(self.precision, self.omissions), 1 - _least_part(self.omissions, self.precision)
            bounds["recall"] = np.array([min(bounds["recall"][0], least), max(bounds["recall"][1], most)])
        return bounds


def wilson(share: float, count: float) -> np.ndarray:
    """Return the bounds of a share that was found among `count` independent cases."""
    share = min(max(share, 0), 1)
    reach = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4)
    return ((count * share + Z**2 / 2 + np.array([-reach, reach])) / (count + Z**2)).clip(0, 1)


def _least_part(own: Share, other: Share) -> float:
    """Return the lower bound of the part of all positives that lies in `own`, from both intervals (MOVER)."""
    first, low = own.images * own.value, own.images * own.interval[0]
    second, high = other.images * other.value, other.images * other.interval[1]
    if not (first and high):
        return float(first > 0)
    product, below = first * second, low * (2 * first - low)
    ratio = below / (product + math.sqrt(max(product**2 - below * high * (2 * second - high), 0)))
    return ratio / (1 + ratio)
