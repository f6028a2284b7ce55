"""The images that `bank add` was given, as the answers file keeps them. Their table is not read again."""

from dataclasses import replace as replace_fields
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from attrbank.answers.datasets import DatasetRecord, from_file
from attrbank.answers.file import AnswersFile, Arrival, Row
from attrbank.core.labels import UNKNOWN
from attrbank.data.copies import first_places, numbered
from attrbank.data.dataset import Dataset
from attrbank.data.video_crops import INDEX, CutFile, cut_again
from attrbank.store.known_images import KnownImages


class _Addition(msgspec.Struct, frozen=True):
    folders: list[str]  # from the answers file, and absolute: either may have moved
    images: list[str]
    digests: list[bytes]
    split: list[int]
    labels: dict[str, list[int]]
    boxes: list[list[float | None]] | None
    people: list[str]
    videos: list[str]
    metadata: dict[str, list[str]]
    footage: dict[str, CutFile] = {}  # by their folder, how crops were cut into the cache, which may be deleted


def addition_row(record: DatasetRecord, added: Dataset) -> Arrival:
    """Return the row that records these images, which must have their splits."""
    assert added.split is not None
    addition = _Addition(
        folders=[from_file(record.file, added.root), added.root.resolve().as_posix()],
        images=added.images,
        digests=added.file_digests,
        split=added.split.tolist(),
        labels=dict(zip(added.attributes, added.labels.T.tolist(), strict=True)),
        boxes=None if added.boxes is None else added.boxes.tolist(),
        people=added.people,
        videos=added.videos,
        metadata={name: texts.tolist() for name, texts in added.metadata.items()},
        footage=_footage(record.file, added),
    )
    return Arrival(record.key, added.row_digests().tobytes(), msgspec.json.encode(addition).decode())


def new_places(record: DatasetRecord, offered: Dataset, known: KnownImages, labels: np.ndarray) -> list[Row]:
    """Return the row that says where images now lie that were added before. `known` and `labels` are their bank's."""
    added = np.frombuffer(b"".join(row.pictures for row in record.arrivals if row.addition), "<u8")
    places = first_places(known.digests, offered.row_digests())
    rows = np.flatnonzero(np.isin(offered.row_digests(), added) & (places >= 0))
    if not len(rows):
        return []
    again = replace_fields(offered.take_images(rows), labels=labels[places[rows]], split=known.split[places[rows]])
    row = addition_row(record, again)
    return [] if row in record.arrivals else [row]


def _footage(file: AnswersFile, added: Dataset) -> dict[str, CutFile]:
    folders = dict.fromkeys(name.rpartition("/")[0] for name in added.images if added.cuts)
    indexes = {folder: index for folder in folders if (index := CutFile.read(added.root / folder))}
    return {folder: replace(index, file=from_file(file, Path(index.file))) for folder, index in indexes.items()}


def added_images(file: AnswersFile, arrival: Arrival, attributes: list[str]) -> Dataset:
    """Return the images of such a row, with the labels that they came with for these attributes."""
    addition = msgspec.json.decode(arrival.addition or "", type=_Addition)
    folders, unknown = [file.folder / folder for folder in addition.folders], [UNKNOWN] * len(addition.images)
    present = (folder for folder in folders if any(Path(folder, name).exists() for name in addition.images))
    root = next(present, folders[0])
    for folder, index in addition.footage.items():
        if not all((root / folder / name).exists() for name in [INDEX, *(crop.name for crop in index.crops)]):
            cut_again(root / folder, replace(index, file=str((file.folder / index.file).resolve())))
    columns = [addition.labels.get(name, unknown) for name in attributes]
    return Dataset(
        root=root,
        images=addition.images,
        labels=np.array(columns, np.int8).reshape(len(attributes), len(unknown)).T,
        attributes=attributes,
        split=np.array(addition.split, np.int8),
        identities=numbered(addition.people) if addition.people else None,
        boxes=None if addition.boxes is None else np.array(addition.boxes, np.float32),
        metadata={name: np.array(texts, object) for name, texts in addition.metadata.items()},
        people=addition.people,
        videos=addition.videos,
        digests=addition.digests,
    )
