"""What lies behind a cached result: its model, the images that it has seen, and the slices that they fall in."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from PIL import Image

from attrbank.answers.additions import added_images
from attrbank.answers.file import Arrival
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.messages import AttrbankError, nearest
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage
from attrbank.evaluation.comparison import NO_VALUE, Contender, Slices, sliced
from attrbank.evaluation.operating import OperatingPoint
from attrbank.evaluation.scores import Scores
from attrbank.heads.head import Head
from attrbank.inference.bundle import Bundle
from attrbank.inference.scoring import OwnImages
from attrbank.report.pictures import Pictures
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import bank_behind, by_digest
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result

GENDER = re.compile(r"(personal|gender::|sex::)?(fe)?male|gender|sex", re.IGNORECASE)
HEIGHT_BANDS = 4
PAGE_RESAMPLES = 200
OF_THE_DATA = ("source", "height")

Columns = dict[str, Callable[[], np.ndarray]]  # each is made only if it is asked for


def bundle_of(request: Request, first: Result, heads: list[Head], point: OperatingPoint) -> Bundle:
    """Join heads with their network: the `first` one's own if it is a student, or else the cached stage-1 model."""
    model = (
        first if heads[0].meta.taught_by else by_digest(request.cache, "model", heads[0].meta.backbone, first.manifest)
    )
    return Bundle.of_heads(heads, point, model)


def known_images(request: Request, head: Result, model: Result) -> KnownImages | None:
    """Return the digests and splits of the images that a head has seen, or None if they are not known."""
    if own := KnownImages.read(head):  # a student's
        return own
    bank = bank_behind(request, head.manifest) if head.manifest.base else None  # a snapshot may have more images
    if head.manifest.base and bank is None and Head.read(head).scores.digests is not None:
        raise AttrbankError("Images were added to this head's bank, and only it knows them. Name it with --bank.")
    known = (bank and KnownImages.read(bank)) or KnownImages.read(model) or DataMatcher(request).images_of(head)
    return known and known.anonymous()


def load_pictures(data: DataMatcher, result: Result) -> Pictures | None:
    """Return the pictures of a bank, or of a head whose bank is elsewhere. None if they are not available."""
    places = locate_rows(data, result)
    if not any(places):
        return None

    def open_image(row: int) -> Image.Image | None:
        place = places[row] if row < len(places) else None
        return place[0].image(place[1]) if place else None

    is_bank = result.manifest.kind == "bank"
    names = distinct_names(BankReader(result)) if is_bank else data.dataset_for(result.manifest).images
    return Pictures(names, open_image)


def own_images(data: DataMatcher, result: Result, scores: Scores, purpose: str) -> OwnImages:
    """Return the images of a bank or a head, and refuse any that is not available."""
    missing = AttrbankError(
        f"{purpose} the head's own images, which are missing or have changed. Name their folder with --data."
    )
    pictures = load_pictures(data, result)
    if pictures is None:
        raise missing

    def open_image(row: int) -> Image.Image:
        try:
            image = pictures.open(row)
        except UnreadableImage as error:
            raise AttrbankError(f"An image cannot be read: {error}. `attrbank data check` lists such.") from error
        if image is None:
            raise missing
        return image

    return OwnImages(open_image, np.setdiff1d(np.arange(len(pictures.names)), scores.images), scores)


def locate_rows(data: DataMatcher, result: Result) -> list[tuple[Dataset, int] | None]:
    """Return, for each image of a result, the data set and row that have the very same image today."""
    known, file = KnownImages.read(result), data.request.answers
    if known is None:
        dataset = data.available(result)
        return [(dataset, row) for row in range(len(dataset))] if dataset else []
    # By digest, so that they are found though the labels have been edited or the rows reordered.
    datasets = [
        added_images(file, arrival, []) for arrival in file.rows(Arrival) if arrival.addition and result.manifest.base
    ]
    datasets = [dataset for dataset in datasets if dataset.has_any_image()]
    with suppress(AttrbankError):
        if data.is_here(result.manifest) and (own := data.current_for(result.manifest, known).whole).file_digests:
            datasets.append(own)
    places: dict[int | tuple[int, str], tuple[Dataset, int]] = {}
    for dataset in datasets:
        for row, digest in enumerate(dataset.row_digests().tolist()):
            places[digest] = places[digest, dataset.images[row]] = dataset, row
    named = zip(known.digests.tolist(), BankReader(result).read("images/name").tolist(), strict=True)
    return [places.get((digest, name)) or places.get(digest) for digest, name in named]


