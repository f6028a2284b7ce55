"""The classes of boxes: which are people, and which boxes the settings keep."""

import re

import numpy as np

from attrbank.core.messages import AttrbankError, log
from attrbank.data.tables.boxes import cell_numbers
from attrbank.data.tables.columns import category_key
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import set_options

# These are names as `plain_name` returns them, the most telling first.
CLASSES = ("classname", "categoryname", "class", "category", "classid", "categoryid", "cls", "clsid", "objectclass")
MAY_BE_CLASSES = ("label", "labelname", "classlabel", "name", "object", "objectname", "type", "objecttype")
CONFIDENCES = ("confidence", "conf", "score", "confidencescore", "detectionscore", "prob", "probability")
_PERSON = re.compile(r"(person|people|pedestrian|human|(construction)?worker|walker|employee|persona|personne)s?")


def is_person(name: str) -> bool:
    """Return whether a class of this name is that of whole people."""
    return bool(_PERSON.fullmatch(plain_name(category_key(name))))


def confidence_column(sheet: Sheet) -> Column | None:
    named = {plain_name(column.name): column for column in sheet.columns}
    return next((named[name] for name in CONFIDENCES if name in named), None)


def wanted_boxes(sheet: Sheet, settings: DataSettings, needs_choice: bool = True) -> Sheet:
    """Keep the boxes of the wanted classes and confidence.

    With `needs_choice`, boxes of several classes are refused unless the settings choose, so that no car gets a hat.
    """
    is_kept = _has_wanted_class(sheet, settings, needs_choice)
    if settings.least_confidence is not None:
        if (scores := confidence_column(sheet)) is None:
            raise AttrbankError(f"data.least_confidence needs a column called confidence, and {sheet.file} has none.")
        is_kept &= ~(cell_numbers(sheet, [scores])[:, 0] < settings.least_confidence)  # a drawn box has no score
    if is_kept.all():
        return sheet
    if not is_kept.any():
        raise AttrbankError(f"No box of {sheet.file} has a confidence of {settings.least_confidence:g} or more.")
    log.info(f"Taking {is_kept.sum():,} of the {len(sheet):,} boxes of {sheet.file.name}.")
    return sheet.take(np.flatnonzero(is_kept))


def _has_wanted_class(sheet: Sheet, settings: DataSettings, needs_choice: bool) -> np.ndarray:
    wanted = set(map(category_key, settings.box_classes))
    if wanted == {"all"} or not (wanted or needs_choice):
        return np.ones(len(sheet), bool)
    column = _class_column(sheet, settings, wanted)
    keys = list(map(category_key, column.values)) if column else []
    classes = sorted(set(keys) - {""}, key=lambda key: (not is_person(key), key == "-1", key))
    shown = ", ".join(sorted(classes[:20])) or "none"
    if wanted:
        if column is None or wanted.isdisjoint(keys):
            raise AttrbankError(f"No box of {sheet.file} is of data.box_classes. Its classes are: {shown}.")
        return np.array([key in wanted for key in keys])[column.codes]
    if len(classes) > 1:
        raise AttrbankError(
            f"{sheet.file} has boxes of several classes: {shown}. Name those that the model is for, as in "
            f"{set_options({'data.box_classes': classes[:1]})}, or take them all with --set data.box_classes=all."
        )
    return np.ones(len(sheet), bool)


def _class_column(sheet: Sheet, settings: DataSettings, wanted: set[str]) -> Column | None:
    """Find the column of classes. Where there is one of names and one of numbers, that with a `wanted` class wins."""

    def has_wanted(column: Column) -> bool:
        return not wanted.isdisjoint(map(category_key, column.values))

    named = {plain_name(column.name): column for column in sheet.columns}
    columns = [column for column in sheet.columns if column.role == "class" or column.name == settings.class_column]
    vague = [named[name] for name in MAY_BE_CLASSES if name in named]
    columns += [column for column in vague if any(map(is_person, column.values))]
    columns += [named[name] for name in CLASSES if name in named]
    return next(filter(has_wanted, columns + vague), columns[0] if columns else None)
