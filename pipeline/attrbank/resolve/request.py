"""What a user asked for: the options, parsed once, and the settings that follow from them."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrbank.answers.file import AnswersFile, default_path
from attrbank.core.messages import AttrbankError
from attrbank.core.phrases import parse_descriptions
from attrbank.core.text import is_url, redacted
from attrbank.data.sources.footage import footage_files
from attrbank.settings.schema import LABEL_FILE_SETTINGS, TABLE_SETTINGS, DataSettings, Settings
from attrbank.settings.values import (
    Flat,
    assignment,
    checked,
    find_toml,
    flatten,
    is_preset_name,
    read_settings,
    to_settings,
    within,
    without,
)
from attrbank.store.cache import DEMO_IMAGES, VIDEO_CROPS, Cache
from attrbank.store.files import file_digest, json_digest
from attrbank.store.result import KEY_LENGTH, Manifest, without_paths

if TYPE_CHECKING:
    from attrbank.answers.datasets import DatasetRecord
    from attrbank.execution.workers import Workers

PathLike = str | os.PathLike[str]
RECIPE_FOR_WORDS = "siglip"


@dataclass(frozen=True)
class Request:
    """Settings come in three layers, and later ones win."""

    preset: Flat  # what a data set's preset suggests; an upstream result may overrule it
    recipe: Flat  # the data set's name and file, and the TOML files; its later stages' settings travel with a result
    assigned: Flat  # by --set; a later stage's setting holds for this command alone
    cache: Cache
    dataset: str | None = None
    configs: Sequence[str] = ()
    described: Mapping[str, str] = field(default_factory=dict)  # by --describe
    data_folder: Path | None = None  # --data
    file_folder: Path | None = None  # where the file that --dataset names lies
    bank: str | None = None
    from_key: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    force: bool = False
    answers: AnswersFile = field(default_factory=lambda: AnswersFile(None))
    record: "DatasetRecord | None" = None  # what the answers file has of the data set

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Request":
        dataset, data, bank = (_text(options.get(name)) for name in ("dataset", "data", "bank"))
        preset, recipe, file_folder = _dataset_layers(dataset)
        configs = _configs(options.get("config"))
        for config in configs:
            recipe |= read_settings(find_toml(config, "recipes")[0])
        assigned = flatten(options.get("settings") or {}) | footage_settings(options) | _precision(options)
        described = parse_descriptions(options.get("describe") or ())
        if described:
            layer = assigned if "data.phrases" in assigned else recipe
            layer["data.phrases"] = layer.get("data.phrases", {}) | checked("data.phrases", described)
        if (recipe | assigned).get("data.phrases"):
            recipe = _recipe_for_words(recipe) | recipe
        return cls(
            preset=preset,
            recipe=recipe,
            assigned=assigned,
            described=described,
            cache=cache_at(options.get("cache")),
            dataset=dataset,
            configs=configs,
            data_folder=Path(data).expanduser() if data else None,
            file_folder=file_folder,
            bank=bank,
            from_key=_text(options.get("from_key")),
            workers=options.get("workers"),
            scheduler=options.get("scheduler"),
            force=options.get("force", False),
            answers=answers_at(options.get("cache"), options.get("answers"), options.get("no_answers", False)),
        )

    @property
    def stated(self) -> Flat:
        return self.recipe | self.assigned

    @property
    def dataset_path(self) -> Path | None:
        """The file or folder that `--dataset` names, or None for a preset."""
        return Path(self.dataset).expanduser().absolute() if self.dataset and self.file_folder else None

    @property
    def has_usual_answers(self) -> bool:
        return self.answers.path == default_path(self.cache.path)

    def with_record(self, record: "DatasetRecord") -> "Request":
        """Suggest the data set's recorded phrases, unless others are stated or the recipe cannot read any."""
        suggested = self.preset | _recipe_for_words(self.recipe)
        reads_phrases = (suggested | self.stated).get("stage1.method") == "queries"
        if not (record.phrases and reads_phrases) or "data.phrases" in self.stated:
            return replace(self, record=record)
        exclusive = list(dict.fromkeys(self.preset.get("data.exclusive", []) + record.exclusive))
        return replace(
            self, record=record, preset=suggested | {"data.phrases": record.phrases, "data.exclusive": exclusive}
        )

    def describing(self, phrases: Mapping[str, str]) -> "Request":
        """Return it with these phrases, and the recipe that they imply."""
        return replace(self, recipe=_recipe_for_words(self.recipe) | self.recipe | {"data.phrases": dict(phrases)})

    def settings(self) -> Settings:
        """Those that follow from the options alone."""
        if "data.name" not in self.stated:
            raise AttrbankError("Name a data set with --dataset (DATASET= in make): a preset such as demo, or a file.")
        return to_settings(self.preset | self.stated)

    def settings_over(self, upstream: Manifest) -> Settings:
        """The settings that `upstream` holds, under those that the user stated."""
        inherited = without(upstream.settings, "run")
        for name, bare in without_paths(inherited).items():
            if name in LABEL_FILE_SETTINGS and inherited[name] and not Path(inherited[name]).exists():
                inherited[name] = bare  # the data has moved, and its files are sought in its new folder
        return to_settings(within(self.preset, "run") | inherited | self.stated)

    def apart_from_table(self) -> tuple["Request", Flat]:
        """For a command that takes a table: a `--set` that says how to read one is about that table, not the bank."""
        reading = {name: value for name, value in self.assigned.items() if name in TABLE_SETTINGS}
        others = {name: value for name, value in self.assigned.items() if name not in TABLE_SETTINGS}
        return replace(self, assigned=others), reading

    def root(self, settings: Settings, made_from: str | None = None) -> Path:
        """Where the data lies: as stated, else in data/<name>, else where an upstream result found it."""
        data = settings.data
        if footage_files(data):
            return self.crops_folder(data)
        if stated := self.data_folder or self.file_folder:
            return stated
        if data.format == "demo":
            return self.cache.path / DEMO_IMAGES / f"{data.demo_images}-{data.seed}"
        default = Path("data") / Path(data.name).name
        if made_from and not default.exists() and Path(made_from).exists():
            return Path(made_from)
        return default

    def crops_folder(self, data: DataSettings) -> Path:
        """Where the crops of a data set's videos or whole photos are cut."""
        return self.cache.path / VIDEO_CROPS / _crops_key(data)

    def digest(self, *others: Any) -> str:
        """Equal where the same options are given in the same folder."""
        named = [self.dataset, self.configs, self.described, self.assigned, self.bank, self.from_key]
        return json_digest([*named, str(self.data_folder), str(self.cache.path), str(Path.cwd()), *others])

    def open_workers(self, default: int) -> "AbstractContextManager[Workers]":
        from attrbank.execution.workers import open_workers

        return open_workers(self.workers, self.scheduler, default)

    def command(self, name: str) -> str:
        """The command `name` with this request's data set and settings, ready to paste."""
        cache = None if self.cache.path == Path("cache") else self.cache.path
        options = [("--dataset", self.dataset), ("--data", self.data_folder), ("--cache", cache)]
        options += [("--answers", None if self.has_usual_answers else self.answers.path)]
        if name == "refit":
            options += [("--bank", self.bank), ("--from", self.from_key)]
        options += [("--config", config) for config in self.configs]
        options += [("--describe", f"{name}={phrase}") for name, phrase in self.described.items()]
        options += [("--set", assignment(*setting)) for setting in self.assigned.items()]
        words = [word for option, value in options if value for word in (option, redacted(str(value)))]
        return shlex.join(["attrbank", *name.split(), *words, *["--no-answers"] * (self.answers.path is None)])


