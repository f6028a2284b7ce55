"""A tracker for about two frames a second. Boxes so far apart hardly overlap, so it goes by place and colours."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from attrbank.data.images import cropped
from attrbank.footage.detections import Detections

# A match costs its distance in body heights over (REACH + REACH_A_SECOND × gap), plus the two terms below.
REACH, REACH_A_SECOND = 0.3, 0.5
COLOUR_COST = 4.0  # times one minus the cosine of the colours
GAP_COST = 0.2  # for each second since the track was seen
MOST_COST = 2.5
WAIT_SECONDS = 3.0  # for which a track may go unseen
LEAST_SECONDS = 1.0  # for which a track must last to count
NEW_COLOURS, NEW_VELOCITY = 0.3, 0.5  # the latest box's share in a track's running averages
STRIPES, LEVELS = 3, 8
PATCH = (8, 16)
STILL_PATCH = 4  # the mean change of a box's pixels, of 255, below which its person has not left
# A longer step than this is an outage of the camera, in which nobody can have been missed.
LONGEST_STEP, LONGEST_OUTAGE = 2.0, 60.0


@dataclass(eq=False)
class Subject:
    """One person while they stay in view. It holds no history, so it may last for days."""

    name: str  # of its track, and empty until that has lasted long enough to count
    box: np.ndarray


@dataclass(eq=False)
class Track(Subject):
    score: float
    colours: np.ndarray
    patch: np.ndarray  # the pixels of its box, very small
    start: float
    seconds: float  # when it was last known to be at `box`
    velocity: np.ndarray | None = None  # of its centre, in pixels a second
    missed: float = 0  # the seconds of footage since then

    def expected_centre(self, seconds: float) -> np.ndarray:
        gap = seconds - self.seconds
        is_moving = self.velocity is not None and gap <= WAIT_SECONDS + LONGEST_STEP
        return _centre(self.box) + (self.velocity * gap if is_moving else 0)  # type: ignore[operator]

    def move_to(self, seen: "Track") -> None:
        if gap := seen.seconds - self.seconds:  # there is none if it was found to stand still in this very frame
            velocity = (_centre(seen.box) - _centre(self.box)) / gap
            self.velocity = velocity if self.velocity is None else _blended(self.velocity, velocity, NEW_VELOCITY)
        self.colours = _unit(_blended(self.colours, seen.colours, NEW_COLOURS))
        self.box, self.score, self.patch, self.seconds, self.missed = seen.box, seen.score, seen.patch, seen.seconds, 0


class Update(NamedTuple):
    seen: list[Track]  # in this frame, with those that are too young to have a name
    ended: list[Track]  # those with no name never counted


@dataclass
class Tracker:
    tracks: list[Track] = field(default_factory=list)
    count: int = 0
    seconds: float = 0

    def update(self, image: Image.Image, seconds: float, found: Detections) -> Update:
        """Take a frame's boxes and its time."""
        new = [
            Track("", box, float(score), _colours(image, box), _patch(image, box), seconds, seconds)
            for box, score in zip(*found, strict=True)
        ]
        step, self.seconds = min(seconds - self.seconds, LONGEST_STEP), seconds
        self._hold_those_who_stand(image, seconds)
        matches = self._matches(new, seconds)
        for track in self.tracks:
            track.missed += step if track.seconds < seconds else 0
        for index, track in matches.items():
            track.move_to(new[index])
            if not track.name and seconds - track.start >= LEAST_SECONDS - 1e-6:
                self.count += 1
                track.name = str(self.count)
        seen = [matches.get(index, track) for index, track in enumerate(new)]
        ended = [track for track in self.tracks if track.missed >= WAIT_SECONDS]
        self.tracks = [track for track in dict.fromkeys([*self.tracks, *seen]) if track not in ended]
        return Update(seen, ended)

    def _hold_those_who_stand(self, image: Image.Image, seconds: float) -> None:
        """A detector may miss somebody in one pose for as long as they keep it. Their box's pixels then stay alike."""
        for track in self.tracks:
            is_within = track.box[2] <= image.width and track.box[3] <= image.height  # a stream may change its size
            if track.name and is_within and np.abs(_patch(image, track.box) - track.patch).mean() < STILL_PATCH:
                track.seconds, track.missed, track.velocity = seconds, 0, np.zeros(2)

    def _matches(self, new: list[Track], seconds: float) -> dict[int, Track]:
        """Return the track of each new box that has one, by the Hungarian method."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        tracks = [track for track in self.tracks if seconds - track.seconds <= LONGEST_OUTAGE]
        costs = np.reshape([[_cost(track, each) for each in new] for track in tracks], (len(tracks), len(new)))
        rows, columns = linear_sum_assignment(np.minimum(costs, MOST_COST))
        pairs = zip(rows.tolist(), columns.tolist(), strict=True)
        return {column: tracks[row] for row, column in pairs if costs[row, column] < MOST_COST}


def _cost(track: Track, new: Track) -> float:
    gap, height = new.seconds - track.seconds, (track.box[3] - track.box[1] + new.box[3] - new.box[1]) / 2
    distance = np.linalg.norm(track.expected_centre(new.seconds) - _centre(new.box)) / height
    unlikeness = 1 - track.colours @ new.colours
    return distance / (REACH + REACH_A_SECOND * gap) + COLOUR_COST * unlikeness + GAP_COST * min(gap, WAIT_SECONDS)


def _colours(image: Image.Image, box: np.ndarray) -> np.ndarray:
    """Return the roots of the colour histograms of a few stripes of the box's middle half, as a unit vector."""
    margin = (box[2] - box[0]) / 4
    levels = np.asarray(cropped(image, box + np.array([margin, 0, -margin, 0]))) // (256 // LEVELS)
    stripes = np.array_split(levels @ np.array([LEVELS**2, LEVELS, 1]), STRIPES)
    return _unit(np.sqrt(np.concatenate([np.bincount(each.ravel(), minlength=LEVELS**3) for each in stripes])))


def _patch(image: Image.Image, box: np.ndarray) -> np.ndarray:
    return np.asarray(cropped(image, box).resize(PATCH, Image.Resampling.BOX), np.int16)


def _centre(box: np.ndarray) -> np.ndarray:
    return (box[:2] + box[2:]) / 2


def _blended(old: np.ndarray, new: np.ndarray, share: float) -> np.ndarray:
    return (1 - share) * old + share * new


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
