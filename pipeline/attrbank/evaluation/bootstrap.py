"""The headline metrics on bootstrap resamples of people, all resamples at once, and intervals of differences."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from attrbank.evaluation.metrics import headline_fractions, is_pooled, ratio, summed_precisions, weighted
from attrbank.execution.workers import Workers, usable_cores

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 2**26  # in memory
WEIGHTS_IN_CACHE, LEAST_WIDTH = 2**20, 32
RUN = 16  # rows of a running total. Weights are small, so their sum nearly always fits 8 bits.
WEIGHTS_A_WORKER = 10**8  # fewer are summed in less time than it takes to start one

Outcome = tuple[np.ndarray, np.ndarray]  # logits and decisions, both (images, attributes)
Name = TypeVar("Name", bound=Hashable)


def resampled_metrics(
    heads: Mapping[Name, Outcome],
    labels: np.ndarray,
    identities: np.ndarray | None,
    resamples: int,
    pooled: bool | None = None,
    with_map: bool = True,
    label_weights: np.ndarray | None = None,
) -> dict[Name, dict[str, np.ndarray]]:
    """Compute each head's metrics on the same resamples, so that their differences are paired.

    The resamples depend on the people alone, so those of separate calls pair too. mAP takes most of the time.
    """
    person = np.arange(len(labels)) if identities is None else np.unique(identities, return_inverse=True)[1]
    labels, pooled = np.asfortranarray(labels), is_pooled(labels) if pooled is None else pooled
    blocks = []
    for weights in _draws(person.max() + 1, resamples):
        resampled = _Resamples(labels, person, weights, label_weights)
        found = {name: resampled.of_decisions(decisions, pooled) for name, (_, decisions) in heads.items()}
        if with_map:
            precisions = resampled.mean_average_precision([logits for logits, _ in heads.values()])
            found = {name: found[name] | {"mAP": each} for name, each in zip(heads, precisions, strict=True)}
        blocks.append(found)
    return {
        name: {metric: np.concatenate([block[name][metric] for block in blocks]) for metric in metrics}
        for name, metrics in blocks[0].items()
    }


class Paired(NamedTuple):
    """One run less another that was scored on the same images."""

    value: float
    samples: np.ndarray  # on resamples of the people
    partition: int = 0  # runs of one partition have the same images


def paired_difference(runs: Sequence[Paired]) -> dict[str, Any]:
    """Return the mean difference over independent runs, and its 95% interval.

    The people's error is the bootstrap's, and the runs' is Student's; the two add in quadrature. Partitions share
    people, so having several is not taken to lessen the people's error.
    """
    values = np.array([run.value for run in runs])
    partitions = [[run for run in runs if run.partition == each] for each in {run.partition for run in runs}]
    errors = [np.mean([run.samples - run.value for run in partition], axis=0) for partition in partitions]
    bounds = interval(values.mean() + np.concatenate(errors))
    if bounds and len(runs) > 1:
        from scipy.special import stdtrit

        of_runs = stdtrit(len(runs) - 1, 0.975) * values.std(ddof=1) / len(runs) ** 0.5
        middle, half = float(np.mean(bounds)), float(np.hypot((bounds[1] - bounds[0]) / 2, of_runs))
        bounds = [middle - half, middle + half]
    return {"value": float(values.mean()), "interval": bounds}


def interval(samples: np.ndarray) -> list[float] | None:
    """Return the bounds of the central 95%."""
    samples = samples[~np.isnan(samples)]
    return np.percentile(samples, [2.5, 97.5]).tolist() if len(samples) else None


def _draws(people: int, resamples: int) -> Iterator[np.ndarray]:
    """Yield how often each person is in each resample, in blocks of shape (resamples, people)."""
    rng, size = np.random.default_rng(0), max(1, WEIGHTS_AT_ONCE // people)
    for start in range(0, resamples, size):
        weights = np.empty((min(size, resamples - start), people), np.uint16)
        for row in weights:
            row[:] = np.bincount(rng.integers(people, size=people), minlength=people)
        yield weights


class _Resamples:
    """Labelled images, with each one's `person` counted `weights` (resamples, people) times."""

    def __init__(
        self, labels: np.ndarray, person: np.ndarray, weights: np.ndarray, label_weights: np.ndarray | None
    ) -> None:
        self.label_weights = label_weights
        self.labels, self.person, (self.resamples, self.people) = labels, person, weights.shape
        width = max(LEAST_WIDTH, WEIGHTS_IN_CACHE // len(labels))
        # Narrow integers are added several times as fast.
        self.total_type = np.min_scalar_type(int((weights @ np.bincount(person).astype(np.float32)).max()) + 1)
        weights = weights.astype(np.min_scalar_type(RUN * int(weights.max())))
        self.slabs = [np.ascontiguousarray(weights[start : start + width].T) for start in range(0, len(weights), width)]
        self.positives, self.negatives = self._sums(*(weighted(labels == label, label_weights) for label in (1, 0)))
        self.scored = (self.positives > 0) & (self.negatives > 0)

    def _sums(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Sum each array (images, columns) in each resample, to shape (resamples, columns)."""
        by_person = [np.bincount(self.person, column, self.people) for values in arrays for column in values.T]
        sums = np.array(by_person, np.float32)
        totals = np.hstack([sums @ slab.astype(np.float32) for slab in self.slabs]).T.astype(np.float64)
        return np.split(totals, np.cumsum([values.shape[1] for values in arrays[:-1]]), axis=1)

    def _over_attributes(self, shares: np.ndarray) -> np.ndarray:
        return 100 * shares.sum(axis=1, where=self.scored) / self.scored.sum(axis=1)

    def of_decisions(self, decisions: np.ndarray, pooled: bool) -> dict[str, np.ndarray]:
        """Compute every headline metric but mAP."""
        decisions = np.asfortranarray(decisions)
        right = decisions & (self.labels == 1), ~decisions & (self.labels == 0)
        fractions = (each.T for each in headline_fractions(decisions, self.labels, pooled, self.label_weights))
        hits, rejections, parts, wholes = self._sums(
            *(weighted(each, self.label_weights) for each in right), *fractions
        )
        accuracy, precision, recall = 100 * ratio(parts, wholes).T
        with np.errstate(invalid="ignore", divide="ignore"):
            balanced = self._over_attributes((hits / self.positives + rejections / self.negatives) / 2)
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        return {"mA": balanced, "accuracy": accuracy, "precision": precision, "recall": recall, "F1": f1}

    def mean_average_precision(self, heads: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Compute the mAP of each head's logits."""
        tasks = [partial(self._summed_precisions, heads, column) for column in range(self.labels.shape[1])]
        count = min(usable_cores(), 1 + self.labels.size * self.resamples * len(heads) // WEIGHTS_A_WORKER)
        columns = Workers(count).run(tasks, "Resampling", "attributes")
        with np.errstate(invalid="ignore", divide="ignore"):
            return [self._over_attributes(summed / self.positives) for summed in np.transpose(columns, (1, 2, 0))]

    def _summed_precisions(self, heads: Sequence[np.ndarray], column: int) -> list[np.ndarray]:
        if self.label_weights is not None and (self.label_weights[:, column] != 1).any():
            rows = np.flatnonzero(self.labels[:, column] >= 0)
            weights = np.hstack([slab[self.person[rows]] for slab in self.slabs]).T * self.label_weights[rows, column]
            return [summed_precisions(logits[rows, column], self.labels[rows, column], weights) for logits in heads]
        last, found = None, []
        for logits in heads:
            ranking = _Ranking(logits[:, column], self.labels[:, column], self.person)
            if not (last and ranking.equals(last)):  # as the prior shift's does stage 1's
                last, summed = (
                    ranking,
                    np.concatenate([ranking.summed_precision(slab, self.total_type) for slab in self.slabs]),
                )
            found.append(summed)
        return found


class _Ranking:
    """One attribute's positives and negatives by falling score, and how many of each reach each positive's."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray, person: np.ndarray) -> None:
        order = np.argsort(-scores)
        positives, negatives = order[labels[order] == 1], order[labels[order] == 0]
        self.people = person[positives]
        self.hits, self.false_alarms = (
            _RunningTotal(person[images], np.searchsorted(-scores[images], -scores[positives], "right"))
            for images in (positives, negatives)
        )

    def equals(self, other: "_Ranking") -> bool:
        return all(map(np.array_equal, self._arrays(), other._arrays()))

    def _arrays(self) -> list[np.ndarray]:
        return [self.people, *vars(self.hits).values(), *vars(self.false_alarms).values()]

    def summed_precision(self, weights: np.ndarray, total_type: np.dtype) -> np.ndarray:
        """Sum the precision at each positive, for `weights` (people, resamples)."""
        hits, predicted = self.hits.of(weights, total_type), self.false_alarms.of(weights, total_type)
        predicted += hits
        predicted += predicted == 0  # where nobody is drawn, the positive's weight is 0 too
        precisions = np.divide(hits, predicted, dtype=np.float32)
        return np.einsum("ij,ij->j", precisions, weights.take(self.people, axis=0).astype(np.float32))


class _RunningTotal:
    """The sums of the first `counts` of some people's weights.

    `np.cumsum` adds one number at a time. Laid out in short runs, whole rows are added at once, several times as fast.
    """

    def __init__(self, people: np.ndarray, counts: np.ndarray) -> None:
        runs = counts.max(initial=0) // RUN + 1
        ranked = np.zeros(runs * RUN, np.intp)  # the first stands for nobody
        ranked[1 : len(people) + 1] = people[: len(ranked) - 1]
        self.people = np.ascontiguousarray(ranked.reshape(runs, RUN).T)
        self.runs = counts // RUN
        self.places = counts % RUN * runs + self.runs

    def of(self, weights: np.ndarray, total_type: np.dtype) -> np.ndarray:
        within = weights.take(self.people, axis=0)
        within[0, 0] = 0
        for step in range(1, RUN):
            within[step] += within[step - 1]
        before = within[-1].cumsum(axis=0, dtype=total_type) - within[-1]
        totals = before.take(self.runs, axis=0)
        totals += within.reshape(-1, weights.shape[1]).take(self.places, axis=0)
        return totals
