"""Settings as a flat mapping of `section.key` to value, from the command line and from TOML files."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from attrbank.core.messages import MAX_DEPTH, AttrbankError, check_depth, nearest, too_deep
from attrbank.settings.schema import WEIGHT_FILE_SETTINGS, Settings

Flat = dict[str, Any]
Parameter = bool | int | float | str | None

PARAMETERS = "refit.parameters"  # a table, whose entries may be set singly as refit.parameters.NAME
MAX_TOML_BYTES = 10_000_000
_DEEP_KEY = re.compile(rf"(?:^|[{{,])(?:[^.=,{{#\n]++\.){{{MAX_DEPTH}}}", re.MULTILINE)


@cache
def setting_types() -> dict[str, Any]:
    """Return the type of each `section.key`."""
    return {
        f"{section.name}.{setting.name}": setting.type
        for section in msgspec.structs.fields(Settings)
        for setting in msgspec.structs.fields(section.type)
    }


def checked(name: str, value: Any, source: str = "") -> Any:
    """`value` as the type of the setting `name`. Text is read as on the command line."""
    types = setting_types()
    if name.startswith(f"{PARAMETERS}."):
        return _parameter(name, value, source)
    if name not in types:
        same_key = [known for known in types if known.partition(".")[2] == name.rpartition(".")[2]]
        raise AttrbankError(f"{source}There is no setting {name}.{nearest(name, same_key or types)}")
    if hasattr(value, "tolist"):  # NumPy scalars, as from np.logspace
        value = value.tolist()
    errors = []
    for reading in _readings(value):
        try:
            converted = msgspec.convert(reading, types[name])
        except msgspec.ValidationError as error:
            errors.append(error)
            continue
        if name == PARAMETERS:
            return {key: _parameter(f"{name}.{key}", each, source) for key, each in converted.items()}
        return converted
    # A reading of the right type that is out of range says more than one of the wrong type.
    errors.sort(key=lambda error: ", got `" in str(error))
    raise AttrbankError(f"{source}{name} cannot be {value!r}: {_expectation(types[name]) or errors[0]}.")


def _parameter(name: str, value: Any, source: str) -> Any:
    """Return a parameter of a user's loss or head, which a manifest must be able to hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    with suppress(msgspec.ValidationError):
        value = msgspec.convert(_literal(value) if isinstance(value, str) else value, Parameter | list[Parameter])
        if msgspec.json.decode(msgspec.json.encode(value)) == value:  # JSON has no NaN and no infinity
            return value
    raise AttrbankError(f"{source}{name} cannot be {value!r}: expected a finite number, a text, a flag or a list.")


def _readings(value: Any) -> Iterator[Any]:
    if not isinstance(value, str):
        yield str(value) if hasattr(value, "__fspath__") else value
        return
    if value.lower() == "none":
        yield None
    yield _literal(value)
    yield value
    items = [item.strip() for item in value.strip("[]").split(",")]
    yield items
    yield [_literal(item) for item in items]


