"""A data set as it stands: its files, joined with what the answers file knows of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.answers.additions import added_images
from attrbank.answers.datasets import DatasetRecord
from attrbank.answers.file import Answer, AnswersFile
from attrbank.answers.labels import Labels
from attrbank.answers.pictures import identified, new_cuts, new_splits, recorded_splits
from attrbank.core.cuts import Cut
from attrbank.core.labels import EXCLUDED, UNUSED, exclusive_columns, has_label
from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_video_name
from attrbank.data.copies import first_places
from attrbank.data.dataset import Dataset, digest_images, row_digests
from attrbank.data.load import load_dataset, read_dataset, renumbered
from attrbank.data.look_alikes import RowReader
from attrbank.data.paths import check_storable
from attrbank.data.remembered import Remembered
from attrbank.data.sources.footage import DETECTOR_SETTINGS, footage_files
from attrbank.data.video_crops import Cutting, FindBoxes, video_digest
from attrbank.resolve.request import Request
from attrbank.settings.schema import PRECISIONS, Settings
from attrbank.settings.values import to_flat, within
from attrbank.store.files import file_digest
from attrbank.store.known_images import KnownImages

LEARNS_FROM_ANSWERS_ALONE = ("frozen", "queries")  # the methods whose features owe nothing to an attribute's labels


def record_of(request: Request, settings: Settings) -> DatasetRecord:
    """Return what the answers file has of the data set that a request names, or else of that of a result's settings."""
    path = request.dataset_path or (None if request.dataset or not settings.data.file else Path(settings.data.file))
    if path is None or not path.is_absolute():  # a preset's label file lies within its folder
        return DatasetRecord.at(request.answers, settings.data.name, lambda: np.empty(0, "<u8"))
    check_storable([path])

    def pictures() -> np.ndarray:
        if scenes := footage_files(settings.data):
            sources = set(map(video_digest, scenes))
            cut_before = [cut.picture for cut in request.answers.rows(Cut) if cut.source in sources]
            return np.array(cut_before, np.int64).view("<u8")
        with suppress(AttrbankError):  # the command reports that when it reads the data set
            described = with_fields(settings.data, phrases={"any": "so that bare pictures are read"})
            dataset = read_dataset(described, request.root(settings), Cutting())[0]
            return row_digests([digest or bytes(8) for digest in dataset.read_files()[0]], dataset.boxes)
        return np.empty(0, "<u8")

    return DatasetRecord.at(request.answers, path, pictures)


@dataclass(frozen=True)
class Current:
    """Stage 1 learns from the `core`. Unlabelled pictures that came later only join its bank, and so cost little."""

    record: DatasetRecord
    settings: Settings
    whole: Dataset  # all that its files list, with their labels

    @classmethod
    def read(
        cls,
        request: Request,
        settings: Settings,
        root: Path,
        known: KnownImages | None = None,
        features: Callable[[Dataset], RowReader] | None = None,
        may_follow_known: bool = False,
        find: FindBoxes | None = None,
    ) -> "Current":
        """Read it, and record nothing. `known` are the images of an earlier result, which are not decoded again.

        With `may_follow_known`, their splits stand in for any that the answers file lacks, as on another machine.
        Without `find`, no detector is run, and a video's tracks must be in the cache.
        """
        record, file = request.record or record_of(request, settings), request.answers
        drawn_earlier = known if may_follow_known and known and known.colours is not None else None
        remembered = Remembered(
            splits=partial(_splits, file, settings, drawn_earlier),
            cutting=cutting_of(file, find or partial(_cached_boxes, request, settings)),
            attributes=_answered_attributes(record, settings),
            known=known,
            features=features,
        )
        return cls(record, settings, load_dataset(settings.data, root, remembered))

    @cached_property
    def _arrivals(self) -> np.ndarray:
        """The arrival of each row that is not in the core, and -1 for the others."""
        whole = self.whole
        is_labelled = has_label(whole.labels)
        if is_labelled.all() or not whole.digests:
            return np.full(len(whole), -1)
        arrivals = self.record.arrival_of(whole.row_digests())
        # Whenever the data set has doubled, all that it then has becomes the core.
        last, size = 0, 0
        for arrival, count in enumerate(np.bincount(arrivals).cumsum().tolist()):
            if count >= 2 * size:
                last, size = arrival, count
        return np.where(is_labelled | (arrivals <= last), -1, arrivals)

    @cached_property
    def core(self) -> Dataset:
        is_core = self._arrivals < 0
        return self.whole if is_core.all() else renumbered(self.whole.take_images(np.flatnonzero(is_core)))

    def later(self) -> dict[int, Dataset]:
        """Return the pictures of its own files that came after the core, by their arrival."""
        arrivals = np.unique(self._arrivals[self._arrivals >= 0])
        return {each: self.whole.take_images(np.flatnonzero(self._arrivals == each)) for each in arrivals.tolist()}

    def has_unrecorded_strangers(self) -> bool:
        """Whether it has later pictures whose splits are drawn by their look, and not yet recorded."""
        is_new = self._arrivals == len(self.record.arrivals)
        return self.whole.colours is not None and bool(is_new.any())

    def remember(self) -> None:
        """Record its phrases, its drawn splits and its pictures, all of which must outlast the cache."""
        record, file, whole, data = self.record, self.record.file, self.whole, self.settings.data
        rows = [*record.new_phrases(data.phrases, data.exclusive), *new_cuts(file, whole.cuts)]
        if whole.drawn is not None and whole.digests:
            images = digest_images(whole)
            rows += new_splits(file, data, identified(file, images), whole.drawn) + record.new_arrival(images.digests)
        file.append(rows and record.new_location() + rows)
        if record.arrivals:
            file.append(record.new_location())

    def answered(self) -> Dataset:
        """Return all that its files list, with the labels that stand."""
        whole, file = self.whole, self.record.file
        if not (file.rows(Answer) and whole.has_any_image()):
            return whole
        stated = stated_labels(file, whole)
        latest = stated.latest(file.rows(Answer))
        say_how_many(stated.count(latest), file)
        return replace(whole, labels=stated.after(latest).standing)


