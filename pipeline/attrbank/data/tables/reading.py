"""From a path to rows of text, through whichever format it is in."""

from pathlib import Path

from attrbank.core.messages import AttrbankError, log
from attrbank.data.paths import DEPTH
from attrbank.data.tables.classes import wanted_boxes
from attrbank.data.tables.columns import FRAME_NAMES, key_names
from attrbank.data.tables.formats.class_folders import read_class_folders
from attrbank.data.tables.formats.label_studio import as_flat_export
from attrbank.data.tables.formats.per_image import find_label_folder, per_image_names
from attrbank.data.tables.formats.registry import LabelFile, find_format, reading_as
from attrbank.data.tables.formats.unread import refuse_unread, refuse_unread_under
from attrbank.data.tables.sheets import Sheet, read_sheet
from attrbank.data.tables.worn import with_worn_things
from attrbank.settings.schema import DataSettings

_NO_LABELS = ("image", "box", "size", "class", "identity", "ignored", "context")  # the roles in a detector's output


def read_rows(path: Path, settings: DataSettings) -> Sheet:
    """Read labels, with a row for each image or box that the settings keep."""
    return labelled_rows(read_labels(path, settings), settings)


def labelled_rows(sheet: Sheet, settings: DataSettings) -> Sheet:
    """Turn worn things into attributes, and keep the boxes that the settings ask for."""
    people = with_worn_things(sheet, settings)
    has_boxes = any(column.role == "box" for column in people.columns)
    is_bare = has_boxes and all(column.role in _NO_LABELS for column in people.columns)
    return wanted_boxes(people, settings, needs_choice=is_bare and bool(settings.phrases))


def read_labels(path: Path, settings: DataSettings) -> Sheet:
    """Read as `read_as_written` does, or else a folder that has a folder for each class."""
    if not path.is_dir():
        return read_as_written(path, settings)
    if labels := find_label_folder(path, settings.encoding):
        log.info(f"Reading {len(labels.fitting):,} files of {labels.form.name} in {path}.")
        return labels.read()
    refuse_unread_under(path)
    if (sheet := read_class_folders(path, settings.find_splits)) is None:
        raise AttrbankError(
            f"There is no label file in {path} or up to {DEPTH} folders below it, and no folder for each class. "
            "Expected a table, a list, or a JSON or XML export that names images. To see why a file was passed over, "
            "name it with --dataset. To start with no labels, say what to find: --describe backpack"
        )
    return sheet


def read_as_written(path: Path, settings: DataSettings) -> Sheet:
    """Read a folder with a file for each image, a file of a registered format, or else a table."""
    if labels := find_label_folder(path, settings.encoding):
        return labels.read()
    if path.is_dir():
        refuse_unread_under(path)
        raise AttrbankError(f"The folder {path} has no files of {per_image_names()}. Name a file of another format.")
    file = LabelFile(path, settings.encoding)
    refuse_unread(file)
    with reading_as(path, path.suffix[1:].upper()):
        form = find_format(file)
    if form is None:
        return as_flat_export(read_sheet(path, key_names(settings) | FRAME_NAMES, settings.encoding, settings.sheet))
    with reading_as(path, form.name):
        return as_flat_export(form.read(file))