def _literal(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    with suppress(ValueError):
        return float(text)  # TOML refuses .5
    return text


def _expectation(kind: Any) -> str | None:
    info = msgspec.inspect.type_info(kind)
    if isinstance(info, msgspec.inspect.LiteralType):
        return "expected one of " + ", ".join(map(str, info.values))
    return None


def flatten(tables: Mapping[str, Any], source: str = "", joined: bool = True) -> Flat:
    """Check `{section: {key: value}}` or `{"section.key": value}`, and return the second form.

    `source` names the file that they were stored in, if any. Single parameters are `joined` into their table.
    """
    flat = {}
    for name, entry in tables.items():
        nested = isinstance(entry, Mapping) and "." not in name
        flat.update({f"{name}.{key}": value for key, value in entry.items()} if nested else {name: entry})
    flat = without_removed(flat) if source else flat
    flat = {name: checked(name, value, source) for name, value in flat.items()}
    return _with_parameters_joined(flat) if joined else flat


def _with_parameters_joined(flat: Flat) -> Flat:
    single = {name: value for name, value in flat.items() if name.startswith(f"{PARAMETERS}.")}
    if not single:
        return flat
    table = flat.get(PARAMETERS, {}) | {name.removeprefix(f"{PARAMETERS}."): value for name, value in single.items()}
    return {name: value for name, value in flat.items() if name not in single} | {PARAMETERS: table}


def without_removed(stored: Flat) -> Flat:
    """Settings that an earlier release stored, with those that have been removed since in today's terms."""
    flat = dict(stored)
    if flat.pop("data.train_on_val", False):
        flat["data.train_on"] = "train+val-once"
    return flat


def to_settings(flat: Flat) -> Settings:
    """Return typed settings, with the defaults of those that `flat` lacks."""
    tables: dict[str, Flat] = {}
    for name, value in _with_parameters_joined(flat).items():
        section, _, key = name.partition(".")
        tables.setdefault(section, {})[key] = value
    try:
        return msgspec.convert(tables, Settings)
    except msgspec.ValidationError as error:
        raise AttrbankError(f"These settings are not valid: {error}. Were they made by a newer attrbank?") from error


def to_flat(settings: Settings) -> Flat:
    """Return every setting by its `section.key`."""
    tables = msgspec.to_builtins(settings)
    return {f"{section}.{key}": value for section, table in tables.items() for key, value in table.items()}


def within(flat: Flat, *sections: str) -> Flat:
    """The settings of these sections. A setting's full name stands for it alone."""
    return {name: value for name, value in flat.items() if name in sections or name.partition(".")[0] in sections}


def without(flat: Flat, *sections: str) -> Flat:
    """The settings outside these sections."""
    return {name: value for name, value in flat.items() if name.partition(".")[0] not in sections}


def assignment(name: str, value: Any) -> str:
    """The `section.key=value` that sets this value on the command line."""
    is_words = isinstance(value, list) and all(isinstance(item, str) for item in value)
    plain = ",".join(value) if is_words else "none" if value is None else value
    with suppress(AttrbankError):
        if isinstance(plain, str) and checked(name, plain.strip()) == value:
            return f"{name}={plain}"
    return f"{name}={msgspec.json.encode(value).decode()}"


def set_options(flat: Flat) -> str:
    """The --set options that give these settings, safe to paste into a shell."""
    return shlex.join(word for setting in flat.items() for word in ("--set", assignment(*setting)))


def assignments(flat: Flat) -> str:
    """List these settings for a message."""
    return ", ".join(assignment(name, value) for name, value in flat.items())


def backbone_name(flat: Flat) -> str:
    """Name a result's backbone, or the members that it joins."""
    return " + ".join(flat.get("model.members") or [str(flat.get("model.backbone"))])


def preset_folder(kind: str) -> Path:
    """The presets of a kind (datasets, recipes or studies): inside the installed package, or in the checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "configs"
    return (installed if installed.is_dir() else package.parents[1] / "configs") / kind


def is_preset_name(name: str, kind: str) -> bool:
    """Return whether a preset of this kind has that name, in any letter case."""
    return any(path.stem == name.lower() for path in preset_folder(kind).glob("*.toml"))


def find_toml(name: str, kind: str) -> tuple[Path, bool]:
    """The file that `name` stands for, and whether it is a preset."""
    presets = {path.stem: path for path in preset_folder(kind).glob("*.toml")}
    if name.lower() in presets:
        return presets[name.lower()], True
    if Path(name).is_file():
        return Path(name), False
    hint = "" if Path(name).suffix else nearest(name, presets, or_list=False)
    raise AttrbankError(
        f"{name} is neither a file nor a preset.{hint} The preset {kind} are: {', '.join(sorted(presets))}."
    )


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, with or without a byte order mark."""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise AttrbankError(f"{path} is over the limit of {MAX_TOML_BYTES:,} bytes for a TOML file.")
        text = path.read_text(encoding="utf-8-sig")
        if _DEEP_KEY.search(text):  # on which tomllib takes quadratic time
            raise too_deep(path)
        content = tomllib.loads(text)
    except RecursionError as error:
        raise too_deep(path) from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AttrbankError(f"{path} is not valid TOML in UTF-8: {error}") from error
    check_depth(content, path)
    return content


def read_settings(path: Path) -> Flat:
    """The settings in a TOML file. Weight files are relative to it."""
    flat = flatten(read_toml(path), f"{path}: ")
    for name in WEIGHT_FILE_SETTINGS:
        if flat.get(name) and (path.parent / flat[name]).exists():
            flat[name] = str(path.parent / flat[name])
    return flat
