"""The images of a model or a bank by digest, so that they are known again under any name."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from attrbank.store.result import IMAGE_DIGESTS, Result


@dataclass(frozen=True)
class KnownImages:
    digests: np.ndarray  # uint64, as `Dataset.row_digests` gives them
    split: np.ndarray
    people: np.ndarray | None = None  # uint64 digests of the identities' names, and 0 for none
    videos: np.ndarray | None = None  # the same of their videos' names
    files: np.ndarray | None = None  # and of their whole files, where they are boxes
    hashes: np.ndarray | None = None  # perceptual, as `Dataset.hashes`
    colours: np.ndarray | None = None  # as `Dataset.colours`
    boxes: np.ndarray | None = None  # as `Dataset.boxes`

    def holds(self, digests: np.ndarray, split: int) -> np.ndarray:
        """Whether each of `digests` is an image of that split."""
        return np.isin(digests, self.digests[self.split == split])

    def joined(self, new: "KnownImages", rows: np.ndarray) -> "KnownImages":
        """With these rows of `new` after its own. An array that only one of them has is filled with blanks."""
        arrays = {}
        for name, old in vars(self).items():
            added = getattr(new, name)
            if old is None and (
                added is None or name in ("people", "hashes", "colours")
            ):  # which would pass for complete
                continue
            like, blank = added if old is None else old, np.nan if name == "boxes" else 0
            old = np.full((len(self.split), *like.shape[1:]), blank, like.dtype) if old is None else old
            added = np.full((len(rows), *like.shape[1:]), blank, like.dtype) if added is None else added[rows]
            arrays[name] = np.concatenate([old, added])
        return KnownImages(**arrays)

    def anonymous(self) -> "KnownImages":
        """The digests and splits alone, in an order that ties none of them to a row of anything else."""
        order = np.lexsort((self.digests, self.split))
        return KnownImages(self.digests[order], self.split[order])

    def write(self, folder: Path) -> None:
        (folder / IMAGE_DIGESTS).write_bytes(
            save({name: array for name, array in vars(self).items() if array is not None})
        )

    @staticmethod
    def is_in(result: Result) -> bool:
        return IMAGE_DIGESTS in result.manifest.files

    @classmethod
    def read(cls, result: Result) -> "KnownImages | None":
        """None for a bank that was imported without its images, and for a result of the first release."""
        if not cls.is_in(result):
            return None
        try:
            return cls(**load(result.read(IMAGE_DIGESTS)))
        except (SafetensorError, TypeError) as error:
            raise result.damaged(f"{IMAGE_DIGESTS} does not follow the format ({error})") from error