def cache_at(path: PathLike | None) -> Cache:
    """Return the cache in this folder, or else in ./cache."""
    return Cache(Path(path or "cache").expanduser())


def answers_at(cache: PathLike | None, path: PathLike | None, is_off: bool) -> AnswersFile:
    """Return the answers file at `path`, or else the one beside the cache."""
    if path and is_off:
        raise AttrbankError("Give --answers or --no-answers, not both.")
    folder = cache_at(cache).path
    if path and Path(path).expanduser().resolve().is_relative_to(folder.resolve()):
        raise AttrbankError(f"The answers file {path} lies in the cache, which may be deleted. Name one outside it.")
    return AnswersFile(None if is_off else Path(path).expanduser() if path else default_path(folder))


def _recipe_for_words(recipe: Flat) -> Flat:
    """Phrases imply a recipe, unless one has been named."""
    return {} if within(recipe, "model", "stage1") else read_settings(find_toml(RECIPE_FOR_WORDS, "recipes")[0])


def footage_settings(options: Mapping[str, Any]) -> Flat:
    """The settings that --boxes, --first-frame, --detect and --detector stand for."""
    boxes, detector = options.get("boxes"), _text(options.get("detector"))
    if boxes and (options.get("detect") or detector):
        raise AttrbankError("--boxes takes the place of a detector. Give it, or --detect and --detector, not both.")
    if detector and Path(detector).expanduser().is_dir():
        detector = str(Path(detector).expanduser().absolute())
    given = {
        "data.boxes": boxes and str(Path(boxes).expanduser().absolute()),
        "data.first_frame": options.get("first_frame"),
        "data.detect": options.get("detect"),
        "data.detector": detector,
    }
    return flatten({name: value for name, value in given.items() if value is not None})