def cutting_of(file: AnswersFile, find: FindBoxes) -> Cutting:
    """Return how footage is to be cut, so that its answers stand."""
    cuts = file.rows(Cut)
    return Cutting(cuts, {answer.picture for answer in file.rows(Answer)} if cuts else (), find)


def _cached_boxes(request: Request, settings: Settings, file: Path) -> np.ndarray:
    from attrbank.footage.detector_files import DetectorChoice
    from attrbank.footage.tracks import sightings_of, tracks_draft

    if is_video_name(file.name):
        choice, digest = DetectorChoice.of(settings.data), file_digest(file)
        for precision in PRECISIONS:  # any serves, since the cache may come from another machine
            if tracks := request.cache.finished(tracks_draft(digest, choice, precision)):
                return sightings_of(tracks)
    usual = to_flat(Settings())
    stated = {
        name: value for name, value in within(to_flat(settings), *DETECTOR_SETTINGS).items() if value != usual[name]
    }
    command = replace(
        request, dataset=request.dataset or settings.data.file, assigned=request.assigned | stated
    ).command("run")
    raise AttrbankError(f"The cache lacks the people in {file}. To find them, run `{command}`.")


def additions_of(record: DatasetRecord, attributes: list[str]) -> dict[int, Dataset]:
    """Return the images that `bank add` was given for a data set, by their arrival."""
    return {n: added_images(record.file, each, attributes) for n, each in enumerate(record.arrivals) if each.addition}


def stated_labels(file: AnswersFile, dataset: Dataset) -> Labels:
    """Return a data set's labels as its files state them."""
    exclusive = exclusive_columns(dataset.attributes, dataset.groups, dataset.exclusive)
    return Labels.of(identified(file, digest_images(dataset)), dataset.attributes, exclusive, dataset.labels)


def say_how_many(count: int, file: AnswersFile) -> None:
    """Log the number of answers in use."""
    if count and file.path:
        log.info(f"Using {count:,} answers from {file.path}.")


def _splits(file: AnswersFile, settings: Settings, known: KnownImages | None, images: KnownImages) -> np.ndarray:
    recorded = recorded_splits(file, settings.data, identified(file, images))
    if known is None:
        return recorded
    earlier = np.append(known.split, np.int8(UNUSED))[first_places(known.digests, images.digests)]
    return np.where((recorded < 0) & (earlier != EXCLUDED), earlier, recorded)


def _answered_attributes(record: DatasetRecord, settings: Settings) -> list[str]:
    """Under a recipe that reads no phrases, a described attribute is learnt from its answers, if it has any."""
    if settings.data.phrases or settings.stage1.method not in LEARNS_FROM_ANSWERS_ALONE:
        return []
    answered = {answer.attribute.casefold() for answer in record.file.rows(Answer)}
    return [name for name in record.phrases if name.casefold() in answered]
