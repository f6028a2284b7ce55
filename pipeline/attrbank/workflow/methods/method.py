"""The seam for a value of `stage1.method`. A new one is a file with a `Method`, and an entry in `stages.METHODS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from attrbank.bank.reader import BankReader
from attrbank.core.messages import needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.look_alikes import RowReader
from attrbank.extraction.addition import NewRows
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
    # Where the backbone is frozen: gives the pooled features of any images, before they have splits.
    frozen_features: Callable[[Request, Settings, Dataset], RowReader] | None = None

    def check(self, settings: Settings) -> None:  # noqa: B027
        """Refuse settings that it cannot follow, before any image is read."""

    def members(self, job: Job) -> list[Job | Result]:
        """Return the models that this one joins: each as it is cached, or as the job that makes it."""
        return []

    @abstractmethod
    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        """Write the model's files."""

    @abstractmethod
    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        """Write the bank's arrays."""

    def new_rows(self, job: Job, model: Result, bank: BankReader) -> Iterator[NewRows]:
        """Yield the rows of the job's images, which are joining the model's bank."""
        with needs_extra("Adding images"):
            from attrbank.extraction.new_rows import through_network
        return through_network(bank, model, job.dataset, job.settings.run)
