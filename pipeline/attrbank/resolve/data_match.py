"""Whether a result was made from the data set that a request names. A data set is its content, not its name."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from attrbank.core.messages import AttrbankError
from attrbank.resolve.request import Request
from attrbank.settings.schema import LABEL_FILE_SETTINGS, Settings
from attrbank.store.keys import settings_of
from attrbank.store.result import IMAGE_DIGESTS, Manifest, Result

if TYPE_CHECKING:  # `status` loads this module, and must not load NumPy
    from attrbank.data.dataset import Dataset
    from attrbank.store.known_images import KnownImages


class Match(StrEnum):
    """How a result was found to be of the data set."""

    CONTENT = "content"
    LABELS = "labels"  # the images are not here, or the bank was not made from their pixels
    NAME = "name"  # the data is not on this machine


class DataMatcher:
    """Reads each data set once, however many results it is compared with."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._loaded: dict[str, Dataset] = {}

    @property
    def names_files(self) -> bool:
        return any(self.request.stated.get(name) for name in LABEL_FILE_SETTINGS)

    @property
    def names_data(self) -> bool:
        return self.names_files or "data.name" in self.request.stated

    def is_namesake(self, manifest: Manifest) -> bool:
        """Whether the result has the data set's name and format, so that its way of reading the files may stand."""
        own, made = self.request.preset | self.request.stated, settings_of(manifest)
        if "data.name" not in own:
            return True
        return (own["data.name"], own.get("data.format", "auto")) == (made["data.name"], made["data.format"])

    def dataset_for(self, manifest: Manifest, known: "KnownImages | None" = None) -> "Dataset":
        """The data set that the request names, or else the one that the result was made from, as it is now."""
        from attrbank.data.load import load_dataset

        settings, root = self._place(manifest)
        place = repr((settings.data, root))
        if place not in self._loaded:
            self._loaded[place] = load_dataset(settings.data, root, known)
        return self._loaded[place]

    def available(self, manifest: Manifest) -> "Dataset | None":
        """The result's own data set, if it can be found and is what it was."""
        with suppress(AttrbankError):
            if self.is_here(manifest) and self.is_unchanged(manifest):
                return self.dataset_for(manifest)
        return None

    def is_here(self, manifest: Manifest) -> bool:
        return self._place(manifest)[1].is_dir()

    def is_unchanged(self, manifest: Manifest) -> bool:
        return self.dataset_for(manifest).fingerprint == manifest.inputs.data

    def match(self, result: Result) -> Match | None:
        """None if the result is of other data. Raises where a file that is named cannot be read."""
        from attrbank.bank.matching import has_labels_of
        from attrbank.bank.reader import BankReader
        from attrbank.data.paths import MissingData
        from attrbank.store.known_images import KnownImages

        manifest = result.manifest
        by_name = Match.NAME if self.is_namesake(manifest) else None
        if not (self.names_files or self.is_here(manifest)):
            return by_name
        try:
            dataset = self.dataset_for(manifest, KnownImages.read(result))
        except MissingData:
            if self.names_files:
                raise
            return by_name
        has_images = dataset.has_any_image()
        if (has_images or manifest.kind != "bank") and manifest.stage != "bank import":
            if self.is_unchanged(manifest):  # of a corrected bank, this is the data that it started from
                return Match.CONTENT
            if manifest.kind != "bank" or manifest.stage == "stage2":
                return None
            if dataset.is_bare and (known := KnownImages.read(result)):  # as after `bank add` of the folder's new crops
                return Match.CONTENT if set(known.digests) == set(dataset.row_digests()) else None
        if not has_labels_of(BankReader(result), dataset, by_digest=has_images):
            return None
        return Match.CONTENT if has_images and IMAGE_DIGESTS in manifest.files else Match.LABELS

    def has_images_of(self, bank: Result) -> bool:
        """Whether the data set's images are the bank's, whatever their labels. Absent ones go by their names."""
        from attrbank.bank.reader import BankReader
        from attrbank.store.known_images import KnownImages

        dataset, known = self.dataset_for(bank.manifest), KnownImages.read(bank)
        if known and dataset.has_any_image():
            named, banked = set(dataset.row_digests().tolist()), set(known.digests.tolist())
            return named <= banked or (dataset.is_bare and banked <= named)  # a folder of crops may have grown
        names = BankReader(bank).names
        return names is not None and set(dataset.images) <= set(names.tolist())

    def _place(self, manifest: Manifest) -> tuple[Settings, Path]:
        if not self.is_namesake(manifest):
            return self.request.settings(), self.request.root(self.request.settings())
        settings = self.request.settings_over(manifest)
        return settings, self.request.root(settings, manifest.locations.get("data"))
