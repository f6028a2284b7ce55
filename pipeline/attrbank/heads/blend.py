"""The blend head: the linear head, stage 1 and a ridge regression on the pooled features, summed into one.

Each member of a joined bank has a stage 1 and a ridge of its own. All are linear, so it holds no training image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.core.labels import UNKNOWN, positive_rates
from attrbank.evaluation.metrics import log_odds, usable_rates
from attrbank.heads.classifiers import Blend, Linear
from attrbank.heads.head import Fit, TrainingBank, bank_logits
from attrbank.heads.logistic import Standardiser
from attrbank.heads.refit.task import held_out_logits
from attrbank.heads.ridge import UNIT_IMAGES, by_known_images, ridge_regression, scaled_targets, unit_length
from attrbank.heads.stacking import stack_on_validation
from attrbank.settings.schema import RefitSettings

USUAL_LINEAR, USUAL_STAGE1, USUAL_RIDGE = 0.1, 0.5, 1.0  # weights; the members share the last two
MOSTLY_KNOWN = 0.9  # from this share of the labelled images, an attribute's few unknown labels count as its rate


@dataclass(frozen=True)
class _View:
    """A linear score that is about 0 for an image that tells nothing."""

    name: str
    usual: float
    logits: np.ndarray  # (held-out images, attributes)
    weight: np.ndarray | float  # on the linear head's features
    pooled_weight: np.ndarray | float
    bias: np.ndarray


def fit_blend(bank: TrainingBank, settings: RefitSettings) -> Fit:
    """Sum the views by weights that validation chooses."""
    linear, key = bank.linear(), (Blend, settings.frame_discount)
    feature, linear_tensors = linear.classifier.feature, linear.classifier.tensors
    if key not in bank.shared:
        bank.shared[key] = [*_stage1_views(bank), *_ridge_views(bank, settings.frame_discount)]
    views = [
        _View("linear", USUAL_LINEAR, linear.logits, linear_tensors["weight"], 0, linear_tensors["bias"]),
        *bank.shared[key],
    ]
    logits, usual = np.stack([view.logits for view in views]), [view.usual for view in views]
    weights, offset = bank.choose(
        "blend", lambda: stack_on_validation(logits, bank.baseline, usual, settings.least_labels)
    )
    tensors = {
        name: sum(share * getattr(view, name) for share, view in zip(weights, views, strict=True))
        for name in ("weight", "pooled_weight", "bias")
    }
    return with_fields(
        linear,
        classifier=Blend(feature, {**linear_tensors, **tensors, "bias": tensors["bias"] + offset}),
        logits=np.tensordot(weights, logits, 1) + offset,
        calibration=[],
        details={"blend": {view.name: weight for view, weight in zip(views, weights.tolist(), strict=True)}},
    )


def _parts(name: str, widths: Sequence[int]) -> Iterator[tuple[str, slice]]:
    """Yield a name for each member's part of some features, and its columns."""
    for number, edges in enumerate(pairwise(accumulate(widths, initial=0)), 1):
        yield f"{name} of member {number}" if len(widths) > 1 else name, slice(*edges)


def _stage1_views(bank: TrainingBank) -> Iterator[_View]:
    reader, odds = bank.reader, log_odds(bank.baseline.rates)
    if reader.stage1_weight is None or reader.stage1_bias is None or bank.has_new_attributes:
        return
    rows = [reader.index(name) for name in bank.attributes]
    if reader.member_bias is None:
        weight, bias = reader.stage1_weight[rows], reader.stage1_bias[rows] - odds
        yield _View("stage 1", USUAL_STAGE1, bank.baseline.stage1 - odds, weight, 0, bias)
        return
    parts = dict(_parts("stage 1", [member.feature_dim for member in reader.meta.members]))
    parameters = np.zeros((len(parts), len(rows), reader.meta.feature_dim + 1), np.float32)
    parameters[..., -1] = reader.member_bias[rows].T - odds
    for member, columns in zip(parameters, parts.values(), strict=True):
        member[:, columns] = len(parts) * reader.stage1_weight[rows, columns]  # the bank stores the members' mean
    logits = np.stack([held_out_logits(reader, row, parameters[:, k]) for k, row in enumerate(rows)], axis=2)
    for name, member, scores in zip(parts, parameters, logits, strict=True):
        yield _View(name, USUAL_STAGE1 / len(parts), scores, member[:, :-1], 0, member[:, -1])


def _ridge_views(bank: TrainingBank, frame_discount: float) -> Iterator[_View]:
    reader, weights = bank.reader, bank.reader.frame_weights(frame_discount)
    labels = np.where(weights[:, None] > 0, bank.labels, UNKNOWN)
    targets = scaled_targets(labels, usable_rates(positive_rates(labels)))
    sample = bank.features("pooled", at_most(np.flatnonzero(weights), UNIT_IMAGES, [0]))
    widths = [member.pooled_dim for member in reader.meta.members] or [sample.shape[1]]
    for name, columns in _parts("ridge", widths):
        units = unit_length(sample[:, columns])
        parameters = np.zeros((len(bank.attributes), len(units.mean) + 1), np.float32)
        for images, attributes in by_known_images(labels >= 0, MOSTLY_KNOWN):
            features = _PooledRows(bank, images, columns, units)
            ridge = ridge_regression(features, targets[np.ix_(images, attributes)], weights[images])
            parameters[attributes] = ridge.parameters
        original, weight = units.to_original(parameters), np.zeros((len(parameters), sum(widths)), np.float32)
        weight[:, columns] = original[:, :-1]
        classifier = Linear("pooled", {"weight": weight, "bias": original[:, -1]})
        logits = bank_logits(reader, classifier, bank.attributes, reader.held_out)
        yield _View(name, USUAL_RIDGE / len(widths), logits, 0, weight, original[:, -1])


@dataclass(frozen=True)
class _PooledRows:
    """Some columns of some images' pooled features, which are read as they are sliced: all of them may not fit."""

    bank: TrainingBank
    images: np.ndarray
    columns: slice
    units: Standardiser

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.images), len(self.units.mean)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.units.apply(self.bank.features("pooled", self.images[rows])[:, self.columns])
