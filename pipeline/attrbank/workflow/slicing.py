"""What `--by` names, as a text for each image: an attribute, a group, metadata, the source set or the height."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from PIL import Image

from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError, nearest
from attrbank.data.dataset import Dataset
from attrbank.evaluation.comparison import Contender
from attrbank.evaluation.operating import OperatingPoint
from attrbank.evaluation.slices import NO_VALUE, Slices, sliced
from attrbank.heads.head import Head
from attrbank.resolve.data_match import DataMatcher
from attrbank.store.result import Result

GENDER = re.compile(r"(personal|gender::|sex::)?(fe)?male|gender|sex", re.IGNORECASE)
HEIGHT_BANDS = 4
PAGE_RESAMPLES = 200
OF_THE_DATA = ("source", "height")

Columns = dict[str, Callable[[], np.ndarray]]  # each is made only if it is asked for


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
        dataset = data.available(result.manifest)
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
