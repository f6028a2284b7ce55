"""Which files hold a data set's labels, and the splits that the user made."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse, islice
from pathlib import Path

import numpy as np

from attrbank.core.labels import EXCLUDED, SPLITS, TEST, TRAIN, UNUSED, VAL
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.dataset import Dataset
from attrbank.data.images import IMAGE_SUFFIXES, is_image_name
from attrbank.data.paths import PathIndex, Spelling, is_users_folder, search_root, walk, without_extension
from attrbank.data.splits import SPLIT_NAMES, flagged_splits, split_in_name
from attrbank.data.tables.codings import cell_label
from attrbank.data.tables.columns import canonical_key, is_binary, key_names
from attrbank.data.tables.formats.per_image import find_label_folder, per_image_format
from attrbank.data.tables.formats.registry import START_BYTES, LabelFile, formats_for
from attrbank.data.tables.formats.unread import unread_format
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.data.text import stream_lines
from attrbank.settings.schema import DataSettings
from attrbank.store.files import receipt_path

NUMBERED = {str(code): code for code in range(len(SPLITS))}
WAY_OUT = "To split by seed instead, set data.find_splits=false."

BINARY_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".mat", ".pkl", ".pickle", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst")
_TRAIN = re.compile(r"train(ing|[_-]?val)?", re.IGNORECASE)
_NO_LABELS = re.compile(r"readme|licen[cs]e|.*submission|.*prediction|~\$", re.IGNORECASE)
_ANSWERS = re.compile(r"answers|corrections", re.IGNORECASE)  # as the pages save them
_CLASS_LIST = re.compile(r"(\w*classes|class_names|labels)\.txt", re.IGNORECASE)  # whose line "person" is no header
_JSON_KEYS = re.compile(r'"(annotations|images|categories|data_list|metainfo)"\s*:')


def flag_column(sheet: Sheet, settings: DataSettings) -> Column | None:
    """Find a yes/no column that marks a split, such as is_valid. `train` may also be a thing in the picture."""
    named = [*settings.ignore_columns, *settings.metadata, *settings.attribute_columns, *settings.categorical]
    named += settings.attributes if isinstance(settings.attributes, list) else []
    flags: list[Column] = []
    for column in sheet.columns:
        splits = flagged_splits(column.name)
        is_free = column.role in ("", "context") and column.name.casefold() not in map(str.casefold, named)
        if not (splits and is_free and is_binary(column)):
            continue
        is_mostly_true = 2 * np.count_nonzero(_answers(column) == 1) >= len(sheet)
        if plain_name(column.name) == "train" and not is_mostly_true:
            continue
        if is_mostly_true != (splits[1] == TRAIN) or not plain_name(column.name).startswith("is") or flags:
            raise AttrbankError(
                f"In {sheet.file}, {column.title} may mark the {SPLITS[splits[1]]} split, or be an attribute. Name it "
                "in data.split_column, data.attribute_columns or data.ignore_columns."
            )
        flags.append(column)
    return flags[0] if flags else None


def split_of_column(sheet: Sheet, column: Column, stated: bool) -> np.ndarray:
    """Read splits from their names, from 0, 1 and 2, or from yes and no in a column named for a split."""
    advice = f"To split by seed instead, add {column.name!r} to data.ignore_columns."
    if (flagged := flagged_splits(column.name)) and is_binary(column):
        unknown = [cell_label(value, "0/1") not in (0, 1) for value in column.values]
        sheet.refuse(sheet.problems(column, unknown, "yes or no"), advice)
        return np.array(flagged, np.int8)[_answers(column)]
    keys = list(map(canonical_key, column.values))
    is_numbered = set(keys) <= NUMBERED.keys()
    codes = [(NUMBERED if is_numbered else SPLIT_NAMES | {"excluded": EXCLUDED}).get(key) for key in keys]
    sheet.refuse(sheet.problems(column, [code is None for code in codes], "train, val or test"), advice)
    split = np.array(codes, np.int8)[column.codes]
    train, val, test = np.bincount(split, minlength=3)[:3]
    if is_numbered and not stated and (not test or train <= 1.1 * max(val, test)):
        raise AttrbankError(
            f"In {sheet.file}, {column.title} has {train:,} rows of 0, {val:,} of 1 and {test:,} of 2, which may be "
            f"folds or flags. If they are train, val and test, confirm it with data.split_column. {advice}"
        )
    return split


def with_found_splits(dataset: Dataset, encoding: str) -> Dataset:
    """Add the splits that lists beside the label file define, or else those of the images' folders."""
    beside = (file for folder in _folders_of_lists(dataset.label_files[0]) for file in sorted(folder.iterdir()))
    lists = [file for file in beside if _is_split_list(file, encoding)]
    lists = [file for file in lists if not any(file.samefile(own) for own in dataset.label_files)]
    if any(file.stem.casefold() == "train" for file in lists):
        lists = [file for file in lists if file.stem.casefold() != "trainval"]
    split = _from_lists(dataset.images, lists, encoding)
    if split is not None:
        log.info(f"Taking the splits from {', '.join(file.name for file in lists)}.")
        return replace(dataset, split=split, label_files=dataset.label_files + lists)
    return with_folder_splits(dataset)


