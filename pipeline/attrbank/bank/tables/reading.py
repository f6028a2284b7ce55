"""Reading a table as the bank's own was read, as far as that can apply to it."""

from pathlib import Path

from msgspec.structs import asdict, replace

from attrbank.bank.reader import BankReader
from attrbank.bank.tables.columns import BankColumns
from attrbank.core.errors import AttrbankError
from attrbank.data.codings import as_number, cell_label
from attrbank.data.columns import ROLE_NAMES
from attrbank.data.dataset import Dataset
from attrbank.data.load import shaped
from attrbank.data.readers import table
from attrbank.data.rows.registry import read_rows
from attrbank.data.sheets import Sheet
from attrbank.settings.data import DataSettings
from attrbank.settings.values import Flat, to_settings

KEY_COLUMNS = tuple(f"{role}_column" for role in ROLE_NAMES)
COLUMN_LISTS = ("ignore_columns", "categorical", "metadata", "attribute_columns", "tags", "box_columns")
OF_THE_FILE = ("coding", "empty", "encoding", "sheet", "tag_separator", "box_format", "attributes")


def is_own_file(bank: BankReader, file: Path) -> bool:
    return file.name in {Path(name).name for name in bank.result.manifest.label_files}


def read_known_attributes(bank: BankReader, file: Path, root: Path, stated: Flat, needs_images: bool) -> Dataset:
    """With the bank's attributes, whose labels are NOT_GIVEN where a cell is empty or a column is absent."""
    made, own = to_settings(bank.result.manifest.settings).data, to_settings(stated).data
    told = {name.removeprefix("data."): getattr(own, name.removeprefix("data.")) for name in stated}
    is_in_doubt = False
    if is_own_file(bank, file):
        told = {name: getattr(made, name) for name in OF_THE_FILE} | told
    elif made.coding != own.coding and "coding" not in told:
        is_in_doubt = True
    sheet = read_rows(file, replace(own, **told))
    settings = replace(_inherited(made, sheet, KEY_COLUMNS + COLUMN_LISTS), **told)
    learnt = _present(sheet, [*bank.meta.attributes, *bank.meta.exclusive])
    if is_in_doubt:
        _check_codings_agree(sheet, learnt, made.coding, own.coding)
    settings = replace(settings, attribute_columns=[*settings.attribute_columns, *learnt])
    columns = BankColumns(bank.meta, sheet, settings, is_own_file(bank, file))
    return table.read_sheet(sheet, root, settings, needs_images, columns.gather)


def _check_codings_agree(sheet: Sheet, learnt: list[str], of_the_bank: str, usual: str) -> None:
    """Refuse a table that both codings can read, but not alike."""
    names = {name.casefold() for name in learnt} | {"label"}
    values = [value for column in sheet.columns if column.name.casefold() in names for value in column.values]
    numbers = [value for value in values if as_number(value) is not None]
    readings = [[cell_label(value, coding) for value in numbers] for coding in (of_the_bank, usual)]
    if readings[0] != readings[1] and None not in readings[0]:
        raise AttrbankError(
            f"{sheet.file} may have the bank's data.coding={of_the_bank}, or the usual {usual}. Say which with "
            "--set data.coding=..., or write yes and no."
        )


def read_new_attributes(bank: BankReader, file: Path, stated: Flat) -> Dataset:
    settings = to_settings(stated).data
    sheet = read_rows(file, settings)
    named = _inherited(to_settings(bank.result.manifest.settings).data, sheet, ("identity_column",))
    settings = replace(settings, identity_column=named.identity_column)
    return shaped(table.read_sheet(sheet, file.parent, settings, needs_images=False), settings)


def _inherited(made: DataSettings, sheet: Sheet, names: tuple[str, ...]) -> DataSettings:
    """Those of the settings `names` that speak of columns which this table has."""
    settings = DataSettings()
    for name, value in asdict(made).items():
        if name in names and value and (present := _present(sheet, value if isinstance(value, list) else [value])):
            settings = replace(settings, **{name: present if isinstance(value, list) else value})
    return settings


def _present(sheet: Sheet, names: list[str]) -> list[str]:
    columns = {column.name.casefold() for column in sheet.columns}
    return [name for name in names if name.casefold() in columns]
