"""The unit of parallel work: every head's classifier for one attribute, from one read of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws, Sampler
from attrbank.refit.losses import Loss
from attrbank.refit.solver import Objective, Term, descend, linear
from attrbank.settings.schema import RefitSettings

SCORED_AT_ONCE = 256  # rows widened together, few enough to stay in the processor's cache


@dataclass(frozen=True)
class Fitted:
    parameters: np.ndarray  # (heads, M + 1)
    logits: np.ndarray  # (heads, held-out images)
    curve: np.ndarray  # (points, heads)


def objective_of(settings: RefitSettings) -> tuple[str, ...]:
    """Consecutive heads that agree in this share one evaluation of their loss."""
    return (settings.loss,)


def fit_attribute(
    bank: BankReader, attribute: int, heads: Sequence[RefitSettings], losses: Mapping[str, Loss], budget_bytes: int
) -> Fitted | None:
    """Train `heads`, which must agree in their draws. None if a side has no row to draw."""
    draws = Draws.of(heads[0])
    sampler = Sampler(bank, attribute, draws, budget_bytes)
    if 0 in sampler.counts:
        return None
    parameters = np.zeros((len(heads), bank.meta.feature_dim + 1), np.float32)
    if warm := [index for index, head in enumerate(heads) if head.init == "stage1"]:
        parameters[warm] = stage1_parameters(bank, attribute)
    centroid = float(bank.read("stage1/centroid")[attribute])
    terms = []
    for _, run in groupby(range(len(heads)), key=lambda index: objective_of(heads[index])):
        members = list(run)
        terms.append(Term(slice(members[0], members[-1] + 1), losses[heads[members[0]].loss], centroid))
    objective = Objective(bank.quantiser(attribute), terms, len(heads), draws.batch_size)
    lr, decay = np.array([(head.lr, head.weight_decay) for head in heads]).T
    with np.errstate(all="ignore"):  # a head that diverges is found afterwards, and must not stop the others
        curve = descend(objective, parameters, sampler.batches(), draws.steps, lr, decay)
        return Fitted(parameters, held_out_logits(bank, attribute, parameters), curve)


def stage1_parameters(bank: BankReader, attribute: int) -> np.ndarray:
    return np.append(bank.read("stage1/weight")[attribute], bank.read("stage1/bias")[attribute])


def held_out_logits(bank: BankReader, attribute: int, parameters: np.ndarray) -> np.ndarray:
    blocks, quantiser = bank.held_out_blocks(attribute)
    offset = np.append(quantiser.offset, np.float32(1))
    logits = [np.empty((len(parameters), 0), np.float32)]
    for block in blocks:
        for start in range(0, len(block), SCORED_AT_ONCE):
            codes = block[start : start + SCORED_AT_ONCE].astype(np.float32)
            logits.append(linear(parameters, codes, quantiser.scale, offset))
    return np.concatenate(logits, axis=1)
