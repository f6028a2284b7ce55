"""Stage 2's work files. Each is written whole by one task, which makes it the unit of resuming."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from attrbank.errors import AttrbankError
from attrbank.store.files import replacing

# Runs those of the named tasks whose file is not there yet, under a progress bar's description and unit.
Stage = Callable[[Mapping[str, Callable[[str], None]], str, str], None]


@dataclass(frozen=True)
class Staging:
    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def has(self, name: str) -> bool:
        return self.path(name).exists()

    def write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with replacing(self.path(name)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def read(self, name: str, entry: str) -> np.ndarray:
        try:
            with np.load(self.path(name)) as archive:
                return archive[entry]
        except (BadZipFile, ValueError, EOFError, KeyError) as error:
            self.path(name).unlink(missing_ok=True)
            raise AttrbankError(f"{self.path(name)} was damaged and has been removed. Run stage 2 again.") from error
