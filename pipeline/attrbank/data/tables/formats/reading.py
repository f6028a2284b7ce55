"""From a path to rows of text, through whichever format it is in."""

from pathlib import Path

from attrbank.core.messages import AttrbankError
from attrbank.data.tables.columns import FRAME_NAMES, key_names
from attrbank.data.tables.formats.per_image import find_label_folder, per_image_names
from attrbank.data.tables.formats.registry import LabelFile, find_format, reading_as
from attrbank.data.tables.formats.unread import refuse_unread, refuse_unread_under
from attrbank.data.tables.sheets import Sheet, read_sheet
from attrbank.settings.schema import DataSettings


def read_rows(path: Path, settings: DataSettings) -> Sheet:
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
        return read_sheet(path, key_names(settings) | FRAME_NAMES, settings.encoding, settings.sheet)
    with reading_as(path, form.name):
        return form.read(file)
