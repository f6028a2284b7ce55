"""TOML files of settings: the presets in configs/ and the user's own."""

import tomllib
from pathlib import Path
from typing import Any

from attrbank.core.errors import AttrbankError, nearest
from attrbank.settings.schema import WEIGHT_FILE_SETTINGS
from attrbank.settings.values import Flat, flatten


def preset_folder(kind: str) -> Path:
    """The presets of a kind (datasets, recipes or studies): inside the installed package, or in the checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "configs"
    return (installed if installed.is_dir() else package.parents[1] / "configs") / kind


def is_preset_name(name: str, kind: str) -> bool:
    return any(path.stem == name.lower() for path in preset_folder(kind).glob("*.toml"))


def find_toml(name: str, kind: str) -> tuple[Path, bool]:
    """The file that `name` stands for, and whether it is a preset."""
    presets = {path.stem: path for path in preset_folder(kind).glob("*.toml")}
    if name.lower() in presets:
        return presets[name.lower()], True
    if Path(name).is_file():
        return Path(name), False
    hint = "" if Path(name).suffix else nearest(name, presets)
    raise AttrbankError(
        f"{name} is neither a file nor a preset.{hint} The preset {kind} are: {', '.join(sorted(presets))}."
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AttrbankError(f"{path} is not valid TOML in UTF-8: {error}") from error


def read_settings(path: Path) -> Flat:
    """The settings in a TOML file. Weight files are relative to it."""
    flat = flatten(read_toml(path), f"{path}: ")
    for name in WEIGHT_FILE_SETTINGS:
        if flat.get(name) and (path.parent / flat[name]).exists():
            flat[name] = str(path.parent / flat[name])
    return flat
