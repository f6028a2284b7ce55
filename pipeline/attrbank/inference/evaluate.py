"""`evaluate`: a head or an export, on its own held-out images or on another data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from PIL import Image

from attrbank.commands.choose import as_head, choose_head
from attrbank.commands.request import Options, PathLike, Request
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLITS, unseen_identities
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage
from attrbank.data.load import load_dataset
from attrbank.evaluation.comparison import Contender, compare
from attrbank.evaluation.operating import fit_operating_point, parse_point
from attrbank.evaluation.scores import Scores
from attrbank.execution.progress import Progress
from attrbank.heads.head import Head
from attrbank.inference.bundle import Bundle
from attrbank.inference.model import BATCH_SIZE, Engine, batched
from attrbank.store.result import Result

MAX_RESAMPLES = 100_000


def evaluate(
    model: PathLike | None = None,
    *,
    against: PathLike | None = None,
    split: str | Sequence[str] | None = None,
    operating_point: str | None = None,
    calibrate: bool = False,
    resamples: int = 1000,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Score a head (by key, or by the usual options) or an export (by folder), with 95% bootstrap intervals.

    A named model with a `dataset` runs on that data set's images, attributes being matched by name.
    `against` is a second one, for a paired comparison. `split` may also be "all".
    """
    request = Request.parse(options)
    parse_point(operating_point or "default")
    if not 0 <= resamples <= MAX_RESAMPLES:
        raise AttrbankError(f"--resamples is {resamples}, expected 0 to {MAX_RESAMPLES:,}.")
    named = model or (options.get("from_key") if options.get("dataset") else None)
    results = [request.cache.by_key(str(named)) if named else choose_head(request)]
    results += [request.cache.by_key(str(against))] if against else []
    dataset = None
    if options.get("dataset") and (named or any(result.manifest.kind == "export" for result in results)):
        settings = request.settings()
        dataset = load_dataset(settings.data, request.root(settings))
    splits = [split] if isinstance(split, str) else list(split or ())
    run = _Evaluation(request, dataset, splits, operating_point, calibrate)
    needs_images = dataset is not None and any(
        result.manifest.inputs.get("data") != dataset.fingerprint or {"train", "all"} & set(splits)
        for result in results
    )
    contenders = [run.on_images(result) if needs_images else run.from_scores(result) for result in results]
    rows = run.image_splits() if needs_images else _picked(contenders[0].scores.splits(), splits)
    if not needs_images and len({result.manifest.inputs["data"] for result in results}) > 1:
        raise AttrbankError("These heads were scored on different data. Name one data set for both with --dataset.")
    return {
        "key": results[0].key,
        "against": results[-1].key if against else None,
        **compare(contenders, rows, resamples),
    }


@dataclass(frozen=True)
class _Evaluation:
    request: Request
    dataset: Dataset | None
    splits: list[str]
    operating_point: str | None
    calibrate: bool

    def from_scores(self, result: Result) -> Contender:
        if result.manifest.kind == "export":
            raise AttrbankError("An export holds no labelled images. Name a data set to evaluate it on with --dataset.")
        head = Head.read(as_head(result))
        point = fit_operating_point(
            head.scores, head.meta.attributes, self.operating_point or "default", self.calibrate
        )
        return Contender(head.meta.name, head.meta.attributes, head.scores, point)

    def on_images(self, result: Result) -> Contender:
        dataset = self.dataset
        assert dataset is not None and dataset.split is not None
        bundle = self._bundle(result)
        attributes, columns = bundle.meta.attributes, _matched_columns(bundle.meta.attributes, dataset)
        images = self._images()
        engine, outputs = Engine(bundle, self.request.settings().run), []
        with Progress("Predicting", len(images), "images") as bar:
            for batch in batched(images.tolist(), BATCH_SIZE):
                outputs.append(engine.logits([engine.pixels(_image(dataset, index)) for index in batch]))
                bar.update(len(batch))
        logits, stage1 = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
        # Attributes that the data set lacks count as unknown, so that exclusive groups still decide as in predict.
        labels = np.where(columns >= 0, dataset.labels[images][:, columns], -1).astype(np.int8)
        identities = None if dataset.identities is None else dataset.identities[images]
        scores = Scores(
            logits,
            stage1,
            labels,
            np.array(bundle.meta.rates),
            images,
            dataset.split[images],
            bundle.exclusive,
            identities,
        )
        missing = [name for name, column in zip(attributes, columns, strict=True) if column < 0]
        return Contender(bundle.meta.parts[0].name, attributes, scores, bundle.meta.operating_point, missing)

    def image_splits(self) -> dict[str, np.ndarray]:
        """The rows of each split among the images that are run."""
        images = self._images()
        return {name: np.searchsorted(images, indices) for name, indices in self._indices().items()}

    def _images(self) -> np.ndarray:
        return np.unique(np.concatenate(list(self._indices().values())))

    def _indices(self) -> dict[str, np.ndarray]:
        dataset = self.dataset
        assert dataset is not None and dataset.split is not None
        known = {name: dataset.indices(name) for name in SPLITS} | {"all": np.arange(len(dataset))}
        if dataset.identities is not None:
            known["test_unseen"] = np.flatnonzero(unseen_identities(dataset.identities, dataset.split))
        known = {name: indices for name, indices in known.items() if len(indices)}
        usual = "all" if dataset.split_is_drawn else next(name for name in ("test", "val", "all") if name in known)
        return _picked(known, self.splits or [usual])

    def _bundle(self, result: Result) -> Bundle:
        if result.manifest.kind != "export":
            return Bundle.of_heads([Head.read(as_head(result))], self.from_scores(result).point, self.request.cache)
        if self.operating_point or self.calibrate:
            raise AttrbankError(
                "An export's operating point and calibration are fixed. Evaluate its head, or export again."
            )
        return Bundle.of_export(result)


def _picked(available: dict[str, np.ndarray], wanted: list[str]) -> dict[str, np.ndarray]:
    if not available or any(name not in available for name in wanted):
        raise AttrbankError(
            f"There are no images to score in {', '.join(wanted) or 'val or test'}. The splits at hand are: "
            f"{', '.join(available) or 'none'}. Others need the model's key or folder together with --dataset."
        )
    return {name: available[name] for name in wanted or available}


def _matched_columns(attributes: list[str], dataset: Dataset) -> np.ndarray:
    """The data set's column for each attribute, by name or else in any letter case; -1 where it has none."""
    columns = {name.casefold(): index for index, name in enumerate(dataset.attributes)}
    columns |= {name: index for index, name in enumerate(dataset.attributes)}
    matched = np.array([columns.get(name, columns.get(name.casefold(), -1)) for name in attributes])
    if (matched < 0).all():
        raise AttrbankError(
            f"The model ({', '.join(attributes[:4])}, ...) and the data set ({', '.join(dataset.attributes[:4])}, ...) "
            "have no attribute of the same name."
        )
    log.info(f"{(matched >= 0).sum()} of the model's {len(attributes)} attributes are in the data set.")
    return matched


def _image(dataset: Dataset, index: int) -> Image.Image:
    try:
        return dataset.image(index)
    except UnreadableImage as error:
        raise AttrbankError(f"{dataset.path(index)}: {error}. `attrbank data check` lists all such images.") from error