def _label_columns(
    attributes: list[str], labels: np.ndarray, groups: Mapping[str, list[str]], exclusive: list[str]
) -> Columns:
    def of_attribute(column: int) -> np.ndarray:
        return np.array(["0", "1", NO_VALUE], object)[labels[:, column]]

    def of_group(members: list[str]) -> np.ndarray:
        is_member = labels[:, [attributes.index(name) for name in members]] == 1
        texts = np.array([name.rpartition("::")[2] for name in members], object)[is_member.argmax(axis=1)]
        return np.where(is_member.any(axis=1), texts, NO_VALUE)

    columns: Columns = {group: partial(of_group, groups[group]) for group in exclusive}
    return columns | {name: partial(of_attribute, column) for column, name in enumerate(attributes)}


def dataset_columns(dataset: Dataset, rows: np.ndarray) -> Columns:
    """Return what these rows of a data set can be sliced by."""
    part = dataset.take_images(rows)
    columns: Columns = {"height": partial(_height_bands, part.image, len(part))}
    if part.sources:
        columns["source"] = partial(np.array, part.sources, object)
    columns |= _label_columns(part.attributes, part.labels, part.groups, part.exclusive)
    return columns | {name: texts.copy for name, texts in part.metadata.items()}


def head_columns(head: Head, result: Result, bank: Result | None, data: DataMatcher) -> Columns:
    """Return what a head's scored images can be sliced by. Its bank adds metadata and other attributes."""
    rows, meta = head.scores.images, head.meta

    def of_the_data(name: str) -> np.ndarray:
        dataset = data.available(result)
        if dataset is None or rows.max() >= len(dataset):
            raise AttrbankError(
                f"--by {name} needs the head's data set as it was, with its images. Name its folder with --data."
            )
        return values_by(name, dataset_columns(dataset, rows))

    columns: Columns = {name: partial(of_the_data, name) for name in OF_THE_DATA}
    if bank:
        reader = BankReader(bank)
        columns |= _label_columns(
            reader.meta.attributes, reader.labels[rows], reader.meta.groups, reader.meta.exclusive
        )
        if reader.metadata is not None:
            named = zip(reader.metadata_names(), reader.metadata[rows].T, strict=True)
            columns |= {name: texts.copy for name, texts in named}
    return columns | _label_columns(meta.attributes, head.scores.labels, meta.groups, meta.exclusive)


def values_by(name: str, columns: Columns) -> np.ndarray:
    """Return each image's value in the named column, in any letter case."""
    matches = [name] if name in columns else [known for known in columns if known.casefold() == name.casefold()]
    if len(matches) != 1:
        raise AttrbankError(
            f"--by {name} is no attribute, exclusive group or column of data.metadata, nor the source or height of "
            f"these images.{nearest(name, columns)}"
        )
    return columns[matches[0]]()


def usual_slices(head: Head, bank: Result | None, columns: Columns, point: OperatingPoint) -> list[Slices]:
    """Return the slices that are shown unasked: by gender, and by each metadata column of `bank`."""
    names = [name for name in columns if GENDER.fullmatch(name)][:1]
    names += BankReader(bank).metadata_names() if bank else []
    found = []
    for name in dict.fromkeys(names):
        with suppress(AttrbankError):  # too many values, as with a timestamp
            found.append(headline_slices(head, name, columns, point))
    return found


def headline_slices(head: Head, name: str, columns: Columns, point: OperatingPoint) -> Slices:
    """Score a head on each slice of its headline split."""
    split = head.scores.headline_split()
    if split is None:
        raise AttrbankError("This head has no validation or test images to slice.")
    contender = Contender(head.meta.name, head.meta.attributes, head.scores, point)
    return sliced([contender], {split: head.scores.splits()[split]}, name, values_by(name, columns), PAGE_RESAMPLES)


def _height_bands(image: Callable[[int], Image.Image], count: int) -> np.ndarray:
    """Label each image with one of a few bands of height, which hold about equally many."""
    heights = np.array([image(row).height for row in range(count)])
    bands = np.searchsorted(np.quantile(heights, np.arange(1, HEIGHT_BANDS) / HEIGHT_BANDS), heights)
    texts = np.empty(count, object)
    for band in np.unique(bands):
        texts[bands == band] = f"{heights[bands == band].min()} to {heights[bands == band].max()} px"
    return texts
