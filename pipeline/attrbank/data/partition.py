"""Splits for users' data that do not leak, and that follow from its content and not from the order of its rows.

What belongs together is one unit: copies of a picture, the boxes of a frame, a person or track, and a video. A unit's
split comes from a hash of its name or bytes, so other rows do not affect it.
"""

import hashlib
import re
from dataclasses import dataclass

import numpy as np

from attrbank.core.labels import EXCLUDED, TEST, TRAIN, VAL, has_label, numbered_identities
from attrbank.data.copies import linked, numbered
from attrbank.data.dataset import Dataset

FIRST_PERIOD = 256  # frames; each later period is as long as all before it, so a video can grow and keep its cuts
LEAST_FRAMES = 20  # with fewer different numbers, a column of frames is no clock
GAP_SHARE, LEAST_GAP = 0.05, 25  # of a period, and in frames


@dataclass(frozen=True)
class Content:
    """What is known of each row's image."""

    files: list[bytes]  # the digest of its file
    copies: np.ndarray  # equal for copies of one picture

    def take(self, rows: np.ndarray) -> "Content":
        return Content([self.files[row] for row in rows.tolist()], self.copies[rows])


def split_by_content(dataset: Dataset, content: Content, val_share: float, test_share: float, seed: int) -> np.ndarray:
    """Return the split of each row. Units with no label go to train, where they can be suggested for labelling."""
    nothing, is_labelled = [""] * len(dataset), has_label(dataset.labels)
    videos, names = dataset.videos or nothing, dataset.tracks or dataset.people or nothing
    people = numbered(nothing) if dataset.identities is None else numbered_identities(dataset.identities)
    by_person = linked(content.copies, people)
    files, video_numbers = numbered(content.files), numbered(videos)
    by_frame = linked(by_person, files)
    by_video = linked(by_frame, video_numbers)
    # A unit with most of the labels would leave nothing to hold out, so it loses its weakest link.
    is_cut, is_chained = _in_majority(by_video, is_labelled), _in_majority(by_frame, is_labelled)
    units = np.where(is_chained, 3 * by_person, np.where(is_cut, 3 * by_frame + 1, 3 * by_video + 2))

    edges = np.array([1 - val_share - test_share, 1 - test_share])
    whole_videos = ["" if cut else video for cut, video in zip(is_cut.tolist(), videos, strict=True)]
    ranks, order, places = _hashed(whole_videos, names, content.files, seed)
    own = np.searchsorted(edges, places, side="right").astype(np.int8)
    is_anonymous = (people < 0) | bool(dataset.tracks) | is_chained  # a person may come back at any time
    is_timed = is_cut & is_anonymous & (video_numbers >= 0)
    for video in np.unique(video_numbers[is_timed]):
        rows = np.flatnonzero(is_timed & (video_numbers == video))
        times = _times(dataset, rows)
        own[rows] = _stretches(times, edges, with_gaps=bool((people[rows] < 0).all()))
        ranks[rows], order[rows], places[rows] = 2, times, times / (times.max() + 1)

    by_rank = np.lexsort((order, ranks))
    leaders = _first_of_each(units, by_rank)
    labelled_leaders = np.unique(leaders[is_labelled])
    of_leaders = np.full(len(dataset), TRAIN, np.int8)
    of_leaders[labelled_leaders] = _rebalance(own[labelled_leaders], places[labelled_leaders], bool(test_share))
    split = of_leaders[leaders]
    if is_chained.any():  # a track that runs on into the next stretch shares its frames with the people there
        of_the_frame = np.where(is_timed, own, split[_first_of_each(files, by_rank)])
        straddling = files[split != split[_first_of_each(files, np.arange(len(files)))]]
        split[np.isin(files, straddling) & (split != of_the_frame)] = EXCLUDED
    return split


def without_copies(split: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Exclude the held-out copies of an earlier split's images."""
    split = split.copy()
    for held_out in (VAL, TEST):
        split[(split == held_out) & np.isin(copies, copies[(split >= TRAIN) & (split < held_out)])] = EXCLUDED
    return split


def _in_majority(units: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    sizes = np.bincount(units, is_labelled)
    return 2 * sizes[units] > max(is_labelled.sum(), 2)


def _hashed(videos: list[str], names: list[str], files: list[bytes], seed: int) -> tuple[np.ndarray, ...]:
    """The rank of what names each row (its video 0, its person 1, its file 3), and two hashes of that from 0 to 1.

    One picks the row that represents a unit. Were it also that row's place, large units would lean to train.
    """
    ranks, digests = [], []
    for video, name, file in zip(videos, names, files, strict=True):
        rank, key = (0, video.encode()) if video else (1, name.encode()) if name else (3, file)
        ranks.append(rank)
        digests.append(hashlib.sha256(b"%d/%d/%b" % (seed, rank, key)).digest()[:8])
    places, order = np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2).T / 2**32
    return np.array(ranks), order, places


def _first_of_each(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each row, the row of its group that comes first in `order`."""
    distinct, first = np.unique(groups[order], return_index=True)
    return order[first][np.searchsorted(distinct, groups)]


def _times(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return each row's time from 0: its frame number, or else its place in the order of names."""
    frames = np.array([dataset.frames[row] for row in rows] if dataset.frames else [])
    if len(np.unique(frames)) >= LEAST_FRAMES:
        return frames - frames.min()
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), dataset.images[row]) for row in rows]
    return np.unique(names, return_inverse=True)[1]


def _stretches(times: np.ndarray, edges: np.ndarray, with_gaps: bool) -> np.ndarray:
    """Each period is train, then validation, then test. The gaps at train's ends part people who have no track."""
    starts = np.where(times < FIRST_PERIOD, 0, 2 ** np.floor(np.log2(np.maximum(times, 1))))
    lengths = np.where(starts, starts, min(FIRST_PERIOD, times.max() + 1))
    places = (times - starts) / lengths
    split = np.searchsorted(edges, places, side="right").astype(np.int8)
    if with_gaps:
        gaps = np.clip(LEAST_GAP / lengths, GAP_SHARE, 2 * GAP_SHARE)
        split[(split == TRAIN) & ((places >= edges[0] - gaps) | ((places < gaps) & (starts > 0)))] = EXCLUDED
    return split


def _rebalance(split: np.ndarray, places: np.ndarray, has_test: bool) -> np.ndarray:
    """Move the nearest units where chance has left a split empty or train too small."""
    split, by_place = split.copy(), np.argsort(places, kind="stable")
    held_out = by_place[np.isin(split[by_place], (VAL, TEST))]
    split[held_out[: max(len(held_out) - len(split) // 2, 0)]] = TRAIN
    for code in (TEST, VAL) if has_test else (VAL,):
        spare = [each for each in (TRAIN, VAL, TEST) if np.count_nonzero(split == each) > (each != VAL or code == VAL)]
        if spare and code not in split:
            split[by_place[split[by_place] == spare[0]][-1]] = code
    return split
