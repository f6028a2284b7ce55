"""Scoring a model on labelled images: those of a data set that it was not trained on, or its own under int8."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from attrbank.core.labels import (
    LEAST_TO_SCORE,
    SPLITS,
    TEST,
    TRAIN,
    UNKNOWN,
    VAL,
    has_label,
    seen_identities,
    unseen_identities,
)
from attrbank.core.messages import AttrbankError, log
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage
from attrbank.evaluation.comparison import Contender
from attrbank.evaluation.metrics import Summary
from attrbank.evaluation.scores import Scores, score
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched, threaded_map
from attrbank.inference.predict import BATCH_SIZE, Runner
from attrbank.store.known_images import KnownImages

UNFILTERED = ("train", "all")  # the splits from which training images are not left out
TOLERATED_LOSS = 0.5  # points of mA or F1 under int8


def rows_to_score(dataset: Dataset, wanted: Sequence[str], known: Sequence[KnownImages]) -> dict[str, np.ndarray]:
    """Return the rows of each wanted split, or of the usual one. `known` has each model's training images."""
    assert dataset.split is not None
    digests = dataset.row_digests()
    is_trained, is_tuned = np.zeros((2, len(dataset)), bool)
    for images in known:
        is_trained |= images.holds(digests, TRAIN)
        is_tuned |= images.holds(digests, VAL)
    masks = {name: dataset.split == code for code, name in enumerate(SPLITS)} | {"all": np.ones(len(dataset), bool)}
    if dataset.split_is_drawn and is_trained.any():
        # Drawn splits change with every edit of the labels, so the model's own must stand.
        masks |= {"train": is_trained, "val": is_tuned, "test": ~(is_trained | is_tuned)}
    if dataset.identities is not None:
        as_used = np.where(masks["test"] & ~is_trained, TEST, TRAIN)
        masks["test_seen"] = seen_identities(dataset.identities, as_used)
        masks["test_unseen"] = unseen_identities(dataset.identities, as_used)
    if not wanted:
        held_out = [name for name in ("test", "val") if masks[name].any()]
        is_all_new = not is_trained.any() and (dataset.split_is_drawn or not held_out)
        wanted = ["all"] if is_all_new else held_out[:1] or ["test"]
    masks = {name: mask & has_label(dataset.labels) for name, mask in masks.items()}
    rows = {name: np.flatnonzero(mask if name in UNFILTERED else mask & ~is_trained) for name, mask in masks.items()}
    if is_trained.any():
        asked = [name for name in wanted if name in UNFILTERED]
        outcome = (
            f"are scored, as --split {asked[0]} asks" if asked else "are left out; --split train or all scores them"
        )
        log.info(f"The model was trained on {is_trained.sum():,} of these {len(dataset):,} images, which {outcome}.")
        if not asked and not any(len(rows.get(name, [0])) for name in wanted):
            raise AttrbankError("No image is left that the model was not trained on. --split all scores them anyway.")
    return picked_splits({name: indices for name, indices in rows.items() if len(indices)}, wanted)


