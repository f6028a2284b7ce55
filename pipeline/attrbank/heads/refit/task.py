"""The unit of parallel work: every head's classifier for one attribute, from one read of its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from attrbank.bank.format import Quantiser
from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import AUGMENT_STREAM, Draws, Sampler
from attrbank.core.labels import VAL
from attrbank.heads.logistic import Standardiser, side_weights
from attrbank.heads.refit import solver as augment
from attrbank.heads.refit.losses import Loss
from attrbank.heads.refit.solver import Objective, Rows, Term, descend
from attrbank.settings.schema import RefitSettings

SCORED_AT_ONCE = 256  # rows widened together, few enough to stay in the processor's cache
COVARIANCE_ROWS = 2048  # a side


@dataclass(frozen=True)
class Fitted:
    parameters: np.ndarray  # (heads, M + 1)
    logits: np.ndarray  # (heads, held-out images)
    curve: np.ndarray  # (points, heads)


def objective_of(settings: RefitSettings) -> tuple[str, str, float, str, float]:
    """Consecutive heads that agree in this share one evaluation of their loss."""
    strength = augment.DEFAULT_STRENGTHS.get(settings.augment, 0) if settings.strength is None else settings.strength
    return settings.loss, settings.reweight, settings.rho, settings.augment, strength


def usual_lr(feature_dim: int) -> float:
    """Adam moves every weight about as far, so narrow features need longer steps to give the same logits."""
    return max(1e-3, 0.5 / feature_dim)


def fit_attribute(
    bank: BankReader, attribute: int, heads: Sequence[RefitSettings], losses: Mapping[str, Loss], budget_bytes: int
) -> Fitted | None:
    """Train `heads`, which must agree in their draws. None if a side has no row to draw."""
    sampler = Sampler(bank, attribute, Draws.of(heads[0]), budget_bytes)
    if 0 in sampler.counts:
        return None
    with np.errstate(all="ignore"):  # a head that diverges is found afterwards, and must not stop the others
        parameters, curve = _Problem(bank, sampler).solve(heads, losses)
        return Fitted(parameters, held_out_logits(bank, attribute, parameters), curve)


class _Problem:
    """One attribute in the units that Adam works in: those of the features, standardised if they were imported."""

    def __init__(self, bank: BankReader, sampler: Sampler) -> None:
        self.bank, self.sampler, self.attribute = bank, sampler, sampler.attribute
        self.centroid = float(bank.centroids[self.attribute])
        self.units = Standardiser.identity(bank.meta.feature_dim)
        if bank.centre is not None and bank.spread is not None:
            self.units = Standardiser(bank.centre[self.attribute], bank.spread[self.attribute])
        self.quantiser = self._standardised(bank.quantiser(self.attribute))

    def solve(self, heads: Sequence[RefitSettings], losses: Mapping[str, Loss]) -> tuple[np.ndarray, np.ndarray]:
        parameters = np.zeros((len(heads), self.bank.meta.feature_dim + 1), np.float32)
        for row, head in zip(parameters, heads, strict=True):
            if head.init == "stage1":
                row[:] = self.stage1
            elif self.bank.centre is not None:
                # Centred features cannot stand in for the bias, which alone would move too slowly to get there.
                negative, positive = self._side_weights(head) * (1 - self.sampler.share, self.sampler.share)
                row[-1] = np.log(positive / negative)
        lr, decay = np.array([(head.lr or usual_lr(self.bank.meta.feature_dim), head.weight_decay) for head in heads]).T
        terms: list[Term] = []
        for (loss, reweight, _, kind, strength), run in groupby(heads, key=objective_of):
            members, start = list(run), terms[-1].heads.stop if terms else 0
            span = slice(start, start + len(members))
            weights = None if reweight == "none" else self._side_weights(members[0])
            terms.append(Term(span, losses[loss], self.centroid, weights, self._augment(kind, strength, lr[span])))
        draws = self.sampler.draws
        objective = Objective(self.quantiser, terms, draws.batch_size)
        curve = descend(objective, parameters, self.sampler.batches(), draws.steps, lr, decay)
        return self.units.to_original(parameters), curve

    @cached_property
    def stage1(self) -> np.ndarray:
        parameters = self.bank.stage1_parameters(self.attribute)
        assert parameters is not None, "check_refit refuses such a bank"
        return self.units.to_standard(parameters)

    @cached_property
    def covariance(self) -> np.ndarray:
        negatives, positives = self.sampler.counts
        sides = [start + _spread(count) for start, count in ((0, negatives), (negatives, positives))]
        return augment.within_side_covariance([self.quantiser.decode(self.sampler.gather(rows)) for rows in sides])

    def _side_weights(self, head: RefitSettings) -> np.ndarray:
        return side_weights(head.reweight, self.bank.rates, rho=head.rho)[self.attribute]

    def _augment(self, kind: str, strength: float, lr: np.ndarray) -> augment.Augment | None:
        if kind == "none":
            return None
        if kind == "translate":
            return augment.Translate(self.stage1, self.centroid, strength)
        rng = np.random.default_rng([self.sampler.draws.seed, AUGMENT_STREAM, self.attribute])
        if kind == "metasaug":
            return augment.MetaSAug(np.diag(self.covariance), strength, lr, self._validation_batches(rng))
        return augment.Isda(
            self.covariance if kind == "isda" else augment.random_covariance(self.covariance, rng), strength
        )

    def _validation_batches(self, rng: np.random.Generator) -> Iterator[Rows] | None:
        """Endless balanced batches of validation images; None if a side has none."""
        images = self.bank.held_out
        is_val = self.bank.split[images] == VAL
        labels = self.bank.labels[images[is_val], self.attribute]
        sides = [np.flatnonzero(labels == side) for side in (0, 1)]
        if not all(map(len, sides)):
            return None
        blocks, quantiser = self.bank.held_out_blocks(self.attribute)
        codes, half = np.concatenate(list(blocks))[is_val], self.sampler.draws.batch_size // 2
        rows = Rows(self._standardised(quantiser), 2 * half)
        drawn = iter(lambda: np.concatenate([rng.choice(side, half) for side in sides]).tolist(), None)
        return (rows.load((codes[batch], labels[batch].astype(np.float32))) for batch in drawn)

    def _standardised(self, stored: Quantiser) -> Quantiser:
        return Quantiser(stored.scale / self.units.std, self.units.apply(stored.offset), stored.dtype)


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count, min(count, COVARIANCE_ROWS), endpoint=False).astype(np.intp)


def held_out_logits(bank: BankReader, attribute: int, parameters: np.ndarray) -> np.ndarray:
    blocks, quantiser = bank.held_out_blocks(attribute)
    rows = Rows(quantiser, SCORED_AT_ONCE)
    logits = [np.empty((len(parameters), 0), np.float32)]
    for block in blocks:
        for start in range(0, len(block), SCORED_AT_ONCE):
            logits.append(rows.logits(parameters, block[start : start + SCORED_AT_ONCE].astype(np.float32)))
    return np.concatenate(logits, axis=1)
