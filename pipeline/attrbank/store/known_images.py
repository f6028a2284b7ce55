"""The images of a model or a bank by digest, so that they are known again under any name."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from attrbank.store.manifest import IMAGE_DIGESTS
from attrbank.store.result import Result


@dataclass(frozen=True)
class KnownImages:
    digests: np.ndarray  # uint64, as `Dataset.row_digests` gives them
    split: np.ndarray
    people: np.ndarray | None = None  # uint64 digests of the identities' names, and 0 for none

    def holds(self, digests: np.ndarray, split: int) -> np.ndarray:
        """Whether each of `digests` is an image of that split."""
        return np.isin(digests, self.digests[self.split == split])

    def write(self, folder: Path) -> None:
        (folder / IMAGE_DIGESTS).write_bytes(
            save({name: array for name, array in vars(self).items() if array is not None})
        )

    @classmethod
    def read(cls, result: Result) -> "KnownImages | None":
        """None for an imported bank, and for a result of the first release, which kept no digests."""
        if IMAGE_DIGESTS not in result.manifest.files:
            return None
        try:
            return cls(**load(result.read(IMAGE_DIGESTS)))
        except (SafetensorError, TypeError) as error:
            raise result.damaged(f"{IMAGE_DIGESTS} does not follow the format ({error})") from error
