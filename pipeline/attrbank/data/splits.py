"""Splits: reading the user's, and drawing them by seed or by content.

What belongs together is one unit: copies of a picture, the boxes of a frame, a person or track, and a video. A unit's
split comes from a hash of its name, so other rows do not affect it. Units of no known person are first gathered into
clusters of look-alikes. A picture whose split has been recorded keeps it, and those that belong with it follow.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attrbank.core.labels import EXCLUDED, SPLITS, TEST, TRAIN, UNUSED, VAL, check_names, has_label, numbered_identities
from attrbank.core.messages import SHOWN_PROBLEMS, AttrbankError, listing, log
from attrbank.data.copies import linked, numbered
from attrbank.data.dataset import Dataset
from attrbank.data.look_alikes import clusters_beside, group_means
from attrbank.settings.schema import DataSettings

FIRST_PERIOD = 256  # frames; each later period is as long as all before it, so a video can grow and keep its cuts
LEAST_FRAMES = 20  # with fewer different numbers, a column of frames is no clock
GAP_SHARE, LEAST_GAP = 0.05, 25  # of a period, and in frames

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}


Appearances = Callable[[np.ndarray], np.ndarray]  # gives a unit vector for each of these rows


@dataclass(frozen=True)
class Content:
    """What is known of each row's image."""

    files: list[bytes]  # the digest of its file
    copies: np.ndarray  # equal for copies of one picture
    recorded: np.ndarray  # the split that was drawn for it earlier, or UNUSED
    appearances: Appearances | None = None

    def take(self, rows: np.ndarray) -> "Content":
        whole = self.appearances
        appearances = whole and (lambda some: whole(rows[some]))
        return Content([self.files[row] for row in rows.tolist()], self.copies[rows], self.recorded[rows], appearances)


def split_by_content(
    dataset: Dataset, content: Content, val_share: float, test_share: float, seed: int, is_described: bool = False
) -> np.ndarray:
    """Return the split of each row. Units with no label go to train, unless phrases describe them all."""
    nothing, is_labelled = [""] * len(dataset), has_label(dataset.labels) | is_described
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

    settled = content.recorded
    for grouping in (by_person, units):
        settled = np.where(settled >= 0, settled, _earliest_of_each(grouping, content.recorded))
    is_nobodys = ~np.isin(units, units[(people >= 0) | (video_numbers >= 0)]) & np.isin(units, units[is_labelled])
    if content.appearances and (is_nobodys & (settled < 0)).any():
        rows = np.flatnonzero(is_nobodys)
        rows = rows[np.lexsort((places[rows], order[rows]))]  # by hash, so that the table's order has no part
        alike = _LookAlikes.of(content.appearances(rows), numbered(units[rows].tolist()), settled[rows])
        units[rows], settled[rows] = units.max() + 1 + alike.clusters, alike.settled
        own[rows], places[rows] = alike.fill(edges)

    by_rank = np.lexsort((order, ranks))
    leaders = _first_of_each(units, by_rank)
    labelled_leaders = np.unique(leaders[is_labelled])
    of_leaders = np.full(len(dataset), TRAIN, np.int8)
    of_leaders[labelled_leaders] = own[labelled_leaders]
    if (settled < 0).all():
        wanted = [code for code, share in ((TEST, test_share), (VAL, val_share)) if share]
        of_leaders[labelled_leaders] = _rebalance(own[labelled_leaders], places[labelled_leaders], wanted)
    split = np.where(settled >= 0, settled, of_leaders[leaders]).astype(np.int8)
    if is_chained.any():  # a track that runs on into the next stretch shares its frames with the people there
        of_the_frame = np.where(is_timed, own, split[_first_of_each(files, by_rank)])
        straddling = files[split != split[_first_of_each(files, np.arange(len(files)))]]
        split[np.isin(files, straddling) & (split != of_the_frame)] = EXCLUDED
    return without_copies(split, by_person)  # recorded pictures may since have turned out to be of one person


