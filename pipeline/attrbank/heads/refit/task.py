"""The linear heads of a command. The unit of parallel work is one attribute, whose rows are read once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

import numpy as np
from threadpoolctl import threadpool_limits

from attrbank.bank.format import Quantiser
from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import AUGMENT_STREAM, Draws, HeldRows, RowBuffer, Sampler
from attrbank.core.labels import LEAST_LABELS, VAL
from attrbank.execution.workers import Workers
from attrbank.heads.classifiers import Linear
from attrbank.heads.embedding import blocks
from attrbank.heads.head import Diverged, Fit, TrainingBank
from attrbank.heads.logistic import Standardiser, class_weights
from attrbank.heads.refit import solver
from attrbank.heads.refit.losses import OF_BCE, AttributeLoss, Loss, parameters_of
from attrbank.heads.refit.solver import Objective, Rows, Term, curve_steps, descend
from attrbank.settings.schema import MAX_CENTROID, RefitSettings

SCORED_AT_ONCE = 256  # rows widened together, few enough to stay in the processor's cache
COVARIANCE_ROWS = 2048  # of each class
DEFAULT_STRENGTHS = {"isda": 0.5, "isda-random": 0.5, "metasaug": 0.5, "translate": 1.0}
DIVERGED_LOSS_RATIO = 10
SHIFTING_LOSSES = ("asl", "logit-adjusted")  # whose logits overstate rare attributes, even under natural sampling


@dataclass(frozen=True)
class _Trained:
    """One head's classifier of one attribute."""

    parameters: np.ndarray  # (M + 1,)
    logits: np.ndarray  # (held-out images,)
    curve: np.ndarray  # (points,)


@dataclass(frozen=True)
class LinearBatch:
    """Linear heads that are all trained, on one read of the bank, when the first of them is asked for."""

    bank: TrainingBank
    heads: Sequence[RefitSettings]
    losses: Mapping[str, Loss]
    workers: Workers
    memory_mb: int

    @cached_property
    def _trained(self) -> dict[int, dict[int, _Trained]]:
        reader = self.bank.reader
        columns = [reader.index(name) for name in self.bank.attributes]
        budget = self.memory_mb * 10**6 // min(self.workers.count, len(columns))
        train = partial(_train_attribute, reader, self.heads, self.losses, budget, RowBuffer())
        tasks = [partial(train, column) for column in columns]
        with threadpool_limits(1, "blas"):  # small products; attributes are what runs in parallel
            return dict(zip(columns, self.workers.run(tasks, "Refit", "attributes"), strict=True))

    def release(self, index: int) -> None:
        """Free the logits of a head that will not be asked for again."""
        for heads in vars(self).get("_trained", {}).values():
            heads.pop(index, None)

    def fit(self, index: int) -> Fit:
        """Return the head at `index`, or raise `Diverged`."""
        reader, baseline, settings = self.bank.reader, self.bank.baseline, self.heads[index]
        trained = {column: heads.get(index) for column, heads in self._trained.items()}
        parameters = np.zeros((len(trained), reader.meta.feature_dim + 1), np.float32)
        logits = baseline.logits.T.copy()
        for row, (column, each) in enumerate(trained.items()):
            if each:
                parameters[row], logits[row] = each.parameters, each.logits
            elif (kept := reader.stage1_parameters(column)) is not None:
                parameters[row] = kept
        curves = [each.curve for each in trained.values() if each]
        curve: list[float] = np.array(curves, np.float64).mean(axis=0).tolist() if curves else []
        blew_up = curve and not curve[-1] <= DIVERGED_LOSS_RATIO * max(curve[0], np.log(2))
        if blew_up or not (np.isfinite(parameters).all() and np.isfinite(logits).all()):
            raise Diverged
        is_natural = (settings.sampling, settings.reweight) == (
            "natural",
            "none",
        ) and settings.loss not in SHIFTING_LOSSES
        return Fit(
            classifier=Linear.of(reader.meta.feature, parameters),
            logits=logits.T,
            calibration=[(1.0, 0.0)] * len(trained) if is_natural and not baseline.can_choose(LEAST_LABELS) else [],
            kept_stage1=[reader.meta.attributes[column] for column, each in trained.items() if not each],
            curve=list(zip(curve_steps(settings.steps), curve, strict=False)),
        )


