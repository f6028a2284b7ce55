"""Whether a result was made from the data set that a request names. A data set is its content, not its name."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from attrbank.core.messages import AttrbankError
from attrbank.resolve.request import Request
from attrbank.settings.schema import LABEL_FILE_SETTINGS, Settings
from attrbank.store.keys import settings_of
from attrbank.store.result import Manifest, Result

if TYPE_CHECKING:  # `status` loads this module, and must not load NumPy
    from attrbank.data.dataset import Dataset
    from attrbank.resolve.datasets import Current
    from attrbank.store.known_images import KnownImages


class Match(StrEnum):
    """How a result was found to be of the data set, from the closest match to the loosest."""

    CONTENT = "content"
    LABELS = "labels"  # the images are not here, or the bank was not made from their pixels
    ANSWERS = "answers"  # its labels have been edited, and `relabel` has recorded each edit
    PICTURES = "pictures"  # it has most of the bank's pictures, and may differ in all else
    NAME = "name"  # the data is not on this machine


class DataMatcher:
    """Reads each data set once, however many results it is compared with."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._loaded: dict[str, Current] = {}

    @property
    def names_files(self) -> bool:
        return any(self.request.stated.get(name) for name in LABEL_FILE_SETTINGS)

    @property
    def names_data(self) -> bool:
        return self.names_files or "data.name" in self.request.stated

    def has_its_name(self, manifest: Manifest) -> bool:
        """Whether the result has the data set's name and format, so that its way of reading the files may stand."""
        own, made = self.request.preset | self.request.stated, settings_of(manifest)
        if "data.name" not in own:
            return True
        return (own["data.name"], own.get("data.format", "auto")) == (made["data.name"], made["data.format"])

    def current_for(self, manifest: Manifest, known: "KnownImages | None" = None) -> "Current":
        """Return the data set that the request names, or else the one that the result was made from, as it is now."""
        from attrbank.resolve.datasets import Current

        settings, root = self._place(manifest)
        place = repr((settings.data, settings.stage1.method, root))
        if place not in self._loaded:
            self._loaded[place] = Current.read(self.request, settings, root, known, may_follow_known=True)
        return self._loaded[place]

    def dataset_for(self, manifest: Manifest) -> "Dataset":
        """Return the part of that data set on which the stages run."""
        return self.current_for(manifest).core

    def available(self, result: Result) -> "Dataset | None":
        """Return the result's own data set, if it can be found and is what it was."""
        with suppress(AttrbankError):
            if self.is_here(result.manifest) and self.is_unchanged(result):
                return self.dataset_for(result.manifest)
        return None

    def images_of(self, result: Result) -> "KnownImages | None":
        """Return a result's images by digest. Those that it did not store are computed, if its data is available."""
        from attrbank.data.dataset import digest_images
        from attrbank.store.known_images import KnownImages

        if known := KnownImages.read(result):
            return known
        dataset = self.available(result) if result.manifest.upstream else None
        return digest_images(dataset) if dataset else None

    def root_of(self, manifest: Manifest) -> Path:
        return self._place(manifest)[1]

    def is_here(self, manifest: Manifest) -> bool:
        return self.root_of(manifest).is_dir()

    def is_unchanged(self, result: Result) -> bool:
        from attrbank.store.known_images import KnownImages

        return (
            self.current_for(result.manifest, KnownImages.read(result)).core.fingerprint == result.manifest.inputs.data
        )

    def match(self, result: Result) -> Match | None:
        """Return None if the result is of other data. Raise where a file that is named cannot be read."""
        from attrbank.data.paths import MissingData
        from attrbank.store.known_images import KnownImages

        manifest = result.manifest
        by_name = Match.NAME if self.has_its_name(manifest) else None
        if not (self.names_files or self.is_here(manifest)):
            return by_name
        try:
            dataset = self.current_for(manifest, KnownImages.read(result)).core
        except MissingData:
            if self.names_files:
                raise
            return by_name
        if manifest.kind != "bank":
            return Match.CONTENT if dataset.fingerprint == manifest.inputs.data else None
        is_comparable = dataset.has_any_image() and manifest.upstream is not None  # an import has no model
        if is_comparable and dataset.fingerprint == manifest.inputs.data:
            return Match.CONTENT
        return self._by_labels(result, dataset, is_comparable) or self._by_pictures(result)

    def _by_labels(self, result: Result, dataset: "Dataset", is_known_to_differ: bool) -> Match | None:
        from attrbank.answers.file import Answer
        from attrbank.bank.answered import labels_of
        from attrbank.bank.matching import edited_labels
        from attrbank.bank.reader import BankReader

        bank, file = BankReader(result), self.request.answers
        is_edited = edited_labels(bank, dataset, by_digest=dataset.has_any_image())
        if is_edited is None:
            return None
        if not is_edited.any():  # a table from `bank labels` differs from its snapshot only in having the added images
            return None if is_known_to_differ and len(dataset) <= bank.first_added else Match.LABELS
        latest = labels_of(bank, file, self.images_of(result)).latest(file.rows(Answer))
        return Match.ANSWERS if latest.exists[is_edited].all() else None

    def _by_pictures(self, result: Result) -> Match | None:
        """Where the images are absent, all their names must be the bank's."""
        import numpy as np

        from attrbank.bank.reader import BankReader
        from attrbank.store.known_images import KnownImages

        dataset, known = self.current_for(result.manifest).whole, KnownImages.read(result)
        if known and dataset.has_any_image():
            named, banked = np.unique(dataset.row_digests()), np.unique(known.digests)
            is_alike = 2 * len(np.intersect1d(named, banked, assume_unique=True)) > min(len(named), len(banked))
        else:
            names = BankReader(result).names
            is_alike = self.has_its_name(result.manifest) and names is not None and set(dataset.images) <= set(names)
        return Match.PICTURES if is_alike else None

    def _place(self, manifest: Manifest) -> tuple[Settings, Path]:
        request = self.request
        if self.has_its_name(manifest) or (manifest.settings["data.phrases"] and request.file_folder):
            settings = request.settings_over(manifest)
            return settings, request.root(settings, manifest.locations.get("data"))
        return request.settings(), request.root(request.settings())
