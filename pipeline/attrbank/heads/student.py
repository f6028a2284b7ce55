"""A student's head: the thresholds and calibration of a small network that has learnt a teacher's logits."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.core.labels import VAL
from attrbank.evaluation.operating import OperatingPoint, Sample, fit_operating_point
from attrbank.heads.head import Head, HeadMeta
from attrbank.heads.refit.fit import Choices, best_on_validation
from attrbank.settings.schema import RefitSettings

NAME = "student"
LEAST_VALIDATION = 100  # images, labelled or not, on which a student is matched to its teacher


def student_head(
    teacher: Head, point: OperatingPoint, held_out: np.ndarray, in_train: tuple[np.ndarray, np.ndarray]
) -> Head:
    """Give a student thresholds and a calibration of its own. Its features are logits on its teacher's scale.

    `held_out` has its logits of the teacher's held-out images, and `in_train` its and the teacher's of training images.
    Labels decide where validation has enough. Elsewhere it is matched to the teacher, which `point` calibrates.
    """
    attributes, scores, is_val = (
        teacher.meta.attributes,
        teacher.scores.with_logits(held_out),
        teacher.scores.split == VAL,
    )
    logits, taught = (held_out[is_val], teacher.scores.logits[is_val]) if is_val.sum() >= LEAST_VALIDATION else in_train
    matched = fit_operating_point(scores, attributes, "default", True, sample=Sample(logits, (taught, point)))
    meta = HeadMeta(
        name=NAME,
        feature="attribute",
        backbone=None,  # until its weights are written
        attributes=attributes,
        groups=teacher.meta.groups,
        exclusive=teacher.meta.exclusive,
        unchecked=teacher.meta.unchecked,
        taught_by=teacher.meta.taught_by or teacher.meta.kind,
        calibration=list(zip(matched.slope, matched.intercept, strict=True)),
        remarks=scores.remarks(attributes),
    )
    tensors = {"weight": np.ones((len(attributes), 1), np.float32), "bias": np.zeros(len(attributes), np.float32)}
    scores = replace(scores, stage1=matched.calibrated_logits(held_out).astype(np.float32))
    return _at_point_of(teacher, Head(meta, tensors, scores).shifted(-np.array(matched.thresholds, np.float32)))


def _at_point_of(teacher: Head, student: Head) -> Head:
    """Choose the student's thresholds on validation by the rule that chose the teacher's, if one did."""
    settings = RefitSettings(operating_point=teacher.meta.operating_point)
    if not student.scores.can_choose(settings.least_labels) or settings.operating_point == "default":
        return student
    student, choices = best_on_validation([(student, Choices(0.0))], settings)
    chosen = {name: value for name, value in choices.details["chosen"].items() if name != "weight_decay"}
    return replace(student, meta=with_fields(student.meta, details={"chosen": chosen}))
