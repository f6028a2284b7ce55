"""A folder of images for each class, as torchvision's ImageFolder reads and Roboflow and Frigate write."""

import os
import re
from collections import defaultdict
from pathlib import Path

from attrbank.core.labels import SPLITS
from attrbank.core.messages import listing, log
from attrbank.data.paths import images_under, relative
from attrbank.data.splits import split_in_name
from attrbank.data.tables.formats.registry import Record, sheet_of_records
from attrbank.data.tables.sheets import Sheet, plain_name

MOST_CLASSES = 64
ROLES = {"image": "image", "label": "class", "split": "split", "folder": "identity"}
_CONTAINER = re.compile(r"(jpeg|png)?images?|imgs?|crops?|frames?|photos?|pictures?|data(set)?")
_UNLABELLED = re.compile(r"un(labell?ed|sorted|classified|sure|known)")
_OF_A_SOURCE = re.compile(
    r"(cam(era)?|video|vid|clip|seq(uence)?|track|id|person|day|session|batch|part|fold|site|scene|run|set)(\d+|[a-z])"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|\d{6,}.*|query|gallery"
)


def read_class_folders(root: Path, find_splits: bool) -> Sheet | None:
    """Return a row for each image, or None if the folders may as well be cameras, days or people."""
    names = [name for path in images_under(root) if not (name := relative(path, root)).startswith("cache/")]
    folders = {name.rpartition("/")[0] for name in names}
    shared = len(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071
    paths = {
        folder: [step for step in folder.split("/")[shared:] if step and not _CONTAINER.fullmatch(plain_name(step))]
        for folder in folders
    }
    split_level = _split_level(list(paths.values()))
    records = {folder: _record(steps, split_level) for folder, steps in paths.items()}
    if not _are_classes([record for record in records.values() if "label" in record]):
        return None
    rows = [{"image": name} | records[name.rpartition("/")[0]] for name in names]
    has_splits = any("split" in row and "label" in row for row in rows)
    if strays := [row["image"] for row in rows if "label" not in row or (has_splits and "split" not in row)]:
        if 2 * len(strays) > len(rows) and not has_splits:
            return None
        log.warning(listing(f"Leaving out {len(strays):,} images that are in no folder of a class:", strays))
    rows = [row for row in rows if "label" in row and ("split" in row or not has_splits)]
    if not (find_splits and {"train"} < {row.get("split") for row in rows}):
        rows = [{name: cell for name, cell in row.items() if name != "split"} for row in rows]
    log.info(f"Taking the names of the folders in {root} as the classes of their {len(rows):,} images.")
    return sheet_of_records(root, rows, "image", ROLES)


def _split_level(paths: list[list[str]]) -> int | None:
    """The splits' folders lie above the classes' or below them. A lone `train` among others is a class."""
    for level in (0, 1):
        splits = {split_in_name(steps[level]) for steps in paths if len(steps) > level}
        if len(splits - {None}) > 1:
            return level
    return None


def _record(steps: list[str], split_level: int | None) -> Record:
    """Any folder below that of the class is taken to hold one person's images."""
    record: Record = {}
    if split_level is not None and len(steps) > split_level:
        if (split := split_in_name(steps[split_level])) is None:
            return record
        record["split"] = SPLITS[split]
        steps = steps[:split_level] + steps[split_level + 1 :]
    if steps:
        record["label"] = "" if _UNLABELLED.fullmatch(plain_name(steps[0])) else steps[0]
    if len(steps) > 1:
        record["folder"] = "/".join(steps[1:])
    return record


def _are_classes(records: list[Record]) -> bool:
    splits_of, classes_of = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for record in records:
        splits_of[record["label"]].add(record.get("split", ""))
        classes_of[record.get("folder", "")].add(record["label"])
    names = set(map(plain_name, splits_of)) - {""}
    if not 2 <= len(names) <= MOST_CLASSES or 2 * sum(bool(_OF_A_SOURCE.fullmatch(n)) for n in names) >= len(names):
        return False
    if any(len(classes) > 1 for folder, classes in classes_of.items() if folder and not re.search(r"\d", folder)):
        return False  # in north/hat and south/hat, either level may be the class
    stems = {re.sub(r"\d+", "", name) for name in names}
    if len(stems) > 1 or names == {"0", "1"} or stems & {"class", "label"}:
        return True
    # Numbered folders are most often people or tracks, but those do not come back in every split.
    return all(len(splits) > 1 for splits in splits_of.values())