def _folders_of_lists(labels: Path) -> list[Path]:
    """Pascal VOC keeps its lists in ImageSets/Main."""
    if not labels.is_dir():
        return [labels.parent]
    top = search_root(labels)
    return [top, *(folder for folder, _ in walk(top, is_users_folder) if folder.parts[-2:] == ("ImageSets", "Main"))]


def with_folder_splits(dataset: Dataset) -> Dataset:
    """Add the splits that the names of the images' folders define, if they do."""
    return replace(dataset, split=_from_folders(dataset.images))


def _is_split_list(file: Path, encoding: str) -> bool:
    """Whether a file holds one split's images and no more, as train.txt may, or each image's split."""
    is_partition = bool(re.search("partition|split", file.stem, re.IGNORECASE))
    is_named = is_partition or file.stem.casefold().removesuffix("_list") in SPLIT_NAMES
    if not (is_named and file.suffix.lower() in (".txt", ".csv", ".lst") and file.is_file()):
        return False
    rows = list(map(_entry, islice(stream_lines(file, encoding), 1, 20)))
    if is_partition and split_in_name(file.stem) is None:
        return bool(rows) and all(split is not None and not re.search("[,;\t]", name) for name, split in rows)
    return bool(rows) and all(split is None and not re.search(r"[,;\t]|\.\w+ |\s\d+$", name) for name, split in rows)


def _entry(line: str) -> tuple[str, int | None]:
    """A line's image, and its split if it gives one."""
    match = re.fullmatch(r"(.+?)\s*[\s,;]\s*(\w+)", line.replace('"', ""))
    split = (SPLIT_NAMES | NUMBERED).get(match[2].casefold()) if match else None
    return (match[1], split) if match and split is not None else (line.strip('"'), None)


def _from_lists(images: list[str], files: list[Path], encoding: str) -> np.ndarray | None:
    if not files:
        return None
    index, split = PathIndex(list(map(without_extension, images))), np.full(len(images), UNUSED, np.int8)
    for file in files:
        for name, own in map(_entry, stream_lines(file, encoding)):
            code, rows = split_in_name(file.stem) if own is None else own, index.find(without_extension(name))
            if code is None or not rows:
                continue
            if split[rows[0]] not in (UNUSED, code):
                raise AttrbankError(f"{file} gives {name} a second split. {WAY_OUT}")
            split[rows] = code
    if not (split == TRAIN).any():
        return None
    if unlisted := [images[row] for row in np.flatnonzero(split == UNUSED)]:
        names = ", ".join(map(str, files))
        raise AttrbankError(
            listing(f"There are splits in {names}, but none for these images:", unlisted) + f"\n{WAY_OUT}"
        )
    return split


def _from_folders(images: list[str]) -> np.ndarray | None:
    folders = [name.rpartition("/")[0] for name in images]
    shared = os.path.commonprefix([folder.split("/") for folder in set(folders)])  # noqa: RUF071
    splits = {folder: split_in_name("/".join(folder.split("/")[len(shared) :])) for folder in set(folders)}
    named = set(splits.values()) - {None}
    if TRAIN not in named or len(named) < 2:
        return None
    if others := sorted(folder or "." for folder, split in splits.items() if split is None):
        heading = "The images lie in folders named for splits, but also in these. Give the splits in a column:"
        raise AttrbankError(f"{listing(heading, others)}\n{WAY_OUT}")
    log.info("Taking the splits from the names of the images' folders.")
    return np.array([splits[folder] for folder in folders], np.int8)


def _answers(column: Column) -> np.ndarray:
    return np.array([cell_label(value, "0/1") for value in column.values], np.int8)[column.codes]


def named_folder(root: Path, stated: str | None) -> Path | None:
    """Return the folder that `data.file` names, if any. A result from elsewhere keeps only the folder's name."""
    if not stated or (root / stated).is_file():
        return None
    if (root / stated).is_dir():
        return root if (root / stated).samefile(root) else root / stated
    return root if root.is_dir() and root.resolve().name == stated else None


def has_label_file(folder: Path, settings: DataSettings) -> bool:
    """Return whether `folder` or one below it has a label file."""
    return any(_label_files(folder, settings)) or bool(find_label_folder(folder, settings.encoding))


