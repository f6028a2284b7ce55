"""What a user asked for: the options that every command shares, and the settings that follow from them."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from attrbank.core.errors import AttrbankError, nearest
from attrbank.core.urls import redacted
from attrbank.settings.presets import find_toml, read_settings
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, assignment, flatten, to_settings, within
from attrbank.store.cache import DEMO_IMAGES, Cache
from attrbank.store.manifest import Manifest

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The command line's options as keywords. `settings` is `--set`, and `from_key` is `--from`."""

    dataset: PathLike | None
    data: PathLike | None
    config: PathLike | Sequence[PathLike] | None
    settings: Mapping[str, Any] | None
    cache: PathLike | None
    bank: PathLike | None
    from_key: str | None
    workers: int | None
    scheduler: str | None
    force: bool


@dataclass(frozen=True)
class Request:
    options: Options
    preset: Flat  # what a data set's preset suggests; an upstream result may overrule it
    explicit: Flat  # what the user stated
    data_root: Path | None
    cache: Cache

    @classmethod
    def parse(cls, options: Options) -> "Request":
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {name!r}.{nearest(name, Options.__annotations__)}")
        preset, explicit, root = _dataset_layers(options.get("dataset"))
        for config in _configs(options):
            explicit |= read_settings(find_toml(config, "recipes")[0])
        explicit |= flatten(options.get("settings") or {})
        if data := options.get("data"):
            root = Path(data).expanduser()
        cache = Cache(Path(options.get("cache") or "cache").expanduser())
        if re.fullmatch("[0-9a-f]+", init := explicit.get("stage1.init") or "") and not Path(init).exists():
            explicit["stage1.init"] = cache.hold(cache.by_key(init)).location
        return cls(options, preset, explicit, root, cache)

    @property
    def force(self) -> bool:
        return self.options.get("force", False)

    def settings(self) -> Settings:
        if "data.name" not in self.explicit:
            raise AttrbankError("Name a data set with --dataset (DATASET= in make): a preset such as demo, or a file.")
        return to_settings(self.preset | self.explicit)

    def settings_over(self, upstream: Manifest) -> Settings:
        """The settings that `upstream` was made with, under those that the user stated."""
        inherited = {name: value for name, value in upstream.settings.items() if not name.startswith("run.")}
        return to_settings(within(self.preset, "run") | inherited | self.explicit)

    def root(self, settings: Settings, made_from: str | None = None) -> Path:
        """Where the data lies: as stated, else in data/<name>, else where an upstream result found it."""
        if self.data_root:
            return self.data_root
        data = settings.data
        if data.format == "demo":
            return self.cache.path / DEMO_IMAGES / f"{data.demo_images}-{data.seed}"
        default = Path("data") / Path(data.name).name
        return Path(made_from) if made_from and not default.exists() and Path(made_from).exists() else default

    def command(self, name: str) -> str:
        """The command `name` with this request's data set and settings, ready to paste."""
        words = ["attrbank", name]
        for option in ("dataset", "data", "cache", *(("bank", "from_key") if name == "refit" else ())):
            if value := self.options.get(option):
                words += [f"--{option.removesuffix('_key')}", redacted(str(value))]
        for config in _configs(self.options):
            words += ["--config", config]
        for setting, value in flatten(self.options.get("settings") or {}).items():
            words += ["--set", assignment(setting, value)]
        return shlex.join(words)


def _configs(options: Options) -> list[str]:
    config = options.get("config") or []
    return [os.fspath(config)] if isinstance(config, str | os.PathLike) else [os.fspath(item) for item in config]


def _dataset_layers(dataset: PathLike | None) -> tuple[Flat, Flat, Path | None]:
    """The suggested settings, the stated ones and the data folder that `--dataset` implies."""
    if dataset is None:
        return {}, {}, None
    path, is_preset = find_toml(os.fspath(dataset), "datasets")
    named = {"data.name": path.stem}
    if is_preset:
        return read_settings(path), named, None
    if path.suffix.lower() == ".toml":
        return {}, named | read_settings(path), path.parent
    return {}, named | {"data.file": str(path.absolute())}, path.parent
