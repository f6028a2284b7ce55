"""What each column of a user's table is for, and the reason."""

import re
from dataclasses import dataclass, field

import numpy as np

from attrbank.core.messages import log
from attrbank.data.dataset import ColumnRole
from attrbank.data.tables.boxes import BoxColumns, find_box_columns
from attrbank.data.tables.codings import UNKNOWN_WORDS, as_number
from attrbank.data.tables.columns import (
    EVERYDAY_WORDS,
    GROUP_MARK,
    KEY_NAMES,
    ROLE_NAMES,
    find_roles,
    frame_column,
    holds_answers,
    holds_images,
    is_binary,
    named_column,
)
from attrbank.data.tables.discovery import flag_column
from attrbank.data.tables.geometry import MEANINGS
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.settings.schema import DataSettings

LEAST_TRACKS = 3  # with fewer, a value for each may as well be male and female

# These match names as `plain_name` returns them.
VIDEO_NAME = re.compile(r"(video|clip|sequence|seq)(id|no|num|number|idx|index|name)?")
CAMERA_NAME = re.compile(r"(camera|cam)(id|no|num|number|idx|index|name)?")
_ROW_INDEX = re.compile(r"|unnamed\d+|index|indexlevel\d+|level0|row|id|imageid|idx|no|nr|rowid")
_REMARKS = re.compile(r"notes?|comments?|remarks?|description|caption")
_OF_A_TOOL = re.compile(r"(annotation|task|job|project)id|(created|updated|modified)(at|on)|leadtime|zorder|agreement")
_NEVER_LEARNT = re.compile(
    r"(annotator|labell?er|reviewer|workerid|annotatedby|labell?edby|createdby|updatedby)(id|name)?"
    r"|(camera|cam|video|frame|clip|sequence|seq|session|batch|image|img)(id|no|num|number|idx|index|name)|k?fold"
)
_CONTEXT = re.compile(
    r"camera|cam|video|frame|clip|sequence|seq|session|batch|source|dataset|url|licen[cs]e|timestamp|date"
)
_MEASURES = re.compile(r"(image|img|frame)?(width|height)|w|h|area|confidence|conf|score|time|lat(itude)?|lon(gitude)?")
_MOMENT_OR_ADDRESS = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)([ T:].*)?|https?://.*"
)


@dataclass
class Roles:
    """The columns of a sheet, sorted by what they are for."""

    sheet: Sheet
    keys: dict[str, Column]  # image, split, identity and class; frame where it stands for the image
    box: BoxColumns | None
    metadata: list[Column] = field(default_factory=list)
    learnt: list[Column] = field(default_factory=list)
    decided: dict[int, tuple[str, str]] = field(default_factory=dict)  # role and reason, by the column's position

    @property
    def video(self) -> Column | None:
        return self.unlearnt(VIDEO_NAME)

    @property
    def tracks(self) -> Column | None:
        """The identity column, if it holds a tracker's numbers."""
        column = self.keys.get("identity")
        return column if column and plain_name(column.name).startswith("track") else None

    def unlearnt(self, name: re.Pattern[str]) -> Column | None:
        """Find a column of this name that is not learnt, whether or not it is kept as metadata."""
        learnt = {column.position for column in self.learnt}
        columns = (column for column in self.sheet.columns if column.position not in learnt)
        return next((column for column in columns if name.fullmatch(plain_name(column.name))), None)

    def describe(self, reasons_to_learn: dict[int, str]) -> list[ColumnRole]:
        """Return each column's role and the reason for it."""
        decided = self.decided | {position: ("attribute", reason) for position, reason in reasons_to_learn.items()}
        shown = [column for column in self.sheet.columns if column.name or any(column.values)]
        return [ColumnRole(column.name or column.title, *decided[column.position]) for column in shown]

    def log_unlearnt(self) -> None:
        """Log the columns that are not learnt though no setting asked for that."""
        unstated = {position: role for position, (role, why) in self.decided.items() if not why.startswith("data.")}
        for role, doing in (("metadata", "Keeping as metadata"), ("ignored", "Leaving out")):
            columns = [column for column in self.sheet.columns if unstated.get(column.position) == role]
            if names := ", ".join(column.name for column in columns if column.name):
                log.info(f"{doing} these columns of {self.sheet.file.name}: {names}. See data.attribute_columns.")


