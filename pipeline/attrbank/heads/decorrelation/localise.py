"""Where a classifier looks: each window's share of Σ|x · w|."""

from typing import Any

import numpy as np

from attrbank.bank.meta import WindowMeta
from attrbank.evaluation.scores import Scores


def window_shares(features: np.ndarray, weights: np.ndarray, windows: int) -> np.ndarray:
    """Shape (images, windows), for one attribute. A row sums to 1, or to 0 where nothing contributes."""
    mass = np.abs(features * weights).reshape(len(features), windows, features.shape[1] // windows).sum(axis=2)
    return mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-30)


def localisation(
    features: np.ndarray,
    weights: np.ndarray,
    scores: Scores,
    attributes: list[str],
    windows: WindowMeta,
    boxes: np.ndarray | None,
) -> dict[str, Any]:
    """Each attribute's mean shares over its held-out positives, and those of the one that it scores highest.

    `features` are the held-out images', as the classifiers see them; `boxes` are theirs if windows lie at parts.
    """
    shares, examples = {}, {}
    for index, name in enumerate(attributes):
        positives = np.flatnonzero(scores.labels[:, index] == 1)
        if len(positives) and weights[index].any():
            per_image = window_shares(features[positives], weights[index], len(windows.names))
            best = int(scores.logits[positives, index].argmax())
            shares[name] = per_image.mean(axis=0).tolist()
            examples[name] = {
                "image": int(scores.images[positives[best]]),
                "shares": per_image[best].tolist(),
                "boxes": windows.boxes if boxes is None else boxes[positives[best]].tolist(),
            }
    return {"windows": windows.names, "shares": shares, "examples": examples}
