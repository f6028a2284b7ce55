"""Stage 2's work files. Each is written whole by one task, which makes it the unit of resuming."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.store.files import replacing

Arrays = Mapping[str, np.ndarray]
Tasks = Mapping[str, Callable[[], Arrays]]  # by the name of the file that holds their arrays
# Runs those of the named tasks whose file is not there yet, under a progress bar's description and unit.
Stage = Callable[[Tasks, str, str], None]


@dataclass(frozen=True)
class Staging:
    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def has(self, name: str) -> bool:
        return self.path(name).exists()

    def write(self, name: str, arrays: Arrays) -> None:
        with replacing(self.path(name)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def run(self, tasks: Tasks) -> None:
        """Run the tasks in turn, writing each one's file while the next computes."""
        with ThreadPoolExecutor(1) as writer:
            writing = None
            for name, compute in tasks.items():
                arrays = compute()
                if writing:
                    writing.result()
                writing = writer.submit(self.write, name, arrays)
            if writing:
                writing.result()

    def read(self, name: str, entry: str) -> np.ndarray:
        try:
            # Opened here: NumPy leaves a damaged file open, and Windows could then not delete it.
            with self.path(name).open("rb") as file, np.load(file) as archive:
                return archive[entry]
        except (BadZipFile, ValueError, EOFError, KeyError) as error:
            self.path(name).unlink(missing_ok=True)
            raise AttrbankError(f"{self.path(name)} was damaged and has been removed. Run stage 2 again.") from error
