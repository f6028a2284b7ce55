"""Where a detector of transformers lies, what it can find, and what a key holds of it. It imports without torch."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from attrbank.core.messages import AttrbankError, nearest
from attrbank.network.hub import HubFile
from attrbank.settings.schema import DataSettings
from attrbank.store.files import file_digest, json_digest

CONFIG, PROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
PERSON = "person"
SOUND_IN_INT8 = ("facebook/detr-resnet-50",)  # as measured; network/int8_resnet.py must be able to write its backbone


class _Config(msgspec.Struct):
    id2label: dict[int, str]


@dataclass(frozen=True)
class DetectorChoice:
    name: str  # a repository of the hub, or a folder
    wanted: str  # the class to find
    least_score: float | None  # None for what suits this kind of model

    @classmethod
    def of(cls, settings: DataSettings) -> "DetectorChoice":
        return cls(settings.detector, settings.detect or PERSON, settings.least_confidence)

    def path(self, file: str) -> Path:
        """Return one of its files, which is downloaded if need be."""
        if hub_file := self._on_hub(file):
            return hub_file.path()
        if not (path := Path(self.name, file)).is_file():
            raise AttrbankError(
                f"The detector {self.name} has no {file}. Save both its model and its processor with `save_pretrained`."
            )
        return path

    @property
    def is_sound_in_int8(self) -> bool:
        return self.name in SOUND_IN_INT8 and not Path(self.name).is_dir()

    @cached_property
    def classes(self) -> list[int]:
        """The model's numbers for the wanted class."""
        try:
            labels = msgspec.json.decode(self.path(CONFIG).read_bytes(), type=_Config).id2label
        except msgspec.DecodeError as error:
            raise AttrbankError(f"The {CONFIG} of {self.name} names no classes ({error}).") from error
        if numbers := [number for number, label in labels.items() if label.casefold() == self.wanted.casefold()]:
            return numbers
        advice = nearest(self.wanted, labels.values())
        raise AttrbankError(f"The detector {self.name} has no class {self.wanted!r} for --detect.{advice}")

    @cached_property
    def digest(self) -> str:
        """A digest of all that its boxes depend on, and not of its name."""
        classes, hub_file = self.classes, self._on_hub(WEIGHTS)
        weights = (hub_file and hub_file.sha256()) or file_digest(self.path(WEIGHTS))
        settings = [file_digest(self.path(file)) for file in (CONFIG, PROCESSOR)]
        return json_digest([weights, settings, classes, self.least_score])

    def _on_hub(self, file: str) -> HubFile | None:
        if Path(self.name).is_dir():
            return None
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.name):
            raise AttrbankError(f"--detector {self.name} is no folder, and no name on the hub such as OWNER/MODEL.")
        return HubFile(self.name, file)