def picked_splits(available: dict[str, np.ndarray], wanted: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the wanted splits, or all, and refuse one that has no images."""
    if not available or any(name not in available for name in wanted):
        raise AttrbankError(
            f"There are no images to score in {', '.join(wanted) or 'val or test'}. The available splits are: "
            f"{', '.join(available) or 'none'}. Others need the model's key or folder together with --dataset."
        )
    return {name: available[name] for name in wanted or available}


def run_on_images(runner: Runner, dataset: Dataset, images: np.ndarray, weights: np.ndarray | None = None) -> Contender:
    """Score a model on these rows of a data set, with attributes matched by name. They count as its test split.

    `weights` are those of the data set's labels.
    """
    bundle = runner.bundle
    attributes = bundle.meta.attributes
    columns = _matched_columns(attributes, dataset)
    log.info(f"{(columns >= 0).sum()} of the model's {len(attributes)} attributes are in the data set.")
    logits, stage1 = run_on_rows(runner, partial(_image, dataset), images, "Predicting")
    scores = Scores(
        logits=logits,
        stage1=stage1,
        # Attributes that the data set lacks count as unknown, so that exclusive groups still decide as in predict.
        labels=np.where(columns >= 0, dataset.labels[images][:, columns], UNKNOWN).astype(np.int8),
        rates=np.array(bundle.meta.rates),
        images=images,
        split=np.full(len(images), TEST, np.int8),
        exclusive=bundle.exclusive,
        identities=None if dataset.identities is None else dataset.identities[images],
        least=np.array([LEAST_TO_SCORE * part.is_from_words for part in bundle.meta.parts for _ in part.attributes]),
    )
    scores = scores if weights is None else scores.weighted(weights[images][:, columns])
    missing = [name for name, column in zip(attributes, columns, strict=True) if column < 0]
    return Contender(bundle.meta.parts[0].name, attributes, scores, bundle.meta.operating_point, missing)


def _matched_columns(attributes: list[str], dataset: Dataset) -> np.ndarray:
    """Return the data set's column for each attribute, by name or else in any letter case; -1 if it has none."""
    columns = {name.casefold(): index for index, name in enumerate(dataset.attributes)}
    columns |= {name: index for index, name in enumerate(dataset.attributes)}
    matched = np.array([columns.get(name, columns.get(name.casefold(), -1)) for name in attributes])
    if (matched < 0).all():
        raise AttrbankError(
            f"The model ({', '.join(attributes[:4])}, ...) and the data set ({', '.join(dataset.attributes[:4])}, ...) "
            "have no attribute of the same name."
        )
    return matched


def _image(dataset: Dataset, index: int) -> Image.Image:
    try:
        return dataset.image(index)
    except UnreadableImage as error:
        raise AttrbankError(f"{dataset.path(index)}: {error}. `attrbank data check` lists all such images.") from error


def run_on_rows(
    runner: Runner, open_image: Callable[[int], Image.Image], rows: np.ndarray, title: str
) -> list[np.ndarray]:
    """Return the heads' logits and their baseline's for the images in these rows."""
    pixels = (runner.bundle.pixels(open_image(row)) for row in rows.tolist())
    threads = runner.engine.lanes if runner.engine.lanes > 1 else 0
    outputs = []
    with Progress(title, len(rows), "images") as bar:
        for output in threaded_map(runner.logits, batched(pixels, BATCH_SIZE), threads):
            outputs.append(output)
            bar.update(len(output[0]))
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


@dataclass(frozen=True)
class OwnImages:
    """The images of the heads' bank, by row."""

    open: Callable[[int], Image.Image]
    train: np.ndarray
    scores: Scores

    def compare_int8(self, runner: Runner) -> dict[str, Summary] | None:
        """Return an int8 graph's validation metrics beside those of the stored logits. No test image is read."""
        exact, point = self.scores, runner.bundle.meta.operating_point
        if (rows := exact.splits().get("val")) is None:
            return None
        rounded = replace(exact, logits=exact.logits.copy())
        rounded.logits[rows] = run_on_rows(runner, self.open, exact.images[rows], "Measuring int8 on validation")[0]
        return {
            name: score(each, each.logits, point.decisions(each.logits, each.exclusive), {"val": rows}).summary["val"]
            for name, each in (("float32", exact), ("int8", rounded))
        }


@dataclass(frozen=True)
class Int8Report:
    calibration_images: int  # none where only weights are rounded
    int8_layers: int
    float_layers: list[str]  # the backbone's sensitive ones
    validation: dict[str, Summary] | None  # by precision

    def caution(self) -> str | None:
        """Return a warning if int8 lost too much on validation, or could not be measured."""
        if not self.validation:
            return "What int8 cost is not known: there are no validation images to measure it on."
        exact, rounded = self.validation["float32"], self.validation["int8"]
        lost = {name: (exact[name] or 0) - (rounded[name] or 0) for name in ("mA", "F1")}
        if losses := ", ".join(f"{points:.2f} {name}" for name, points in lost.items() if points > TOLERATED_LOSS):
            return f"On validation, int8 lost {losses}. For float32, export without --int8."
        return None