@dataclass(frozen=True)
class _LookAlikes:
    clusters: np.ndarray  # of each row; a settled unit is one by itself
    settled: np.ndarray  # the split of each row, where it or a look-alike has one

    @classmethod
    def of(cls, appearances: np.ndarray, units: np.ndarray, settled: np.ndarray) -> "_LookAlikes":
        of_units = np.full(units.max() + 1, UNUSED, np.int8)
        of_units[units] = settled
        is_new = of_units < 0
        numbers = np.arange(len(of_units))
        clusters, closest = clusters_beside(group_means(appearances, units), ~is_new)
        numbers[is_new] = len(numbers) + clusters
        of_units[is_new] = np.where(closest >= 0, of_units[closest], UNUSED)
        return cls(numbers[units], np.where(settled >= 0, settled, of_units[units]))

    def fill(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the open clusters to the splits that are short of their shares. Return each row's split and place.

        Clusters are large and few, so a hash of each would often miss the shares by far.
        """
        is_open = self.settled < 0
        counts = np.bincount(self.settled[~is_open], minlength=len(SPLITS))
        room = np.maximum(np.diff([0, *edges, 1]) * len(is_open) - counts, 0)
        numbers = numbered(self.clusters[is_open].tolist())
        sizes = np.bincount(numbers)
        turns = np.random.default_rng(0).permutation(len(sizes))  # large clusters appear first, and must not lead
        middles = np.empty(len(sizes))
        middles[turns] = (np.cumsum(sizes[turns]) - sizes[turns] / 2) / max(sizes.sum(), 1)
        places = np.zeros(len(is_open))
        places[is_open] = middles[numbers]
        return np.searchsorted(np.cumsum(room)[:-1], places * room.sum(), side="right"), places


def _earliest_of_each(groups: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Return for each row the first of train, val and test that its group has, or UNUSED."""
    earliest = np.full(groups.max() + 1, EXCLUDED, np.int8)
    np.minimum.at(earliest, groups[split >= 0], split[split >= 0])
    return np.where(earliest == EXCLUDED, UNUSED, earliest)[groups]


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


def _rebalance(split: np.ndarray, places: np.ndarray, wanted: list[int]) -> np.ndarray:
    """Move the nearest units where chance has left a split empty or train too small."""
    split, by_place = split.copy(), np.argsort(places, kind="stable")
    held_out = by_place[np.isin(split[by_place], (VAL, TEST))]
    split[held_out[: max(len(held_out) - len(split) // 2, 0)]] = TRAIN
    for code in wanted:
        spare = [each for each in (TRAIN, VAL, TEST) if np.count_nonzero(split == each) > (each != VAL or code == VAL)]
        if spare and code not in split:
            split[by_place[split[by_place] == spare[0]][-1]] = code
    return split


def split_in_name(name: str) -> int | None:
    """Return the one split that a name such as train_images, val2017 or TestLabels.csv mentions, or None."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {SPLIT_NAMES[word] for word in map(str.lower, words) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def flagged_splits(name: str) -> tuple[int, int] | None:
    """Return the splits that false and true stand for under a name such as is_train or is_valid, or None."""
    flag = re.fullmatch(r"(?:is|in|for)?([a-z]+?)(?:img|image|set|mask|split)?", re.sub(r"[\W_]", "", name.casefold()))
    split = SPLIT_NAMES.get(flag[1]) if flag else None
    return None if split is None else (TEST if split == TRAIN else TRAIN, split)


def parse_splits(values: list[Any], source: str) -> np.ndarray:
    """Convert names of splits, or their numbers 0, 1 and 2, to codes."""
    known: dict[Any, int] = SPLIT_NAMES | {key: code for code in range(3) for key in (code, str(code))}
    codes = [known.get(value.strip().casefold() if isinstance(value, str) else value) for value in values]
    wrong = [f"row {row} (from 0): found {values[row]!r}" for row, code in enumerate(codes) if code is None]
    if wrong:
        raise AttrbankError(listing(f"The split in {source} must be train, val or test, or 0, 1 or 2:", wrong))
    return np.array(codes, np.int8)


def complete_splits(
    dataset: Dataset, settings: DataSettings, content: Content | None, is_described: bool = False
) -> Dataset:
    """Draw the splits, or just validation, where they are missing, and order the images train, val, test.

    Without `content` the protocol is that of published data: splits are drawn by seed, and copies stay in them.
    """
    # Heads for described data choose by cross-validation, so every answer that is not for scores can be learnt from.
    val_share = 0.0 if is_described else settings.val_share

    def drawn(rows: np.ndarray, test_share: float) -> np.ndarray:
        if test_share + val_share >= 1:
            raise AttrbankError("data.val_share and data.test_share leave nothing to train on.")
        if content is not None:
            part = content.take(rows)
            if not test_share:  # the file's own test split wins over a recorded one
                part = replace(part, recorded=np.where(part.recorded == TEST, TRAIN, part.recorded))
            return split_by_content(dataset.take_images(rows), part, val_share, test_share, settings.seed, is_described)
        # Test comes before validation when there are too few positives for both.
        held_out = {code: share for code, share in ((TEST, test_share), (VAL, val_share)) if share}
        shares = [1 - sum(held_out.values()), *held_out.values()]
        parts = draw_split(dataset.labels[rows], inseparable(dataset)[rows], shares, settings.seed)
        return np.array([TRAIN, *held_out], np.int8)[parts]

    if settings.unseen and dataset.classes is not None:
        dataset = hold_out(dataset, dataset.classes, settings.unseen)
    is_drawn = np.full(len(dataset), dataset.split is None)
    split = drawn(np.arange(len(dataset)), settings.test_share) if dataset.split is None else dataset.split.copy()
    lacks_val = dataset.split is not None and not (split == VAL).any() and bool((split == TRAIN).any())
    if lacks_val and val_share and settings.train_on != "train+val-once":
        is_drawn = split == TRAIN
        split[is_drawn] = drawn(np.flatnonzero(is_drawn), 0)
    if content is not None:
        # An unlabelled row that lies in train is not learnt from, so a label may still move it.
        is_kept = is_drawn & (split != EXCLUDED) & (has_label(dataset.labels) | is_described | (split != TRAIN))
        dataset = replace(dataset, drawn=np.where(is_kept, split, UNUSED).astype(np.int8))
    if settings.train_on == "train+val-once":
        split[split == VAL] = TRAIN
    if content is not None:
        split = without_copies(split, content.copies)
    if excluded := np.flatnonzero(split == EXCLUDED).tolist():
        heading = (
            f"Excluding {len(excluded):,} held-out images that show what an earlier split does, as its copy, "
            "its person or the next frames of its video. To keep them, add --set data.protocol=published."
        )
        log.info(listing(heading, [dataset.images[row] for row in excluded[:SHOWN_PROBLEMS]], len(excluded)))
    order = np.argsort(split, kind="stable")
    dataset = replace(dataset, split=split, split_is_drawn=dataset.split is None, val_is_drawn=lacks_val)
    return dataset.take_images(order[split[order] >= 0])


def inseparable(dataset: Dataset) -> np.ndarray:
    """Return a number that is equal for rows that must stay in one split: those of a person, a track or a file."""
    if dataset.identities is not None and dataset.boxes is None:
        return numbered_identities(dataset.identities)
    files = numbered(dataset.images)
    if dataset.identities is None:
        return files
    return linked(files, numbered_identities(dataset.identities))


def hold_out(dataset: Dataset, kinds: np.ndarray, unseen: list[str | int]) -> Dataset:
    """Make all images of the `unseen` classes or source sets the test split. Other test images are dropped."""
    kinds, wanted = np.char.lower(kinds.astype(str)), [str(kind).lower() for kind in unseen]
    if not np.isin(wanted, kinds).any():
        check_names(wanted, np.unique(kinds).tolist(), "data.unseen", "class or source set")
    elif absent := [kind for kind in wanted if kind not in kinds]:
        log.warning(f"data.unseen names these, which have no image: {', '.join(absent)}.")
    split = TRAIN if dataset.split is None else np.where(dataset.split == TEST, UNUSED, dataset.split)
    return replace(dataset, split=np.where(np.isin(kinds, wanted), TEST, split).astype(np.int8))


def draw_split(labels: np.ndarray, identities: np.ndarray, shares: list[float], seed: int) -> np.ndarray:
    """Draw the part (an index into `shares`) of each image.

    An identity stays in one part. Rarest attribute first, each part gets a positive while they last,
    in the order of `shares`; the other identities then fill the parts in random order.
    """
    unit = np.unique(identities, return_inverse=True)[1]
    sizes = np.bincount(unit)
    unit = np.random.default_rng(seed).permutation(len(sizes))[unit]  # so that index order is random order
    sizes = np.bincount(unit)
    wanted = np.array(shares) * len(labels)
    part = np.full(len(sizes), -1, np.int8)
    filled = np.zeros(len(shares))
    positives = (labels == 1).sum(axis=0)
    for attribute in np.argsort(positives, kind="stable"):
        holders = np.flatnonzero(np.bincount(unit[labels[:, attribute] == 1], minlength=len(sizes)))
        lacking = [index for index in range(len(shares)) if not (part[holders] == index).any()]
        has_room = [index for index in lacking if filled[index] < wanted[index]]
        for index, holder in zip(has_room, holders[part[holders] < 0], strict=False):
            part[holder] = index
            filled[index] += sizes[holder]
    free = np.flatnonzero(part < 0)
    room = np.maximum(wanted - filled, 0)
    if len(free):
        bounds = np.cumsum(room)[:-1] / room.sum() * sizes[free].sum()
        part[free] = np.searchsorted(bounds, np.cumsum(sizes[free]) - sizes[free] / 2)
    return part[unit]
