"""List files, with those of the other splits beside them."""

from dataclasses import replace
from pathlib import Path

from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file
from attrbank.data.readers.table import read_with_siblings
from attrbank.data.rows import lists
from attrbank.data.rows.lists import listed_path as listed_path
from attrbank.data.text import read_lines
from attrbank.settings.data import DataSettings

USUAL = ("train_list.txt", "train.txt", "PETA_train_list.txt", "train_val.txt")


def read(root: Path, settings: DataSettings) -> Dataset:
    file = find_file(root, settings.file, *USUAL)
    names_files = [find_file(root, settings.names_file)] if settings.names_file else []
    names = read_lines(names_files[0], settings.encoding) if names_files else None
    dataset = read_with_siblings(file, root, settings, lambda part: lists.read(part, settings.encoding, names))
    groups = {name: dataset.groups[name] for name in dataset.exclusive}
    return replace(dataset, groups=groups, label_files=dataset.label_files + names_files)