def objective_of(settings: RefitSettings) -> tuple[str, str, str, float, str, float]:
    """Return what consecutive heads must agree in to share one evaluation of their loss."""
    strength = DEFAULT_STRENGTHS.get(settings.augment, 0) if settings.strength is None else settings.strength
    return settings.loss, repr(parameters_of(settings)), settings.reweight, settings.rho, settings.augment, strength


def attribute_loss(bank: BankReader, attribute: int, loss: Loss, settings: RefitSettings) -> AttributeLoss:
    """Tell a loss about one attribute of a bank."""
    centroid = min(float(bank.centroids[attribute]), MAX_CENTROID)
    return AttributeLoss.of(loss, settings, bank.meta.attributes[attribute], float(bank.rates[attribute]), centroid)


def usual_lr(feature_dim: int) -> float:
    """Return the default rate. Adam moves every weight about as far, so narrow features need longer steps."""
    return max(1e-3, 0.5 / feature_dim)


def _train_attribute(
    bank: BankReader,
    heads: Sequence[RefitSettings],
    losses: Mapping[str, Loss],
    budget_bytes: int,
    buffer: RowBuffer,
    attribute: int,
) -> dict[int, _Trained]:
    """Train `heads` and return them by index, but for those that have no positive or no negative to draw."""
    sharing: dict[Draws, list[int]] = {}
    for index, head in enumerate(heads):
        sharing.setdefault(Draws.of(head), []).append(index)

    def samplers(held: HeldRows | None) -> Iterator[Sampler]:
        each = (Sampler(bank, attribute, draws, budget_bytes, held) for draws in sharing)
        return (sampler for sampler in each if 0 not in sampler.counts)

    indices: list[int] = []
    parameters: list[np.ndarray] = []
    curves: list[np.ndarray] = []
    with np.errstate(all="ignore"):  # a head that diverges is found afterwards, and must not stop the others
        for sampler in samplers(HeldRows.of(samplers(None), buffer)):
            indices += sharing[sampler.draws]
            solved, curve = _Problem(bank, sampler).solve([heads[each] for each in sharing[sampler.draws]], losses)
            parameters += solved
            curves += list(curve.T)
        if not parameters:
            return {}
        logits = held_out_logits(bank, attribute, *parameters)
    return dict(zip(indices, map(_Trained, np.concatenate(parameters), logits, curves), strict=True))


