"""Sets that box each person and, inside that box, each thing that is worn or missing, as those of safety gear do."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from attrbank.core.messages import log
from attrbank.data.tables.boxes import find_box_columns
from attrbank.data.tables.classes import confidence_column, is_person
from attrbank.data.tables.columns import category_key, frame_column
from attrbank.data.tables.roles import Roles, assign_roles
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.settings.schema import DataSettings

LEAST_INSIDE = 0.5  # of a thing's area, for it to be a person's
CLEAR_LEAD = 0.2  # of that area, by which one person must hold more of it than any other
LARGEST_THING = 0.9  # of the person's area; a box as large as the person's is another name for that person
_MISSING = re.compile(r"(?:without|missing|not?(?:[-_ ]?wearing)?|non)[-_ ]*(.+)|(.+?)[-_ ]+(?:off|missing|no)", re.I)
_WORN = re.compile(r"(?:with|wearing|has)[-_ ]+(.+)|(.+?)[-_ ]+(?:on|worn|yes|ok)", re.I)

Owners = dict[int, list[int]]  # by the row of a thing, the rows of the people whose it may be


def with_worn_things(sheet: Sheet, settings: DataSettings) -> Sheet:
    """Return a row for each person, with a column for each worn thing. Any other sheet is returned as it is."""
    if not (roles := _bare_boxes_with_people(sheet, settings)):
        return sheet
    label = roles.learnt[0]
    is_wearer = np.array(list(map(is_person, label.values)))[label.codes]
    owners = _owners(roles, is_wearer)
    things = _things(label, owners, settings)
    if not things:
        return sheet
    people = sheet.take(np.flatnonzero(is_wearer))
    columns = [replace(each, role="class") if each.position == label.position else each for each in people.columns]
    for name, (worn, missing) in things.items():
        cells = _answers(label, owners, worn, missing)[is_wearer]
        values, codes = np.unique(cells, return_inverse=True)
        columns.append(Column(name, len(columns), values.tolist(), codes, "attribute"))
    used = {name for worn, missing in things.values() for name in worn | missing}
    others = ", ".join(name for name in label.values if name not in used and not is_person(name))
    log.info(
        f"Taking the boxes inside each of {len(people):,} people as their attributes: {', '.join(things)}."
        + (f" Leaving out: {others}." if others else "")
        + " To learn each box's class instead, add --set data.box_classes=all."
    )
    return replace(people, columns=columns)


def _bare_boxes_with_people(sheet: Sheet, settings: DataSettings) -> Roles | None:
    """Return the roles of a sheet whose only label is each box's class, if people are wanted and among them."""
    if settings.box_classes and not any(map(is_person, settings.box_classes)):
        return None
    if settings.phrases and confidence_column(sheet):  # a detector's guesses are no labels
        return None
    few_valued = (column for column in sheet.columns if 1 < len(column.values) <= 1000)
    if not any(any(map(is_person, column.values)) for column in few_valued) or not find_box_columns(sheet, settings):
        return None
    roles = assign_roles(sheet, settings)
    is_bare = len(roles.learnt) == 1 and any(map(is_person, roles.learnt[0].values))
    is_stated = is_bare and roles.decided[roles.learnt[0].position][1].startswith("data.")
    return roles if is_bare and not is_stated and roles.keys.keys() & {"image", "frame"} else None


def _owners(roles: Roles, is_wearer: np.ndarray) -> Owners:
    sheet = roles.sheet
    assert roles.box is not None
    edges = roles.box.read(sheet).edges
    areas = (edges[:, 2:] - edges[:, :2]).prod(axis=1)
    keys = [column.codes for column in (roles.keys.get("image"), frame_column(sheet), roles.video) if column]
    keys += [] if sheet.origins is None else [sheet.origins]
    pictures = defaultdict[tuple[int, ...], list[int]](list)
    for row, picture in enumerate(zip(*(key.tolist() for key in keys), strict=True)):
        pictures[picture].append(row)
    owners: Owners = {}
    for rows in map(np.array, pictures.values()):
        people, things = rows[is_wearer[rows]], rows[~is_wearer[rows] & (areas[rows] > 0)]
        starts = np.maximum(edges[things, None, :2], edges[people, :2])
        ends = np.minimum(edges[things, None, 2:], edges[people, 2:])
        inside = (ends - starts).clip(0).prod(axis=2) / areas[things, None]
        inside = np.where(areas[things, None] <= LARGEST_THING * areas[people], inside, 0)
        least = np.maximum(inside.max(axis=1, initial=0, keepdims=True) - CLEAR_LEAD, LEAST_INSIDE)
        owners |= {row: people[held].tolist() for row, held in zip(things.tolist(), inside >= least, strict=True)}
    return {row: people for row, people in owners.items() if people}


def _things(label: Column, owners: Owners, settings: DataSettings) -> dict[str, tuple[set[str], set[str]]]:
    """Return by attribute the classes that say it is worn, and those that say it is missing.

    A thing counts as worn if most of its boxes lie inside people, which cones and vehicles do not.
    """
    classes = [name for name in label.values if name and not is_person(name)]
    if chosen := {category_key(name) for name in settings.box_classes if not is_person(name)}:
        classes = [name for name in classes if category_key(name) in chosen]
    worn_keys = {_key(_without(_WORN, name)) for name in classes}
    pairs = defaultdict[str, tuple[set[str], set[str]]](lambda: (set(), set()))
    for name in classes:
        thing = _without(_MISSING, name)
        is_missing = thing != name and _key(thing) in worn_keys
        pairs[_key(thing if is_missing else _without(_WORN, name))][is_missing].add(name)
    texts = np.array(label.values, object)[label.codes]
    counts = Counter(texts.tolist())  # an attribute is named by its commonest spelling
    is_owned = np.isin(np.arange(len(texts)), list(owners))
    return {
        _without(_WORN, max(sorted(worn), key=counts.__getitem__)): (worn, missing)
        for worn, missing in pairs.values()
        if worn and is_owned[np.isin(texts, list(worn | missing))].mean() >= 0.5
    }


def _without(affix: re.Pattern[str], name: str) -> str:
    return (match[1] or match[2]) if (match := affix.fullmatch(unicodedata.normalize("NFKC", name))) else name


def _key(thing: str) -> str:
    """Sets spell one thing in several ways, such as `goggles` beside `no_goggle`."""
    return plain_name(category_key(thing)).removesuffix("s")


def _answers(label: Column, owners: Owners, worn: set[str], missing: set[str]) -> np.ndarray:
    """Return a cell for each row. Where a set boxes missing things too, a person with neither box is unknown."""
    is_yes, is_no, is_shared = np.zeros((3, len(label.codes)), bool)
    for row, people in owners.items():
        if (name := label.values[label.codes[row]]) in worn or name in missing:
            (is_shared if len(people) > 1 else is_yes if name in worn else is_no)[people] = True
    if not missing:
        is_no = ~is_yes & ~is_shared
    return np.where(is_yes == is_no, "unknown", np.where(is_yes, "yes", "no"))
