"""Where a result's inputs lay on this machine.

That is kept beside its folder and not in it, so that a shared result gives away no path and can point at none.
"""

from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from attrbank.settings.schema import LABEL_FILE_SETTINGS, WEIGHT_FILE_SETTINGS
from attrbank.store.files import leaves_folder, write_json

PATH_SETTINGS = LABEL_FILE_SETTINGS + WEIGHT_FILE_SETTINGS


def hints_path(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.paths.json"


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """With each path cut to its last name, unless it is a label file's place within the data folder."""
    cut = {
        name: PureWindowsPath(value).name  # which takes either slash as a separator
        for name in PATH_SETTINGS
        if isinstance(value := settings.get(name), str) and (name in WEIGHT_FILE_SETTINGS or leaves_folder(value))
    }
    return settings | cut


def write_hints(folder: Path, settings: dict[str, Any], locations: dict[str, str]) -> None:
    if hints := locations | {name: settings[name] for name in PATH_SETTINGS if settings.get(name)}:
        write_json(hints_path(folder), hints)


def read_hints(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The settings that name files, and the other locations. Nothing needs them, so a lost file gives none."""
    hints = {}
    with suppress(OSError, msgspec.DecodeError):
        hints = msgspec.json.decode(hints_path(folder).read_bytes(), type=dict[str, str])
    return {name: hints.pop(name) for name in PATH_SETTINGS if name in hints}, hints
