"""A refit's decay and operating point, chosen on validation.

A stage 1 that has memorised its images leaves nearly separable rows, and balanced draws of those correct too little.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.centroids import loss_centroids
from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import VAL, can_choose_on
from attrbank.core.log import log
from attrbank.evaluation.operating import (
    SEARCHED,
    best_candidate,
    fit_operating_point,
    on_validation,
    parse_point,
    searched_thresholds,
)
from attrbank.heads.head import Head
from attrbank.settings.conflicts import chooses_on_validation, tunes_on_validation
from attrbank.settings.schema import RefitSettings

MEMORISED_LOSS_SHARE = 0.5  # of validation's


def with_each_decay(settings: RefitSettings) -> list[RefitSettings]:
    """The heads to train for one refit."""
    return [with_fields(settings, weight_decay=decay) for decay in dict.fromkeys(settings.decay_choices)] or [settings]


@dataclass(frozen=True)
class Chosen:
    head: Head  # as it was fitted
    decay: float
    thresholds: np.ndarray | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def applied_to(self, head: Head) -> Head:
        """With the thresholds moved into its bias."""
        if self.thresholds is None:
            return head
        meta = with_fields(head.meta, details=head.meta.details | {"chosen": self.details})
        return replace(head.shifted(-self.thresholds), meta=meta)


def chosen_on_validation(by_decay: dict[float, Head | None], settings: RefitSettings) -> Chosen | None:
    """The best pair of a head and thresholds. None if every head diverged."""
    heads = {decay: head for decay, head in by_decay.items() if head}
    if not (
        tunes_on_validation(settings) and any(head.scores.can_choose(settings.least_labels) for head in heads.values())
    ):
        return next((Chosen(head, decay) for decay, head in heads.items()), None)
    asked = settings.operating_point
    pairs: list[tuple[float, np.ndarray]] = []
    missed: dict[float, dict[str, list[str]]] = {}
    figures = []
    for decay, head in heads.items():
        if parse_point(asked)[0] in SEARCHED:
            candidates = searched_thresholds(head.scores)
        else:
            point = fit_operating_point(head.scores, head.meta.attributes, asked, calibrate=False)
            candidates = np.array([point.thresholds])
            if point.too_few or point.unreachable:
                missed[decay] = {"too_few": point.too_few, "unreachable": point.unreachable}
        pairs += [(decay, thresholds.astype(np.float32)) for thresholds in candidates]
        figures.append(on_validation(head.scores, candidates))
    try:
        best = best_candidate(np.concatenate(figures), asked)
    except AttrbankError as error:  # one poor point must not end a sweep
        log.warning(f"{error} This refit takes that one.")
        asked = "best-F1"
        best = best_candidate(np.concatenate(figures), asked)
    decay, thresholds = pairs[best]
    details = {"weight_decay": decay, "operating_point": asked, **missed.get(decay, {})}
    return Chosen(heads[decay], decay, thresholds, details)


def warn_if_memorised(bank: BankReader, settings: RefitSettings) -> None:
    rows = bank.split == VAL
    if chooses_on_validation(settings) or not can_choose_on(bank.labels[rows]):
        return
    train = bank.centroids.mean()
    val = loss_centroids(bank.stage1_logits[rows], bank.labels[rows])[0].mean()
    if train < MEMORISED_LOSS_SHARE * val:
        log.warning(
            f"Stage 1's loss is {train:.3f} on train and {val:.3f} on validation: it has memorised its "
            "images, so this refit corrects too little. Let validation choose: "
            "--set refit.operating_point=mA-within-F1=3 --set refit.decay_choices=0,0.01,0.1,1"
        )
