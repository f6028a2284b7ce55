"""A refit's decay and operating point, chosen on validation.

A stage 1 that has memorised its images leaves nearly separable rows, and balanced draws of those correct too little.
"""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.centroids import loss_centroids
from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import VAL
from attrbank.core.log import log
from attrbank.evaluation.operating import best_candidate, candidate_thresholds, on_validation
from attrbank.heads.head import Head
from attrbank.settings.conflicts import chooses_on_validation
from attrbank.settings.schema import RefitSettings

MEMORISED_LOSS_SHARE = 0.5  # of validation's


def with_each_decay(settings: RefitSettings) -> list[RefitSettings]:
    """The heads to train for one refit."""
    return [with_fields(settings, weight_decay=decay) for decay in dict.fromkeys(settings.decay_choices)] or [settings]


def chosen_on_validation(by_decay: dict[float, Head | None], settings: RefitSettings) -> Head | None:
    """The best pair of a head and thresholds, with those moved into its bias. None if every head diverged."""
    heads = {decay: head for decay, head in by_decay.items() if head}
    if not (heads and chooses_on_validation(settings)):
        return next(iter(heads.values()), None)
    asked = settings.operating_point
    pairs, figures = list[tuple[float, np.ndarray]](), []
    for decay, head in heads.items():
        candidates = candidate_thresholds(head.scores, head.meta.attributes, asked)
        pairs += [(decay, thresholds.astype(np.float32)) for thresholds in candidates]
        figures.append(on_validation(head.scores, candidates))
    try:
        best = best_candidate(np.concatenate(figures), asked)
    except AttrbankError as error:  # one poor point must not end a sweep
        log.warning(f"{error} This refit takes that one.")
        asked = "best-F1"
        best = best_candidate(np.concatenate(figures), asked)
    decay, thresholds = pairs[best]
    head = heads[decay]
    meta = with_fields(head.meta, details={"chosen": {"weight_decay": decay, "operating_point": asked}})
    scores = head.scores.with_logits(head.scores.logits - thresholds)
    return replace(head, meta=meta, bias=head.bias - thresholds, scores=scores)


def warn_if_memorised(bank: BankReader, settings: RefitSettings) -> None:
    rows = bank.read("images/split") == VAL
    if chooses_on_validation(settings) or not rows.any():
        return
    train = bank.read("stage1/centroid").mean()
    val = loss_centroids(bank.read("stage1/logits")[rows], bank.read("images/labels")[rows])[0].mean()
    if train < MEMORISED_LOSS_SHARE * val:
        log.warning(
            f"Stage 1's loss is {train:.3f} on train and {val:.3f} on validation: it has memorised its "
            "images, so this refit corrects too little. Let validation choose: "
            "--set refit.operating_point=mA-within-F1=3 --set refit.decay_choices=0,0.01,0.1,1"
        )
