"""The seam for a value of `stage1.method`. A new one is a file with a `Method`, and an entry in `stages.METHODS`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from attrbank.data.dataset import Dataset
from attrbank.resolve.request import Request
from attrbank.settings.schema import Settings
from attrbank.store.result import Result


@dataclass(frozen=True)
class Job:
    """A stage to run on a data set."""

    request: Request
    settings: Settings
    dataset: Dataset


@dataclass(frozen=True)
class Start:
    """The models that stage 1 builds on."""

    first_round: Result | None
    members: list[Result]


class Method(ABC):
    def members(self, job: Job) -> list[Job | Result]:
        """Return the models that this one joins: each as it is cached, or as the job that makes it."""
        return []

    @abstractmethod
    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        """Write the model's files."""

    @abstractmethod
    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        """Write the bank's arrays."""
