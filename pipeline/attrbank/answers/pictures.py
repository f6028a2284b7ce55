"""What the answers file knows of pictures, whatever data set they are in: where they were cut, and their splits."""

from collections import defaultdict

import numpy as np

from attrbank.answers.file import AnswersFile, Row, Splits
from attrbank.core.cuts import Cut, same_crops
from attrbank.core.labels import EXCLUDED, UNUSED
from attrbank.data.copies import first_places
from attrbank.settings.schema import DataSettings
from attrbank.store.known_images import KnownImages


def identified(file: AnswersFile, images: KnownImages) -> np.ndarray:
    """Return the digest by which the file knows each image. A box that has moved a little keeps its earlier one."""
    if images.boxes is None or images.files is None:
        return images.digests
    by_photo, rows_of = defaultdict[int, list[Cut]](list), defaultdict[int, list[int]](list)
    pictures = images.digests.view(np.int64).copy()
    unmoved = set(pictures.tolist()) & {cut.picture for cut in file.rows(Cut)}  # pairing is slow, and these need none
    for cut in file.rows(Cut):
        if cut.picture not in unmoved:
            by_photo[cut.source].append(cut)
    for row, photo in enumerate(images.files.view(np.int64).tolist()):
        if photo in by_photo and int(pictures[row]) not in unmoved and not np.isnan(images.boxes[row]).any():
            rows_of[photo].append(row)
    for photo, rows in rows_of.items():
        for index, cut in same_crops(images.boxes[rows].tolist(), by_photo[photo]).items():
            pictures[rows[index]] = cut.picture
    return pictures.view(np.uint64)


def box_cuts(file: AnswersFile, images: KnownImages, rows: np.ndarray) -> list[Cut]:
    """Return the cuts of those of these rows that are boxes in photos."""
    if images.boxes is None or images.files is None:
        return []
    rows = rows[~np.isnan(images.boxes[rows]).any(axis=1)]
    pictures, photos = (each[rows].view(np.int64).tolist() for each in (identified(file, images), images.files))
    boxes = images.boxes[rows].tolist()
    return [Cut(picture, photo, 0, *box) for picture, photo, box in zip(pictures, photos, boxes, strict=True)]


def new_cuts(file: AnswersFile, cuts: list[Cut]) -> list[Cut]:
    """Return those of `cuts` that the file lacks."""
    recorded = {(cut.picture, cut.source, cut.frame) for cut in file.rows(Cut)}
    return [cut for cut in dict.fromkeys(cuts) if (cut.picture, cut.source, cut.frame) not in recorded]


def recorded_splits(file: AnswersFile, settings: DataSettings, pictures: np.ndarray) -> np.ndarray:
    """Return the split that was first drawn for each picture under this seed and these shares, or UNUSED."""
    rows = [row for row in file.rows(Splits) if row.draw == _draw(settings)]
    places = first_places(np.frombuffer(b"".join(row.pictures for row in rows), "<u8"), pictures)
    return np.append(np.frombuffer(b"".join(row.splits for row in rows), np.int8), np.int8(UNUSED))[places]


def new_splits(file: AnswersFile, settings: DataSettings, pictures: np.ndarray, split: np.ndarray) -> list[Row]:
    """Return the row that records these splits, for the pictures that have none yet."""
    is_new = (split >= 0) & (split != EXCLUDED) & (recorded_splits(file, settings, pictures) < 0)
    row = Splits(_draw(settings), pictures[is_new].astype("<u8").tobytes(), split[is_new].astype(np.int8).tobytes())
    return [row] if is_new.any() else []


def _draw(settings: DataSettings) -> str:
    return f"seed={settings.seed} val_share={settings.val_share} test_share={settings.test_share}"
