"""Both ends of distillation that need no torch: a teacher's scores from its bank, and the student's own head."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.reader import BankReader
from attrbank.core.labels import VAL
from attrbank.evaluation.operating import OperatingPoint, calibration_on_validation, logistic_line
from attrbank.heads.classifiers import FeatureKind
from attrbank.heads.embedding import blocks, pooled_of
from attrbank.heads.head import Head, HeadMeta
from attrbank.heads.queries import decoded_patches
from attrbank.heads.refit.fit import Choices, best_on_validation
from attrbank.heads.words import patch_codes
from attrbank.settings.schema import RefitSettings

NAME = "student"
SCORED_AT_ONCE = 512
LEAST_VALIDATION = 100  # images, labelled or not, on which a student is matched to its teacher


def banked_logits(bank: BankReader, teacher: Head, images: np.ndarray) -> np.ndarray:
    """Score sorted training images by a head. A logit is NaN where the bank lacks the features for it."""
    classifier, logits = teacher.classifier, np.full((len(images), len(teacher.meta.attributes)), np.nan, np.float32)
    if teacher.meta.taught_by or "window" in classifier.reads:
        return logits
    for part in blocks(len(images), SCORED_AT_ONCE):
        features = {kind: _features(bank, teacher, kind, images[part]) for kind in classifier.reads}
        logits[part] = classifier.logits(features, np)
    return logits


def _features(bank: BankReader, teacher: Head, kind: FeatureKind, images: np.ndarray) -> np.ndarray:
    if kind == "patches":
        return decoded_patches(*patch_codes(bank, images))
    if kind == "pooled":
        return pooled_of(bank, "This head").take(images).astype(np.float32)
    attributes = teacher.meta.attributes
    if bank.meta.shared_features:
        return bank.common_features().take(images).astype(np.float32)[:, None].repeat(len(attributes), axis=1)
    features = np.full((len(images), len(attributes), bank.meta.feature_dim), np.nan, np.float32)
    for column, attribute in enumerate(map(bank.index, attributes)):
        for label in (0, 1):
            plain = bank.row_images(attribute, label)[: bank.meta.rows[attribute][label].plain]
            rows = np.flatnonzero(np.isin(plain, images))
            if len(rows):
                codes = bank.side(attribute, label).take(rows)
                features[np.searchsorted(images, plain[rows]), column] = bank.quantiser(attribute).decode(codes)
    return features


def student_head(
    teacher: Head, point: OperatingPoint, held_out: np.ndarray, in_train: tuple[np.ndarray, np.ndarray]
) -> Head:
    """Give a student thresholds and a calibration of its own. Its features are logits on its teacher's scale.

    `held_out` are those of the teacher's held-out images, and `in_train` its own and the teacher's of training images.
    Labels decide where validation has enough. Elsewhere it is matched to the teacher, which `point` calibrates.
    """
    scores, is_val = teacher.scores.with_logits(held_out), teacher.scores.split == VAL
    own, taught = (held_out[is_val], teacher.scores.logits[is_val]) if is_val.sum() >= LEAST_VALIDATION else in_train
    slope, intercept, has_labels = calibration_on_validation(scores)
    thresholds, probabilities = np.zeros(len(slope), np.float32), point.probabilities(taught)
    for column, known in enumerate(~np.isnan(taught.T)):
        if not known.any():
            continue
        values = own[known, column].astype(np.float64)
        if not has_labels[column]:
            slope[column], intercept[column] = logistic_line(values, probabilities[known, column])
        if scores.exclusive[column] < 0:
            thresholds[column] = _as_often_yes(values, taught[known, column])
    meta = HeadMeta(
        name=NAME,
        feature="attribute",
        backbone=None,  # until its weights are written
        attributes=teacher.meta.attributes,
        groups=teacher.meta.groups,
        exclusive=teacher.meta.exclusive,
        unchecked=teacher.meta.unchecked,
        taught_by=teacher.meta.taught_by or teacher.meta.kind,
        calibration=list(zip(slope.tolist(), intercept.tolist(), strict=True)),
        remarks=scores.remarks(teacher.meta.attributes),
    )
    tensors = {"weight": np.ones((len(slope), 1), np.float32), "bias": np.zeros(len(slope), np.float32)}
    scores = replace(scores, stage1=(slope * held_out + intercept).astype(np.float32))
    return _at_point_of(teacher, Head(meta, tensors, scores).shifted(-thresholds))


def _as_often_yes(logits: np.ndarray, taught: np.ndarray) -> float:
    """Return the threshold above which as many of `logits` lie as the teacher's do above 0."""
    share = (taught > 0).mean()
    if share in (0, 1):  # which says only on which side of them it lies
        return min(logits.min() - 1, 0) if share else max(logits.max(), 0)
    return float(np.quantile(logits, 1 - share))


def _at_point_of(teacher: Head, student: Head) -> Head:
    """Choose the student's thresholds on validation by the rule that chose the teacher's, if one did."""
    settings = RefitSettings(operating_point=teacher.meta.details.get("chosen", {}).get("operating_point", "default"))
    if not student.scores.can_choose(settings.least_labels) or settings.operating_point == "default":
        return student
    student, choices = best_on_validation([(student, Choices(0.0))], settings)
    chosen = {name: value for name, value in choices.details["chosen"].items() if name != "weight_decay"}
    return replace(student, meta=with_fields(student.meta, details={"chosen": chosen}))