def assign_roles(sheet: Sheet, settings: DataSettings) -> Roles:
    """Decide each column's role from the settings, the format, its name and its values."""
    box = find_box_columns(sheet, settings)
    roles = Roles(sheet, _key_columns(sheet, settings, box), box)
    for role, column in roles.keys.items():
        roles.decided[column.position] = ("image" if role == "frame" else role, _key_reason(role, column, settings))
    if box:
        meanings = MEANINGS[box.form] if len(box.columns) == 4 else [", ".join(MEANINGS[box.form])]
        for column, meaning in zip(box.columns, meanings, strict=True):
            roles.decided[column.position] = ("box", f"{meaning}, in pixels")
    stated = _stated_roles(sheet, settings)
    for column in sheet.columns:
        if column.position not in roles.decided:
            roles.decided[column.position] = stated.get(column.position) or _unstated_role(roles, column, settings)
        role, stated_role = roles.decided[column.position][0], stated.get(column.position, ("", ""))[0]
        if role == "attribute":
            roles.learnt.append(column)
        elif "metadata" in (role, stated_role):
            roles.metadata.append(column)
    _settle_shape_label(roles)
    return roles


def _key_columns(sheet: Sheet, settings: DataSettings, box: BoxColumns | None) -> dict[str, Column]:
    keys = find_roles(sheet, settings)
    if "split" not in keys and (flag := flag_column(sheet, settings)):
        keys["split"] = flag
    if "image" not in keys and box and (frame := frame_column(sheet)):
        keys["frame"] = frame
    if "identity" in keys and plain_name(keys["identity"].name) == "id" and not settings.identity_column:
        is_a_task = any(plain_name(column.name) == "annotationid" for column in sheet.columns)
        may_count_rows = bool(sheet.parts) or settings.protocol != "published"
        if sheet.parts and not keys.keys() & {"image", "frame"} and not settings.image_list:
            keys["image"] = keys.pop("identity")  # each split's file may count from 1 again
        elif "image" in keys and (is_a_task or (may_count_rows and _counts_rows(sheet, keys["identity"]))):
            del keys["identity"]
    return keys


def _key_reason(role: str, column: Column, settings: DataSettings) -> str:
    if getattr(settings, f"{role}_column", None):
        return f"data.{role}_column names it"
    if role == "frame":
        return "the number of a frame"
    if column.role:
        return "the format says so"
    if role == "split" and plain_name(column.name) not in ROLE_NAMES[role] and not is_binary(column):
        return "it names splits"
    return "it names images" if role == "image" else "its name"


def _stated_roles(sheet: Sheet, settings: DataSettings) -> dict[int, tuple[str, str]]:
    """Later settings win."""
    roles = {"attribute_columns": "attribute", "categorical": "attribute", "tags": "attribute"}
    roles |= {"metadata": "metadata", "ignore_columns": "ignored"}
    stated = {
        named_column(sheet, name, f"data.{setting}").position: (role, f"data.{setting} names it")
        for setting, role in roles.items()
        for name in getattr(settings, setting)
    }
    if not isinstance(settings.attributes, list):
        return stated
    wanted = [*settings.attributes, *(name for members in settings.groups.values() for name in members)]
    sources = {name.partition(GROUP_MARK)[0] for name in wanted} | set(wanted)
    may_be_tags = not {name.partition(GROUP_MARK)[0] for name in wanted} <= {column.name for column in sheet.columns}
    for column in sheet.columns:
        if stated.get(column.position, ("attribute",))[0] != "attribute" or not column.name:
            continue
        if column.name in sources:
            stated[column.position] = ("attribute", "data.attributes names it")
        elif not may_be_tags or is_binary(column, settings.coding):  # an unused column need not be readable
            stated[column.position] = ("ignored", "data.attributes leaves it out")
    return stated


