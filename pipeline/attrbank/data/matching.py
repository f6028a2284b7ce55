"""Finding one list's images in another, though their paths start from different folders."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.images import is_image_name
from attrbank.data.locate import folded


class PathIndex:
    def __init__(self, known: Sequence[str]) -> None:
        self.whole: dict[str, list[int]] = defaultdict(list)
        self.endings: dict[str, list[int]] = defaultdict(list)
        for index, endings in enumerate(map(_endings, known)):
            self.whole[endings[0]].append(index)
            for ending in endings:
                self.endings[ending].append(index)

    def find(self, path: str) -> list[int]:
        """The known paths that equal `path`, or else end in it, or else are the longest ending of it."""
        endings = _endings(path)
        candidates = [self.whole.get(endings[0]), self.endings.get(endings[0]), *map(self.whole.get, endings[1:])]
        return next(filter(None, candidates), [])

    def find_all(self, paths: Sequence[str], among: str) -> np.ndarray:
        """The index of each path, which must match exactly one known path that no other matches."""
        first: dict[int, str] = {}
        problems = []
        for path in paths:
            matches = self.find(path)
            if len(matches) != 1:
                problems.append(
                    f"{path} fits {len(matches)} of them; give more of its path" if matches else f"{path} is not there"
                )
            elif matches[0] in first:
                problems.append(f"{path} is listed twice")
            else:
                first[matches[0]] = path
        if problems:
            raise AttrbankError(listing(f"These images cannot be matched with those of {among}:", problems))
        return np.array(list(first), np.int64)


def path_steps(path: str) -> list[str]:
    """Its folders and name, as they compare."""
    return [step for step in folded(path).replace("\\", "/").split("/") if step not in ("", ".", "..")]


def _endings(path: str) -> list[str]:
    steps = path_steps(path)
    return ["/".join(steps[start:]) for start in range(len(steps))] or [""]


def without_extension(path: str) -> str:
    return path.rpartition(".")[0] if is_image_name(path) else path
