"""The arrays that come with imported features, in files of their own or in the features' archive."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLITS, TEST, TRAIN, VAL
from attrbank.core.log import log
from attrbank.data.codings import cell_label
from attrbank.data.columns import ROLE_NAMES
from attrbank.data.sheets import plain_name
from attrbank.data.splits import flagged_splits, parse_splits
from attrbank.data.text import read_lines
from attrbank.extraction.importing.arrays import members, open_array

ROLES = ("labels", "logits", "split", "identities", "names", "images")


@dataclass(frozen=True)
class Given:
    sources: dict[str, str]  # by role; `paths` is an array of the archive that lists images under another name
    stated: frozenset[str]  # the roles that an option named
    count: int  # the features' rows
    spill: Path

    @classmethod
    def of(cls, features: str, stated: dict[str, str], count: int, spill: Path) -> "Given":
        bundled = members(features)
        sources = {role: features for role in ROLES if role in bundled}
        if paths := [name for name in bundled if plain_name(name).removesuffix("s") in ROLE_NAMES["image"]]:
            sources["paths"] = f"{features}:{paths[0]}"
        flags = [name for name in bundled if flagged_splits(name)]
        if flags and "split" not in sources | stated:
            raise AttrbankError(
                f"{features} has the array {flags[0]}, which may give the splits. If it does, add "
                f"--split {shlex.quote(f'{features}:{flags[0]}')}. If not, name the features as FILE:NAME."
            )
        return cls(sources | stated, frozenset(stated), count, spill)

    def values(self, role: str) -> np.ndarray:
        source = self.sources[role]
        if role not in ("labels", "logits") and Path(source).suffix.lower() == ".txt":
            return np.array(read_lines(Path(source)))
        values = open_array(source, role, self.spill)
        return values.astype(str) if values.dtype.kind == "S" else values

    def per_row(self, role: str) -> np.ndarray | None:
        values = self.values(role) if role in self.sources else None
        if values is not None and len(values) != self.count:
            raise AttrbankError(f"The features have {self.count:,} rows, but the {role} have {len(values):,}.")
        return values

    def texts(self, role: str) -> list[str]:
        values = self.values(role) if role == "names" else self.per_row(role)
        assert values is not None
        return values.astype(str).ravel().tolist()

    def names_are_images(self, attributes: int) -> bool:
        """An archive's `names` may be one for each row."""
        is_bundled = "names" in self.sources and "names" not in self.stated
        return is_bundled and len(self.values("names")) == self.count != attributes

    def image_names(self, attributes: int) -> list[str] | None:
        roles = ["images", "paths", *(["names"] if self.names_are_images(attributes) else [])]
        return next((self.texts(role) for role in roles if role in self.sources), None)

    def split(self) -> np.ndarray | None:
        """From names, from 0, 1 and 2, or from true and false under a name that says of which split."""
        values = self.per_row("split")
        if values is None:
            return None
        source, cells = self.sources["split"], values.ravel().tolist()
        answers = {cell: cell_label(str(cell), "0/1") for cell in set(cells)}
        if set(answers.values()) != {0, 1} and values.dtype != bool:
            return parse_splits(cells, source)
        is_true = np.array([answers[cell] for cell in cells], np.intp)
        name = Path(source).stem if Path(source).expanduser().exists() else source.rpartition(":")[2]
        if flagged := flagged_splits(name):
            log.info(f"Taking true in {source} for {SPLITS[flagged[1]]}, and false for {SPLITS[flagged[0]]}.")
            return np.array(flagged, np.int8)[is_true]
        is_numbered = all(str(cell) in ("0", "1", "0.0", "1.0") for cell in answers)
        if not is_numbered or is_true.mean() > 0.5:
            raise AttrbankError(
                f"The split in {source} has two values, and does not say whether true or 1 means train. Call the array "
                f"or its file is_train, is_val or is_test, or write train, val and test, or {TRAIN}, {VAL} and {TEST}."
            )
        return is_true.astype(np.int8)