def _unstated_role(roles: Roles, column: Column, settings: DataSettings) -> tuple[str, str]:
    sheet, name = roles.sheet, plain_name(column.name)
    known = [value for value in column.values if value.casefold() not in UNKNOWN_WORDS]
    has_answers = bool(known) and holds_answers(column, settings.coding)
    if column.role == "size":
        return "box", "the size of the picture that it was drawn on"
    if column.role == "tags" and column.values == ["[]"] and not column.declared_tags:
        return "ignored", "it is empty"
    if column.role in ("attribute", "tags"):
        return "attribute", ""
    if column.role.startswith("frame"):
        return "metadata", "the format says so"
    if column.role == "ignored" or _OF_A_TOOL.fullmatch(name):
        return "ignored", "the labelling tool adds it"
    if not (column.name or any(column.values)):
        return "ignored", "it is empty"
    if _ROW_INDEX.fullmatch(name) and (_counts_rows(sheet, column) or (name == "id" and not has_answers)):
        return "ignored", "it numbers the rows"
    if _REMARKS.fullmatch(name) and not (any(column.values) and is_binary(column)):
        return "ignored", "it holds remarks"
    if _NEVER_LEARNT.fullmatch(name) or (_CONTEXT.fullmatch(name) and known and not has_answers):
        return "metadata", "its name"
    if known and not has_answers and column.name:
        if _MEASURES.fullmatch(name) and all(as_number(value) is not None for value in known):
            return "metadata", "its name, and it holds numbers"
        if all(map(_MOMENT_OR_ADDRESS.fullmatch, known)):
            return "metadata", "it holds dates, times or addresses"
        if holds_images(column) or name in KEY_NAMES - EVERYDAY_WORDS:
            return "ignored", "another column names the image or the person"
        if not sheet.is_ticked and _names_people(column, roles):
            return "metadata", "nearly every track or person has a value of their own"
    if column.role == "context":
        return "ignored", "it is no answer that a person gave"
    return "attribute", ""


def _names_people(column: Column, roles: Roles) -> bool:
    """Whether a column's values belong to one track or identity each, as names do."""
    people = roles.keys.get("identity")
    if people is None or (len(people.values) == len(roles.sheet) and not roles.tracks):
        return False
    separators = r"[|;\[{, ]" if plain_name(column.name).endswith("s") else r"[|;\[{]"
    if any(re.search(separators, value) for value in column.values):  # each person may have other tags too
        return False
    is_known = np.array([value.casefold() not in UNKNOWN_WORDS for value in column.values])[column.codes]
    values, owners = np.unique(np.stack([column.codes, people.codes])[:, is_known], axis=1)
    return len(set(owners)) >= LEAST_TRACKS and len(set(values)) >= 0.8 * len(values)


def _counts_rows(sheet: Sheet, column: Column) -> bool:
    """Whether no number repeats within a file."""
    if not all(value.isdigit() for value in column.values):
        return False
    origins = 0 if sheet.origins is None else sheet.origins
    return len(np.unique(column.codes.astype(np.int64) * max(len(sheet.parts), 1) + origins)) == len(sheet)


def _settle_shape_label(roles: Roles) -> None:
    """A tool gives each box a label, such as person. It is learnt only where the boxes have nothing else."""
    label = roles.keys.get("class")
    if label is None or not (label.role == "class" or (roles.box and not roles.learnt)):
        return
    if len(label.values) == 1:
        del roles.keys["class"]
        roles.decided[label.position] = ("ignored", "every box has the same")
    elif not roles.learnt:
        roles.learnt.append(roles.keys.pop("class"))
