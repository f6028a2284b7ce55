"""Which files hold a data set's labels: those in a folder, and those of the other splits beside one."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.labels import SPLITS, TEST, TRAIN, VAL
from attrbank.core.log import log
from attrbank.data.columns import KEY_NAMES
from attrbank.data.given_splits import is_split_list
from attrbank.data.images import IMAGE_SUFFIXES
from attrbank.data.locate import DEPTH, Spelling
from attrbank.data.sheets import plain_name
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.walk import HIDDEN
from attrbank.settings.data import DataSettings
from attrbank.store.manifest import MANIFEST

BINARY_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".mat", ".pkl", ".pickle", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".xml")
START_BYTES = 2**16
_TRAIN = re.compile(r"train(ing|[_-]?val)?", re.IGNORECASE)
_NO_LABELS = re.compile(r"readme|licen[cs]e|.*submission|.*prediction|~\$", re.IGNORECASE)
_JSON_KEYS = re.compile(r'"(annotations|images|categories|data_list|metainfo)"\s*:')


def named_folder(root: Path, stated: str | None) -> Path | None:
    """The folder that `data.file` names, if it names one. A result from elsewhere keeps only the folder's name."""
    if not stated or (root / stated).is_file():
        return None
    if (root / stated).is_dir():
        return root if (root / stated).samefile(root) else root / stated
    return root if root.is_dir() and root.resolve().name == stated else None


def has_label_file(folder: Path, settings: DataSettings) -> bool:
    return any(_may_hold_labels(file, settings) for file in _files_under(folder))


def label_file_in(folder: Path, settings: DataSettings) -> Path:
    """The one label file in `folder`, or the training split's where there is one for each split."""
    files = [file for file in _files_under(folder) if _may_hold_labels(file, settings)]
    files = [file for file in files if file.name not in (settings.image_list, settings.names_file)]
    others = set()
    for file in files:
        by_split = split_files(file)
        others |= set(by_split.values()) - {file}
        if VAL in by_split:  # trainval only repeats these two
            others |= {file.with_name(_TRAIN.sub(both, file.name)) for both in ("trainval", "train_val")} - {file}
    candidates = [file for file in files if file not in others]
    if not candidates:
        raise AttrbankError(
            f"There is no label file in {folder} or up to {DEPTH} folders below it. Expected a table, a list, or a "
            "JSON or XML export that names images. To see why a file was passed over, name it with --dataset."
        )
    if len(candidates) > 1:
        choices = [shlex.join(["--dataset", str(file), "--data", str(folder)]) for file in candidates]
        raise AttrbankError(listing(f"{folder} has several label files. Name one:", choices))
    log.info(f"Reading the labels in {candidates[0]}.")
    return candidates[0]


def split_files(file: Path) -> dict[int, Path]:
    """By split: the file, and those whose path is the same but for val or test in place of train."""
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
            other = Path(os.path.normpath(file.parent / os.path.relpath(base / spelt, whole.parent)))
            if found.setdefault(split, other) != other:
                raise AttrbankError(f"Both {found[split]} and {other} could be the {SPLITS[split]} split. Move one.")
        if len(found) > 1:
            return found
    return {TRAIN: file}


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_deepest = len(Path(parent).relative_to(folder).parts) == DEPTH
        is_result = MANIFEST in names and Path(parent) != folder
        kept = [name for name in sorted(folders) if not name.startswith(HIDDEN) and name != "cache"]
        folders[:] = [] if is_deepest or is_result else kept
        for name in () if is_result else sorted(names):
            if name.lower().endswith(BINARY_SUFFIXES + TEXT_SUFFIXES) and not name.startswith(HIDDEN):
                yield Path(parent, name)


def _may_hold_labels(file: Path, settings: DataSettings) -> bool:
    """By its start alone, since a folder may have a text file for each image."""
    suffix = file.suffix.lower()
    if _NO_LABELS.match(file.name):
        return False
    if suffix in BINARY_SUFFIXES:
        return True
    with file.open("rb") as stream:
        start = stream.read(START_BYTES).replace(b"\0", b"").decode("latin-1").lower()  # only ASCII is sought
    if suffix == ".xml":
        return "<annotations" in start
    names_images = any(ending in start for ending in IMAGE_SUFFIXES)
    if suffix == ".json":
        return names_images or len(start) == START_BYTES or len(set(_JSON_KEYS.findall(start))) > 1
    keys = KEY_NAMES | {plain_name(name) for name in (settings.image_column, settings.identity_column) if name}
    cells = [*re.split(r'[,;\t|\r\n"]', start[:4096]), *start.split(maxsplit=1)[:1]]
    has_header = not keys.isdisjoint(map(plain_name, cells))
    return (names_images or has_header) and not is_split_list(file, settings.encoding)
