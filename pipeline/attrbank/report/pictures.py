"""Thumbnails for the report, where the images are at hand: the worst mistakes, and where classifiers look."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from attrbank.bank.reader import BankReader
from attrbank.core.labels import UNKNOWN
from attrbank.evaluation.metrics import decide, sigmoid
from attrbank.heads.embedding import Embedding, nearest_training_images
from attrbank.heads.head import Head
from attrbank.store.result import Result

THUMBNAIL = (128, 160)
MISTAKES, MISTAKES_PER_ATTRIBUTE = 24, 2
NEIGHBOURS = 3
LOCALISED = 60


@dataclass(frozen=True)
class Pictures:
    """A bank's images by their rows. One that is not at hand is None."""

    names: Sequence[str]
    open: Callable[[int], Image.Image | None]

    def source(self, row: int, size: tuple[int, int] = THUMBNAIL) -> str:
        """The image as a data URL, no larger than `size`; empty if it is not at hand."""
        image = self.open(row)
        if image is None:
            return ""
        image.thumbnail(size)
        file = io.BytesIO()
        image.save(file, "JPEG", quality=85)
        return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def worst_mistakes(head: Head, rows: np.ndarray, pictures: Pictures, bank: Result | None) -> list[dict[str, Any]]:
    """The most confident wrong answers, no more than two an attribute."""
    scores = head.scores
    logits, labels = scores.logits[rows], scores.labels[rows]
    confidence = np.where((labels >= 0) & (decide(logits, 0.0, scores.exclusive) != labels), np.abs(logits), -1)
    worst = np.argsort(-confidence, axis=0)[:MISTAKES_PER_ATTRIBUTE]
    wrong = [(row, column) for (_, column), row in np.ndenumerate(worst) if confidence[row, column] >= 0]
    wrong = sorted(wrong, key=lambda place: -confidence[place])[:MISTAKES]
    images = scores.images[rows[[row for row, _ in wrong]]]
    attributes = [head.meta.attributes[column] for _, column in wrong]
    neighbours = _neighbours(BankReader(bank), images, attributes, pictures) if bank and wrong else [[]] * len(wrong)
    return [
        {
            "source": pictures.source(image),
            "image": pictures.names[image],
            "attribute": attribute,
            "missed": bool(labels[place]),
            "probability": float(sigmoid(logits[place])),
            "neighbours": near,
        }
        for place, image, attribute, near in zip(wrong, images, attributes, neighbours, strict=True)
    ]


def _neighbours(
    bank: BankReader, images: np.ndarray, attributes: list[str], pictures: Pictures
) -> list[list[dict[str, Any]]]:
    if bank.shared("pooled") is None:
        return [[]] * len(images)
    nearest = nearest_training_images(bank, Embedding.of(bank, "The report"), images, NEIGHBOURS)

    def described(row: int, attribute: str) -> dict[str, Any]:
        label = int(bank.labels[row, bank.index(attribute)]) if attribute in bank.meta.attributes else UNKNOWN
        return {"source": pictures.source(row), "image": pictures.names[row], "label": label}

    return [[described(row, attribute) for row in rows] for rows, attribute in zip(nearest, attributes, strict=True)]


def localised(examples: dict[str, Any], pictures: Pictures) -> list[dict[str, Any]]:
    return [
        {
            "source": pictures.source(example["image"]),
            "attribute": name,
            "windows": [
                (*box, share / max(*example["shares"], 1e-9))
                for box, share in zip(example["boxes"], example["shares"], strict=True)
            ],
        }
        for name, example in list(examples.items())[:LOCALISED]
    ]