def _precision(options: Mapping[str, Any]) -> Flat:
    """The setting that --precision stands for."""
    return flatten({"run.precision": options["precision"]}) if options.get("precision") else {}


def _crops_key(data: DataSettings) -> str:
    """A detector's files are known by their sizes and dates here, since reading them for each command takes long."""
    if not data.boxes:
        files = sorted(Path(data.detector).glob("*")) if Path(data.detector).is_dir() else []
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return json_digest([data.file, data.detect, data.detector, stamps, data.least_confidence])[:KEY_LENGTH]
    reading: list[object] = [data.first_frame, data.encoding, data.sheet, data.box_columns, data.box_format]
    reading += [data.box_classes, data.least_confidence]
    boxes = Path(data.boxes)
    files = sorted(filter(Path.is_file, boxes.rglob("*"))) if boxes.is_dir() else [boxes]
    digests = [(file.relative_to(boxes).as_posix(), file_digest(file)) for file in files if file.exists()]
    return json_digest([data.file, digests, reading])[:KEY_LENGTH]


def _text(value: PathLike | None) -> str | None:
    return os.fspath(value) if value else None


def _configs(config: PathLike | Sequence[PathLike] | None) -> list[str]:
    listed = [config] if isinstance(config, str | os.PathLike) else config or []
    return [os.fspath(item) for item in listed if item]


def _dataset_layers(dataset: str | None) -> tuple[Flat, Flat, Path | None]:
    """The suggested settings, the stated ones and the data folder that `--dataset` implies."""
    if dataset is None:
        return {}, {}, None
    if is_url(dataset):
        raise AttrbankError("--dataset takes files on this machine. Record a stream first, or give it to `predict`.")
    folder = Path(dataset).expanduser()
    if folder.is_dir() and not is_preset_name(dataset, "datasets"):
        return {}, {"data.name": folder.resolve().name, "data.file": str(folder.absolute())}, folder
    path, is_preset = find_toml(dataset, "datasets")
    named = {"data.name": path.stem}
    if is_preset:
        return read_settings(path), named, None
    if path.suffix.lower() == ".toml":
        return {}, named | read_settings(path), path.parent
    return {}, named | {"data.file": str(path.absolute())}, path.parent
