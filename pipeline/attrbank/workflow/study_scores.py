"""A study's figures: each run's metrics, a row's mean and spread, and its difference from the reference row."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from attrbank.core.messages import AttrbankError
from attrbank.evaluation.bootstrap import RESAMPLES, Outcome, Paired, paired_difference, resampled_metrics
from attrbank.evaluation.metrics import decide, over_seeds
from attrbank.evaluation.scores import Scores, accuracy_at, sliding_curve
from attrbank.heads.head import Head
from attrbank.report.study_tables import AT_COMMON_F1, SOURCES, on_validation
from attrbank.store.records import read_metrics
from attrbank.store.result import Result
from attrbank.workflow.study_file import Backbone, Study


@dataclass
class RunScores:
    """One run of one row. Its dicts are by column."""

    key: str
    backbone: Backbone
    split: str  # the headline's
    metrics: dict[str, float | None]
    curve: np.ndarray | None  # of mA against F1
    samples: dict[str, np.ndarray] = field(default_factory=dict)  # on resamples of the people
    scored_on: dict[str, str] = field(default_factory=dict)  # a digest of the labelled images, equal where runs pair


def score_runs(study: Study, runs: Sequence[tuple[Result, str, Backbone]]) -> list[RunScores]:
    """Score the runs on one bank. Each is a refit, which of its heads the row shows, and its backbone."""
    compared = [*study.compare, *filter(None, map(on_validation, study.compare))] if len(study.rows) > 1 else []
    scored: list[RunScores] = []
    resampling: dict[str, _Resampling] = {}
    for refit, shown, backbone in runs:
        head, stored = Head.read(refit), read_metrics(refit).metrics
        scores, splits = head.scores.checked(), head.scores.splits()
        if (headline := scores.headline_split()) is None:
            raise AttrbankError("There are no test or validation images to score.")
        logits = scores.logits if shown == "refit" else scores.baselines()[shown]
        metrics = {
            column: stored[source.head or shown].get(source.split or headline, {}).get(source.metric)
            for column, source in SOURCES.items()
        }
        sliding = scores.logits if shown == "refit" else scores.stage1
        curve = sliding_curve(scores, sliding, splits[headline]) if AT_COMMON_F1 in study.shown_columns else None
        run = RunScores(refit.key, backbone, headline, metrics, curve)
        for column in (column for column in compared if metrics[column] is not None):
            rows = splits[SOURCES[column].split or headline]
            run.scored_on[column] = digest = _digest(head.meta.attributes, scores.rows(rows))
            resampling.setdefault(digest, _Resampling(scores.rows(rows))).add(run, column, logits[rows])
        scored.append(run)
    for each in resampling.values():
        each.fill_samples()
    return scored


def _digest(attributes: list[str], scores: Scores) -> str:
    people = b"" if scores.identities is None else scores.identities.tobytes()
    return hashlib.sha256(repr(attributes).encode() + scores.labels.tobytes() + people).hexdigest()


class _Resampling:
    """The runs that are scored on the same images, and so can be resampled together."""

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.outcomes: dict[int, Outcome] = {}
        self.wanted: list[tuple[RunScores, str]] = []

    def add(self, run: RunScores, column: str, logits: np.ndarray) -> None:
        if id(run) not in self.outcomes:
            self.outcomes[id(run)] = logits, decide(logits, 0.0, self.scores.exclusive)
        self.wanted.append((run, column))

    def fill_samples(self) -> None:
        with_map = any(SOURCES[column].metric == "mAP" for _, column in self.wanted)
        labels, people, weights = self.scores.labels, self.scores.identities, self.scores.weights
        pooled = self.scores.is_pooled(labels)
        samples = resampled_metrics(self.outcomes, labels, people, RESAMPLES, pooled, with_map, weights)
        for run, column in self.wanted:
            run.samples[column] = samples[id(run)][SOURCES[column].metric]


def common_f1(study: Study, runs: list[RunScores]) -> float | None:
    """Return the study's own, or the runs' median F1 as a whole number, lowered until every curve reaches it."""
    peaks = [run.curve[:, 1].max() for run in runs if run.curve is not None]
    if study.common_f1 or not peaks:
        return study.common_f1
    return float(min(round(median(run.metrics["F1"] or 0 for run in runs)), int(min(peaks))))


def _replicates(runs: list[RunScores]) -> list[list[RunScores]]:
    """Group a row's runs by backbone, since refits of one backbone are not independent. On one, each stands alone."""
    by_backbone = defaultdict(list)
    for run in runs:
        by_backbone[run.backbone].append(run)
    return [by_backbone[each] for each in sorted(by_backbone)] if len(by_backbone) > 1 else [[run] for run in runs]


def mean_and_spread(runs: list[RunScores], f1: float | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a row's mean and standard deviation, by column."""

    def metrics(run: RunScores) -> dict[str, float | None]:
        return run.metrics | {AT_COMMON_F1: None if run.curve is None else accuracy_at(run.curve, f1 or 0)}

    return over_seeds([over_seeds(list(map(metrics, group)))[0] for group in _replicates(runs)])


def differences(runs: list[RunScores], reference: list[RunScores]) -> dict[str, Any]:
    """Return a row less the reference row by column, where both were scored on the same images and attributes."""
    if not (runs and reference):
        return {}
    ours, theirs = _replicates(runs), _replicates(reference)
    count = max(len(ours), len(theirs))  # a baseline's single run stands beside every refit seed
    pairs = list(zip(ours * (count // len(ours)), theirs * (count // len(theirs)), strict=True))

    def mean(group: list[RunScores], column: str) -> tuple[float, np.ndarray]:
        value = float(np.mean([run.metrics[column] or 0.0 for run in group]))
        return value, np.mean([run.samples[column] for run in group], axis=0)

    def paired(own: list[RunScores], other: list[RunScores], column: str) -> Paired:
        (value, samples), (other_value, other_samples) = mean(own, column), mean(other, column)
        return Paired(value - other_value, samples - other_samples, own[0].backbone.partition)

    shared = [dict(own[0].scored_on.items() & other[0].scored_on.items()) for own, other in pairs]
    columns = [column for column in runs[0].samples if all(column in each for each in shared)]
    return {column: paired_difference([paired(*pair, column) for pair in pairs]) for column in columns}
