"""The headline metrics on bootstrap resamples of people, all resamples at once."""

from collections.abc import Iterator, Mapping

import numpy as np

from attrbank.evaluation.metrics import instance_ratios
from attrbank.execution.progress import Progress
from attrbank.store.records import METRICS

WEIGHTS_AT_ONCE = 2**26  # in memory
WEIGHTS_IN_CACHE, LEAST_WIDTH = 2**20, 32
RUN = 32  # rows of a running total. Weights are small, so their sum fits 16 bits.

Outcome = tuple[np.ndarray, np.ndarray]  # logits and decisions, both (images, attributes)


def resampled_metrics(
    heads: Mapping[str, Outcome], labels: np.ndarray, identities: np.ndarray | None, resamples: int
) -> dict[str, dict[str, np.ndarray]]:
    """Compute each head's metrics on the same resamples, so that their differences are paired."""
    person = np.arange(len(labels)) if identities is None else np.unique(identities, return_inverse=True)[1]
    with Progress("Resampling", resamples * labels.shape[1], "rankings") as bar:
        draws = _draws(person.max() + 1, resamples)
        blocks = [_weighted_metrics(heads, labels, person, weights, bar) for weights in draws]
    return {name: {metric: np.concatenate([b[name][metric] for b in blocks]) for metric in METRICS} for name in heads}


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


def _weighted_metrics(
    heads: Mapping[str, Outcome], labels: np.ndarray, person: np.ndarray, weights: np.ndarray, bar: Progress
) -> dict[str, dict[str, np.ndarray]]:
    """Compute the headline metrics with each image's `person` counted `weights` (resamples, people) times."""
    width = max(LEAST_WIDTH, WEIGHTS_IN_CACHE // len(labels))
    slabs = [np.ascontiguousarray(weights[start : start + width].T) for start in range(0, len(weights), width)]

    def count(values: np.ndarray) -> np.ndarray:
        """Sum values (images, columns) in each resample, to shape (resamples, columns)."""
        sums = np.array([np.bincount(person, column, weights.shape[1]) for column in values.T], np.float32)
        return np.hstack([sums @ slab.astype(np.float32) for slab in slabs]).T.astype(np.float64)

    labels = np.asfortranarray(labels)
    positive, negative = labels == 1, labels == 0
    positives, negatives = count(positive), count(negative)
    labelled = count(np.count_nonzero(labels >= 0, axis=1, keepdims=True) > 0)
    scored = (positives > 0) & (negatives > 0)
    precisions = {name: np.zeros_like(positives) for name in heads}
    for column in range(labels.shape[1]):
        last = None
        for name, (logits, _) in heads.items():
            ranking = _Ranking(logits[:, column], labels[:, column], person)
            if not (last and ranking.equals(last)):  # as the prior shift's does stage 1's
                last, summed = ranking, np.concatenate([ranking.summed_precision(slab) for slab in slabs])
            precisions[name][:, column] = summed
        bar.update(len(weights))
    found = {}
    for name, (_, decisions) in heads.items():
        with np.errstate(invalid="ignore", divide="ignore"):
            balanced = (count(decisions & positive) / positives + count(~decisions & negative) / negatives) / 2
            accuracy, precision, recall = (count(instance_ratios(decisions, labels).T) / labelled).T
            found[name] = {
                "mA": 100 * balanced.sum(axis=1, where=scored) / scored.sum(axis=1),
                "accuracy": 100 * accuracy,
                "precision": 100 * precision,
                "recall": 100 * recall,
                "F1": 200 * precision * recall / np.maximum(precision + recall, 1e-12),
                "mAP": 100 * (precisions[name] / positives).sum(axis=1, where=scored) / scored.sum(axis=1),
            }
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

    def summed_precision(self, weights: np.ndarray) -> np.ndarray:
        """Sum the precision at each positive, for `weights` (people, resamples)."""
        hits, predicted = self.hits.of(weights), self.false_alarms.of(weights)
        predicted += hits
        predicted += np.float32(1e-20)  # where nobody is drawn, the positive's weight is 0 too
        hits /= predicted
        return np.einsum("ij,ij->j", hits, weights.take(self.people, axis=0).astype(np.float32))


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

    def of(self, weights: np.ndarray) -> np.ndarray:
        within = weights.take(self.people, axis=0)
        within[0, 0] = 0
        for step in range(1, RUN):
            within[step] += within[step - 1]
        before = within[-1].cumsum(axis=0, dtype=np.uint32) - within[-1]
        totals = before.astype(np.float32).take(self.runs, axis=0)
        totals += within.reshape(-1, weights.shape[1]).take(self.places, axis=0)
        return totals