def label_file_in(folder: Path, settings: DataSettings) -> Path:
    """Return the one label file in `folder`, or the training split's if each split has one.

    Failing that, it is the folder itself, which may have a file for each image or a folder for each class.
    """
    files = [f for f in _label_files(folder, settings) if f.name not in (settings.image_list, settings.names_file)]
    others = set()
    for file in files:
        by_split = split_files(file)
        others |= set(by_split.values()) - {file}
        if VAL in by_split:  # trainval only repeats these two
            others |= {file.with_name(_TRAIN.sub(both, file.name)) for both in ("trainval", "train_val")} - {file}
    candidates = [file for file in files if file not in others]
    if not candidates:
        return folder
    if len(candidates) > 1:
        choices = [shlex.join(["--dataset", str(file), "--data", str(folder)]) for file in candidates]
        raise AttrbankError(listing(f"{folder} has several label files. Name one:", choices))
    log.info(f"Reading the labels in {candidates[0]}.")
    return candidates[0]


def split_files(file: Path) -> dict[int, Path]:
    """Return by split the file and those whose path is the same but for val or test in place of train."""
    whole = Path(os.path.abspath(file))  # noqa: PTH100 (links stay as they are)
    for steps in range(1, min(len(whole.parts), 4)):
        base, ending = whole.parents[steps - 1], "/".join(whole.parts[-steps:])
        if not (match := _TRAIN.search(whole.parts[-steps])):
            continue
        spelling, found = Spelling(base), {TRAIN: file}
        for word, split in SPLIT_NAMES.items():
            spelt = spelling(_TRAIN.sub(word, ending)) or spelling(_TRAIN.sub(word, ending, count=1))
            is_wanted = split == TEST or (split == VAL and "val" not in match[0].lower())
            if not (is_wanted and spelt and (base / spelt).is_file()):
                continue
            _add_split_file(found, split, base / spelt, file)
        if steps > 1:
            wanted = {TEST} if "val" in match[0].lower() else {VAL, TEST}
            found |= _in_folders_beside(file, base, ending, wanted - found.keys())
        if len(found) > 1:
            return found
    return {TRAIN: file}


def _in_folders_beside(file: Path, base: Path, ending: str, wanted: set[int]) -> dict[int, Path]:
    """Find these splits' files in folders that only mention their split, as test_data/ may beside train/."""
    found: dict[int, Path] = {}
    own, _, rest = ending.partition("/")
    for folder in sorted(base.iterdir()) if split_in_name(own) == TRAIN and os.access(base, os.R_OK) else ():
        if (split := split_in_name(folder.name)) in wanted and os.path.isfile(folder / rest):  # noqa: PTH113
            assert split is not None
            _add_split_file(found, split, folder / rest, file)
    return found


def _add_split_file(found: dict[int, Path], split: int, path: Path, training: Path) -> None:
    """Spell its path from where that of the `training` file starts."""
    other = Path(os.path.normpath(training.parent / os.path.relpath(path, training.parent)))
    if found.setdefault(split, other) != other:
        raise AttrbankError(f"Both {found[split]} and {other} could be the {SPLITS[split]} split. Move one.")


def _label_files(folder: Path, settings: DataSettings) -> Iterator[Path]:
    for parent, names in walk(folder, is_users_folder):
        for name in filterfalse(is_image_name, names):
            is_readable = name.lower().endswith(BINARY_SUFFIXES + TEXT_SUFFIXES) or formats_for(name)
            if is_readable and _may_hold_labels(parent / name, settings):
                yield parent / name


def _is_written_by_attrbank(file: Path) -> bool:
    """Whether a file among the crops is a page's answers, or the output of a command other than `bank labels`."""
    receipt = receipt_path(file)
    return bool(_ANSWERS.match(file.name)) or (receipt.is_file() and b'"bank labels"' not in receipt.read_bytes())


def _may_hold_labels(file: Path, settings: DataSettings) -> bool:
    """Judge a file by its start alone, since a folder may have a text file for each image."""
    suffix = file.suffix.lower()
    if _NO_LABELS.match(file.name) or (settings.phrases and _is_written_by_attrbank(file)):
        return False
    if suffix in BINARY_SUFFIXES:
        return True
    source = LabelFile(file, settings.encoding)
    if per_image_format(source) or unread_format(source):
        return False
    start = source.start
    markers = [form.marker for form in formats_for(file.name)]
    is_marked = any(marker and marker in start for marker in markers)
    if is_marked or (markers and all(markers)):
        return is_marked
    names_images = any(ending in start for ending in IMAGE_SUFFIXES)
    if suffix == ".json":
        return names_images or len(start) == START_BYTES or len(set(_JSON_KEYS.findall(start))) > 1
    if _CLASS_LIST.fullmatch(file.name) and not (names_images or re.search(r"[,;\t|]|\s[01]\s", start)):
        return False
    cells = [*re.split(r'[,;\t|\r\n"]', start[:4096]), *start.split(maxsplit=1)[:1]]
    has_header = not key_names(settings).isdisjoint(map(plain_name, cells))
    return (names_images or has_header) and not _is_split_list(file, settings.encoding)
