"""Reading a data set and making its features in the background, so that the first crops are ready at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.app.activity import Activity
from attrbank.app.crops import Crops, with_added_images
from attrbank.bank.features import CHUNK_IMAGES, Features
from attrbank.bank.plan import at_most
from attrbank.core.labels import TRAIN, label_counts
from attrbank.core.regions import embedding_columns
from attrbank.data.dataset import Dataset
from attrbank.data.described import with_described
from attrbank.data.load import read_dataset
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched, threaded_map, usable_cores
from attrbank.heads.coded import CodedFeatures
from attrbank.heads.logistic import Standardiser
from attrbank.heads.phrase_scores import RandomImages
from attrbank.heads.ridge import UNIT_IMAGES
from attrbank.network.download import dual_encoder
from attrbank.resolve.datasets import Current, cutting_of
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import images_of_last_result
from attrbank.settings.schema import Settings
from attrbank.workflow.datasets import remember_boxes
from attrbank.workflow.features import cached_features, features_for_stage1
from attrbank.workflow.methods.method import Job
from attrbank.workflow.tracking import finder

FIRST_CROPS = 64
LEAST_PASS, MOST_PASSES = 256, 64  # each pass loads the backbone again, and leaves a result in the cache


@dataclass(frozen=True)
class Ready:
    """The first `count` crops have their features."""

    crops: Crops
    count: int
    coded: CodedFeatures
    images: RandomImages
    has_splits: bool  # without them, it is a few crops to search while the data set is being read


@dataclass(frozen=True)
class Loader:
    request: Request
    settings: Settings  # with at least one phrase, as a folder with no labels needs
    publish: Callable[[Ready], None]

    def __call__(self, activity: Activity) -> None:
        request, settings = self.request, self.settings
        activity.step = "Listing the pictures"
        listed = read_dataset(
            settings.data, request.root(settings), cutting_of(request.answers, finder(request, settings))
        )[0]
        activity.step = "Loading the image encoder"
        few = listed.take_images(at_most(np.arange(len(listed)), FIRST_CROPS, [0]))
        few = replace(few, split=np.full(len(few), TRAIN, np.int8), identities=None)
        for ready in self._with_features(few, has_splits=False):
            self.publish(ready)
        activity.step = "Holding people out"
        dataset = self._with_splits()
        with Progress("Making features", len(dataset), "crops") as bar:
            for ready in self._with_features(dataset, has_splits=True):
                activity.check()
                self.publish(ready)
                bar.update(ready.count - bar.done)

    def _with_splits(self) -> Dataset:
        """Look-alikes are found by their colours alone, since teaching cannot wait for every crop's features."""
        request, settings = self.request, self.settings
        known = images_of_last_result(request.cache, settings.data.name)
        current = Current.read(request, settings, request.root(settings), known, find=finder(request, settings))
        # The page may have changed the phrases by now.
        replace(current, settings=with_fields(settings, data=with_fields(settings.data, phrases={}))).remember()
        remember_boxes(request.answers, current.whole)
        dataset = with_added_images(current.whole, current.record)
        described = {name.casefold() for name in settings.data.phrases}
        has_labels = label_counts(dataset.labels).sum(axis=1) > 0
        stated = zip(dataset.attributes, has_labels, strict=True)
        return dataset.take_attributes([name for name, has in stated if has or name.casefold() not in described])

    def _with_features(self, dataset: Dataset, has_splits: bool) -> Iterator[Ready]:
        """Yield what is ready after each pass. Stored features need none."""
        crops = Crops.of(dataset, self.request.answers, self.settings.refit.frame_discount)
        parts = cached_features(self.request, self.settings)
        stored = Features(parts, crops.digests) if parts else None
        coded, images, largest = None, None, max(LEAST_PASS, len(crops) // MOST_PASSES)
        while (start := coded.count if coded else 0) < len(crops):
            rows = np.arange(start, min(start + min(max(start, FIRST_CROPS), largest), len(crops)))
            if stored and (stored.part_of[rows] >= 0).all():
                features, places = stored, rows
            else:
                features, places = self._passed(crops.dataset.take_images(rows)), rows - start
            for pooled in threaded_map(features.pooled, batched(places, CHUNK_IMAGES), usable_cores()):
                coded = coded or self._coded_like(pooled.astype(np.float32), len(crops))
                coded.append(pooled.astype(np.float32))
            assert coded
            if images := _images(crops, coded, images, has_splits):
                yield Ready(crops, coded.count, coded, images, has_splits)

    def _passed(self, dataset: Dataset) -> Features:
        dataset = with_described(dataset, list(self.settings.data.phrases))
        return features_for_stage1(Job(self.request, self.settings, dataset), keeps_patches=True)

    def _coded_like(self, pooled: np.ndarray, capacity: int) -> CodedFeatures:
        width = dual_encoder(self.settings).model_config()["embed_dim"]
        columns = embedding_columns(self.settings.model.pooling, pooled.shape[1], width)
        return CodedFeatures(capacity, Standardiser.of(pooled), columns)


def _images(crops: Crops, coded: CodedFeatures, earlier: RandomImages | None, is_taught: bool) -> RandomImages | None:
    """Return the sample on which phrases are placed. It is drawn anew when it can double, and is a refit's at last."""
    rows = crops.sample
    if coded.count < len(crops):
        rows = np.flatnonzero(crops.split[: coded.count] == TRAIN)[:UNIT_IMAGES]
        if earlier and len(rows) < 2 * len(earlier.rows):
            return earlier
    if not len(rows):
        return None
    images = RandomImages(rows, coded.read(rows), coded.columns)
    images.prepare(with_whitenings=is_taught)  # here, so that no request waits for it
    return images
