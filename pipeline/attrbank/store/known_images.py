"""The images that a model was trained and tuned on, by digest, so that no figure includes them unasked."""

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

    def holds(self, digests: np.ndarray, split: int) -> np.ndarray:
        """Whether each of `digests` is an image of that split."""
        return np.isin(digests, self.digests[self.split == split])

    def write(self, folder: Path) -> None:
        (folder / IMAGE_DIGESTS).write_bytes(save({"digests": self.digests, "split": self.split}))

    @classmethod
    def read(cls, result: Result) -> "KnownImages | None":
        """None for a model or export of the first release, which kept no digests."""
        if IMAGE_DIGESTS not in result.manifest.files:
            return None
        try:
            return cls(**load(result.read(IMAGE_DIGESTS)))
        except (SafetensorError, TypeError) as error:
            raise result.damaged(f"{IMAGE_DIGESTS} does not follow the format ({error})") from error