class _Problem:
    """One attribute in the units that Adam works in: those of the features, standardised if they were imported."""

    def __init__(self, bank: BankReader, sampler: Sampler) -> None:
        self.bank, self.sampler, self.attribute = bank, sampler, sampler.attribute
        ones = np.ones(bank.meta.feature_dim, np.float32)
        self.units = Standardiser(0 * ones, ones)
        if bank.centre is not None and bank.spread is not None:
            self.units = Standardiser(bank.centre[self.attribute], bank.spread[self.attribute])
        self.quantiser = self._standardised(bank.quantiser(self.attribute))

    def solve(self, heads: Sequence[RefitSettings], losses: Mapping[str, Loss]) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the parameters of each run of heads with one objective, and the losses (points, heads)."""
        parameters = np.zeros((len(heads), self.bank.meta.feature_dim + 1), np.float32)
        lr, decay = np.array([(head.lr or usual_lr(self.bank.meta.feature_dim), head.weight_decay) for head in heads]).T
        terms: list[Term] = []
        for (name, _, reweight, _, kind, strength), run in groupby(heads, key=objective_of):
            members, start = list(run), terms[-1].heads.stop if terms else 0
            span = slice(start, start + len(members))
            weights = None if reweight == "none" else self._class_weights(members[0])
            loss = attribute_loss(self.bank, self.attribute, losses[name], members[0])
            parameters[span] = [self._start(head, loss) for head in members]
            terms.append(Term(span, loss, weights, self._augment(kind, strength, lr[span], loss.centroid)))
        draws = self.sampler.draws
        objective = Objective(self.quantiser, terms, draws.batch_size)
        curve = descend(objective, parameters, self.sampler.batches(), draws.steps, lr, decay)
        return [self.units.to_original(parameters[term.heads]) for term in terms], curve

    def _start(self, head: RefitSettings, loss: AttributeLoss) -> np.ndarray:
        if head.init == "stage1":
            return self.stage1
        start = np.zeros(self.bank.meta.feature_dim + 1, np.float32)
        if self.bank.centre is not None:
            # Centred features cannot stand in for the bias, which alone would move too slowly to get there.
            negative, positive = self._class_weights(head) * (1 - self.sampler.share, self.sampler.share)
            if head.loss in OF_BCE:
                start[-1] = np.log(positive / negative)
            else:
                start[-1] = loss.best_constant(negative, positive, self.sampler.share)
        return start

    @cached_property
    def stage1(self) -> np.ndarray:
        parameters = self.bank.stage1_parameters(self.attribute)
        assert parameters is not None, "check_refit refuses such a bank"
        return self.units.to_standard(parameters)

    @cached_property
    def covariance(self) -> np.ndarray:
        negatives, positives = self.sampler.counts
        classes = _spread(negatives), negatives + _spread(positives)
        return solver.within_class_covariance([self.quantiser.decode(self.sampler.gather(rows)) for rows in classes])

    def _class_weights(self, head: RefitSettings) -> np.ndarray:
        return class_weights(head.reweight, self.bank.rates, rho=head.rho)[self.attribute]

    def _augment(self, kind: str, strength: float, lr: np.ndarray, centroid: float) -> solver.Augment | None:
        if kind == "none":
            return None
        if kind == "translate":
            return solver.Translate(self.stage1, centroid, strength)
        rng = np.random.default_rng([self.sampler.draws.seed, AUGMENT_STREAM, self.attribute])
        if kind == "metasaug":
            return solver.MetaSAug(np.diag(self.covariance), strength, lr, self._validation_batches(rng))
        covariance = self.covariance if kind == "isda" else solver.random_covariance(self.covariance, rng)
        return solver.Isda(covariance, strength)

    def _validation_batches(self, rng: np.random.Generator) -> Iterator[Rows] | None:
        """Endless balanced batches of validation images; None if they lack positives or negatives."""
        images = self.bank.held_out
        is_val = self.bank.split[images] == VAL
        labels = self.bank.labels[images[is_val], self.attribute]
        classes = [np.flatnonzero(labels == label) for label in (0, 1)]
        if not all(map(len, classes)):
            return None
        chunks, quantiser = self.bank.held_out_blocks(self.attribute)
        codes, half = np.concatenate(list(chunks))[is_val], self.sampler.draws.batch_size // 2
        rows = Rows(self._standardised(quantiser), 2 * half)
        drawn = iter(lambda: np.concatenate([rng.choice(members, half) for members in classes]).tolist(), None)
        return (rows.load((codes[batch], labels[batch].astype(np.float32))) for batch in drawn)

    def _standardised(self, stored: Quantiser) -> Quantiser:
        return Quantiser(stored.scale / self.units.std, self.units.apply(stored.offset), stored.dtype)


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count, min(count, COVARIANCE_ROWS), endpoint=False).astype(np.intp)


def held_out_logits(bank: BankReader, attribute: int, *parameters: np.ndarray) -> np.ndarray:
    """Score one attribute's held-out images by each array of heads in turn; shape (all heads, images)."""
    chunks, quantiser = bank.held_out_blocks(attribute)
    rows = Rows(quantiser, SCORED_AT_ONCE)
    logits = [np.empty((sum(map(len, parameters)), 0), np.float32)]
    for codes in chunks:
        for part in blocks(len(codes), SCORED_AT_ONCE):
            widened = codes[part].astype(np.float32)
            logits.append(np.concatenate([rows.logits(each, widened) for each in parameters]))
        del codes  # before the next chunk is read
    return np.concatenate(logits, axis=1)
