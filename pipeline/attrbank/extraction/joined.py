"""Banks of the same images as one feature source: each row is their rows end to end."""

from collections.abc import Iterator, Sequence

import numpy as np

from attrbank.bank.builder import FeatureRows, FeatureSource
from attrbank.bank.format import SPARE, Member, Quantiser, StoredArray
from attrbank.bank.reader import BankReader
from attrbank.bank.writer import ArrayWriter
from attrbank.core.labels import SIDES
from attrbank.data.dataset import Dataset
from attrbank.store.result import Result


class JoinedSource(FeatureSource):
    """The banks must be of one data set and one plan of rows, which equal stage-2 settings give them."""

    is_shared = False

    def __init__(self, model: Result, banks: Sequence[BankReader]) -> None:
        self.banks, self.backbone = banks, model.manifest.digest
        self.pooled = [bank.array("images/pooled") for bank in banks]
        self.members = [
            Member(bank.meta.feature_dim, pooled.shape[1], bank.meta.is_frozen)
            for bank, pooled in zip(banks, self.pooled, strict=True)
        ]
        self.dim = sum(member.feature_dim for member in self.members)
        self._loaded: tuple[int, np.ndarray] | None = None  # the builder takes one attribute after another

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        quantiser = self._quantiser().of(attribute)
        return quantiser.decode(self.codes(attribute, images, quantiser)[0])

    def codes(self, attribute: int, images: np.ndarray, quantiser: Quantiser) -> tuple[np.ndarray, int]:
        if self._loaded is None or self._loaded[0] != attribute:
            self._loaded = attribute, np.hstack([_codes_by_image(bank, attribute) for bank in self.banks])
        return self._loaded[1][images], 0

    def stage1(self, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
        biases = np.stack([bank.read("stage1/bias") for bank in self.banks], axis=1)
        return {
            "logits": np.mean([bank.stage1_logits for bank in self.banks], axis=0),
            "weight": self._joined("stage1/weight") / len(self.banks),
            "bias": biases.mean(axis=1),
            "member_bias": biases,
        }

    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        return self._quantiser()

    def augmented(self, attribute: int) -> FeatureRows | None:
        first = self.banks[0]
        if not first.meta.has_augmented:
            return None
        codes = np.hstack(
            [np.concatenate([bank.side(attribute, label).read() for label in (0, 1)]) for bank in self.banks]
        )
        images, steps = (
            np.concatenate([read(attribute, 0), read(attribute, 1)]) for read in (first.row_images, first.row_steps)
        )
        return FeatureRows(codes, images, steps).take(steps >= 0)

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        rows = np.arange(count)
        shape = (count, sum(member.pooled_dim for member in self.members))
        writer.float16("images/pooled", shape, lambda part: np.hstack([each.take(rows[part]) for each in self.pooled]))
        for bank in [bank for bank in self.banks if bank.has("images/heat_maps")][:1]:
            writer.array("images/heat_maps", bank.array("images/heat_maps").read())

    def _quantiser(self) -> Quantiser:
        return Quantiser(
            self._joined("quantisation/scale"), self._joined("quantisation/offset"), self.banks[0].meta.dtype
        )

    def _joined(self, name: str) -> np.ndarray:
        return np.hstack([bank.read(name) for bank in self.banks])


def _codes_by_image(bank: BankReader, attribute: int) -> np.ndarray:
    """An attribute's un-augmented codes of every image; zeros for one that the bank has no row of."""
    if bank.meta.shared_features:
        return bank.quantiser(attribute).encode(bank.common_features().read())[0]
    codes = np.zeros((len(bank.split), bank.meta.feature_dim), bank.meta.dtype)
    for images, array, rows in _plain_rows(bank, attribute):
        codes[images] = array.take(rows)
    return codes


def _plain_rows(bank: BankReader, attribute: int) -> Iterator[tuple[np.ndarray, StoredArray, np.ndarray]]:
    yield bank.held_out, bank.held_out_codes(attribute), np.arange(len(bank.held_out))
    for name in (f"attributes/{attribute}/{place}" for place in (*SIDES, SPARE)):
        if bank.has(name):
            rows = np.flatnonzero(bank.array(f"{name}_step").read() < 0)
            yield bank.array(f"{name}_image").take(rows), bank.array(name), rows
