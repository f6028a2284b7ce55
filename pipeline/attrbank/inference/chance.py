"""The attributes that a model has not learnt."""

import numpy as np

from attrbank.evaluation.metrics import ratio
from attrbank.evaluation.operating import OperatingPoint
from attrbank.evaluation.scores import Scores

STANDARD_ERRORS = 2


def no_better_than_chance(scores: Scores, point: OperatingPoint, attributes: list[str]) -> list[str]:
    """Those whose mA on validation is within two standard errors of what guessing gives, or below it.

    An attribute with a single side there has no mA, and is not judged.
    """
    rows = scores.splits().get("val", np.empty(0, int))
    labels, said = scores.labels[rows], point.decisions(scores.logits[rows], scores.exclusive)
    positives, negatives = (labels == 1).sum(axis=0), (labels == 0).sum(axis=0)
    hits, false_alarms = (said & (labels == 1)).sum(axis=0), (said & (labels == 0)).sum(axis=0)
    yes_rate = ratio(hits + false_alarms, positives + negatives)
    error = np.sqrt(yes_rate * (1 - yes_rate) * ratio(positives + negatives, positives * negatives))
    is_chance = ratio(hits, positives) - ratio(false_alarms, negatives) <= STANDARD_ERRORS * error
    return [attributes[index] for index in np.flatnonzero(is_chance & (positives > 0) & (negatives > 0))]
