"""Thumbnails for the report, where the images are at hand: the worst mistakes, and where classifiers look."""

import base64
import io
from typing import Any

import numpy as np
from PIL import ImageOps

from attrbank.data.dataset import Dataset
from attrbank.evaluation.decisions import decide
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.head import Head

THUMBNAIL = (128, 160)
MISTAKES, MISTAKES_PER_ATTRIBUTE = 24, 2
LOCALISED = 60


def worst_mistakes(head: Head, rows: np.ndarray, dataset: Dataset) -> list[dict[str, Any]]:
    """The most confident wrong answers, no more than two an attribute."""
    scores = head.scores
    logits, labels = scores.logits[rows], scores.labels[rows]
    confidence = np.where((labels >= 0) & (decide(logits, 0.0, scores.exclusive) != labels), np.abs(logits), -1)
    worst = np.argsort(-confidence, axis=0)[:MISTAKES_PER_ATTRIBUTE]
    wrong = [(row, column) for (_, column), row in np.ndenumerate(worst) if confidence[row, column] >= 0]
    return [
        {
            "source": _thumbnail(dataset, scores.images[rows[row]]),
            "image": dataset.images[scores.images[rows[row]]],
            "attribute": head.meta.attributes[column],
            "missed": bool(labels[row, column]),
            "probability": float(sigmoid(logits[row, column])),
        }
        for row, column in sorted(wrong, key=lambda place: -confidence[place])[:MISTAKES]
    ]


def localised(examples: dict[str, Any], dataset: Dataset) -> list[dict[str, Any]]:
    return [
        {
            "source": _thumbnail(dataset, example["image"]),
            "attribute": name,
            "windows": [
                (*box, share / max(*example["shares"], 1e-9))
                for box, share in zip(example["boxes"], example["shares"], strict=True)
            ],
        }
        for name, example in list(examples.items())[:LOCALISED]
    ]


def _thumbnail(dataset: Dataset, index: int) -> str:
    file = io.BytesIO()
    ImageOps.contain(dataset.image(index), THUMBNAIL).save(file, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
