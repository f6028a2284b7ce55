"""What GOAT did to one attribute's features, beside ISDA's Gaussian clouds: the paper's Figure 5, from a bank."""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST
from attrbank.evaluation.metrics import sigmoid

MAPPED_IMAGES, LEAST_ROWS, MOST_ROWS = 8, 30, 2000
ISDA_STRENGTH = 0.5  # a refit's default
RAY_STEPS = np.linspace(-2, 2, 21)


@dataclass(frozen=True)
class Diagnostics:
    attribute: str
    originals: np.ndarray  # (images, 2)
    clouds: dict[str, list[np.ndarray]]  # by method, each image's augmented points (points, 2)
    posterior_change: dict[str, np.ndarray]  # by direction, along RAY_STEPS × the typical translation
    distances: dict[str, np.ndarray]  # by kind of row, to the nearest training feature of another image


def diagnose(bank: BankReader) -> Diagnostics | None:
    """On the positives of the rarest attribute that has enough of them. None if the bank has no augmented rows."""
    sides = [positive for _, positive in bank.meta.rows]
    usable = [index for index, side in enumerate(sides) if side.augmented and side.plain >= LEAST_ROWS]
    if not usable:
        return None
    attribute, rng = min(usable, key=lambda index: sides[index].plain), np.random.default_rng(0)
    plain_count, quantiser = sides[attribute].plain, bank.quantiser(attribute)
    rows, images = quantiser.decode(bank.side(attribute, 1).read()), bank.row_images(attribute, 1)
    plain, plain_images = rows[:plain_count], images[:plain_count]
    augmented = at_most(plain_count + np.flatnonzero(np.isin(images[plain_count:], plain_images)), MOST_ROWS, [0])
    if not len(augmented):
        return None
    source = np.searchsorted(plain_images, images[augmented])
    centred = plain - plain.mean(axis=0)
    # Mixing the centred rows with Gaussian weights draws from their covariance without forming it.
    noise = rng.standard_normal((len(source), len(plain)), np.float32) @ centred * (ISDA_STRENGTH / len(plain)) ** 0.5
    name = "GOAT" if bank.result.manifest.settings["stage2.method"] == "goat" else "control"
    views = {name: rows[augmented], "ISDA": plain[source] + noise}

    shown = np.argsort(-np.bincount(source), kind="stable")[: min(MAPPED_IMAGES, len(set(source.tolist())))]
    axes = np.linalg.svd(centred[:MOST_ROWS], full_matrices=False)[2][[0, min(1, plain.shape[1] - 1)]].T
    distances = {method: _nearest(points, plain, source) for method, points in views.items()}
    is_test = (bank.split == TEST) & (bank.labels[:, attribute] == 1)
    if is_test.any():
        test = bank.held_out_codes(attribute).take(np.flatnonzero(is_test[bank.held_out])[:MOST_ROWS])
        distances["test"] = _nearest(quantiser.decode(test), plain, None)
    parameters = bank.stage1_parameters(attribute)
    assert parameters is not None, "only imported banks lack them, and those have no augmented rows"
    weight, bias = parameters[:-1], parameters[-1]
    return Diagnostics(
        attribute=bank.meta.attributes[attribute],
        originals=plain[shown] @ axes,
        clouds={method: [points[source == image] @ axes for image in shown] for method, points in views.items()},
        posterior_change=_posterior_change(views[name] - plain[source], plain @ weight + bias, weight, rng),
        distances=distances,
    )


def _nearest(points: np.ndarray, train: np.ndarray, own: np.ndarray | None) -> np.ndarray:
    squared = (points**2).sum(axis=1)[:, None] - 2 * points @ train.T + (train**2).sum(axis=1)
    if own is not None:
        squared[np.arange(len(points)), own] = np.inf
    return np.sqrt(squared.min(axis=1).clip(0))


def _posterior_change(
    moves: np.ndarray, logits: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    axes = np.linalg.svd(moves - moves.mean(axis=0), full_matrices=False)[2]
    directions = {f"direction {number}": axes[number - 1] for number in (1, 2, 3, 10) if number <= len(axes)}
    random = rng.standard_normal(len(weight))
    directions["random"] = random / np.linalg.norm(random)
    lengths = RAY_STEPS[:, None] * np.linalg.norm(moves, axis=1).mean()
    return {
        name: np.abs(sigmoid(logits + lengths * (direction @ weight)) - sigmoid(logits)).mean(axis=1)
        for name, direction in directions.items()
    }
