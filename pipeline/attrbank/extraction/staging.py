"""The work files of a pass over images. Each is written whole by one task, which makes it the unit of resuming."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from attrbank.core.messages import AttrbankError, log
from attrbank.execution.workers import Workers
from attrbank.store.files import replacing, writing_npy

Arrays = Mapping[str, np.ndarray]
Tasks = Mapping[str, Callable[[], Arrays]]  # by the name of the file that holds their arrays
LEAST_ROUNDS, MOST_IN_TURN = 8, 8  # enough rounds to share work evenly and to show progress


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

    def fill(self, tasks: Tasks, workers: Workers, description: str, unit: str) -> None:
        """Run the tasks whose file is not there yet."""
        names = [name for name in tasks if not self.has(name)]
        if len(names) < len(tasks):
            log.info(f"Resuming: {len(tasks) - len(names)} of {len(tasks)} {unit} are done.")
        # A worker that takes several at once can write one while it computes the next.
        size = min(max(len(names) // (workers.count * LEAST_ROUNDS), 1), MOST_IN_TURN)
        groups = [{name: tasks[name] for name in names[start : start + size]} for start in range(0, len(names), size)]
        pending = [partial(self.run, group) for group in groups]
        workers.run(pending, description, unit if size == 1 else f"sets of {size} {unit}", fresh=True)

    def gather(self, names: list[str], entry: str) -> Path:
        """Join an entry of these files by rows, into an .npy file that can be mapped."""
        path, first = self.folder / f"{entry}.npy", self.read(names[0], entry)
        count = len(first) * (len(names) - 1) + len(self.read(names[-1], entry))  # only the last may be short
        with writing_npy(path, (count, *first.shape[1:]), first.dtype.name) as file:
            for name in names:
                file.write(self.read(name, entry).tobytes())
        return path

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

    def entries(self, name: str) -> list[str]:
        """Return the names of the arrays in a file."""
        with self._opened(name) as archive:
            return list(archive)

    def read(self, name: str, entry: str) -> np.ndarray:
        with self._opened(name) as archive:
            return archive[entry]

    @contextmanager
    def _opened(self, name: str) -> Iterator[Arrays]:
        try:
            # Opened here: NumPy leaves a damaged file open, and Windows could then not delete it.
            with self.path(name).open("rb") as file, np.load(file) as archive:
                yield archive
        except (BadZipFile, ValueError, EOFError, KeyError) as error:
            self.path(name).unlink(missing_ok=True)
            raise AttrbankError(
                f"{self.path(name)} was damaged and has been removed. Run the command again."
            ) from error
