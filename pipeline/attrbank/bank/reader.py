"""An open bank, and checking it against its manifest and its own invariants."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.format import ADDED_STEP, PLAIN_STEP, BankMeta, Quantiser, StoredArray
from attrbank.core.labels import LEAST_LABELS, SIDES, TRAIN, VAL, frame_weights, has_enough_labels, unseen_identities
from attrbank.core.messages import AttrbankError, nearest
from attrbank.execution.progress import Progress
from attrbank.store.result import Damaged, Inputs, Result

FIRST_ROUND = "first-round/"


class _RootAttributes(msgspec.Struct):
    attrbank: BankMeta


class _Root(msgspec.Struct):
    attributes: _RootAttributes


class _Whole:
    """An array that every bank has, read whole on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, bank: "BankReader", _owner: type) -> np.ndarray:
        return bank.read(self.name)


class _IfPresent:
    """An array that a bank may lack, and is then None."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, bank: "BankReader", _owner: type) -> np.ndarray | None:
        return bank.read(self.name) if bank.has(self.name) else None


class BankReader:
    """The package's own access to a bank, whose arrays docs/formats.md describes. Users get `Bank`."""

    labels = _Whole("images/labels")
    split = _Whole("images/split")
    names = _IfPresent("images/name")
    identities = _IfPresent("images/identity")
    classes = _IfPresent("images/class")
    changes = _IfPresent("changes")
    metadata = _IfPresent("images/metadata")
    stage1_logits = _Whole("stage1/logits")
    stage1_weight = _IfPresent("stage1/weight")
    stage1_bias = _IfPresent("stage1/bias")
    centroids = _Whole("stage1/centroid")
    rates = _Whole("stage1/rate")
    centre = _IfPresent("stage1/centre")
    spread = _IfPresent("stage1/std")
    member_bias = _IfPresent("stage1/member_bias")
    phrases = _IfPresent("phrases/text")
    phrase_vectors = _IfPresent("phrases/vectors")
    plain_vector = _IfPresent("plain_vector")
    pca_mean = _IfPresent("windows/pca_mean")
    pca_axes = _IfPresent("windows/pca_axes")

    def __init__(self, result: Result) -> None:
        self.result = result
        self.meta = result.read_json("zarr.json", _Root).attributes.attrbank
        self._small: dict[str, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A task sent to a worker carries the address; the worker reads the arrays that it needs.
        return {"result": self.result, "meta": self.meta, "_small": {}}

    def has(self, name: str) -> bool:
        return f"{name}/zarr.json" in self.result.manifest.files

    def array(self, name: str) -> StoredArray:
        return StoredArray(self.result, name)

    def read(self, name: str) -> np.ndarray:
        """A small array, whole. It is read once."""
        if name not in self._small:
            self._small[name] = self.array(name).read()
        return self._small[name]

    def index(self, attribute: str) -> int:
        if attribute not in self.meta.attributes:
            raise AttrbankError(f"The bank has no attribute {attribute!r}.{nearest(attribute, self.meta.attributes)}")
        return self.meta.attributes.index(attribute)

    def side(self, attribute: int, label: int) -> StoredArray:
        return self.array(f"attributes/{attribute}/{SIDES[label]}")

    def row_images(self, attribute: int, label: int) -> np.ndarray:
        return self.array(f"attributes/{attribute}/{SIDES[label]}_image").read()

    def row_steps(self, attribute: int, label: int) -> np.ndarray:
        return self.array(f"attributes/{attribute}/{SIDES[label]}_step").read()

    def held_out_codes(self, attribute: int) -> StoredArray:
        return self.array(f"attributes/{attribute}/held_out")

    def shared(self, kind: str) -> StoredArray | None:
        """The `pooled` or `window` features of every image, if the bank has them."""
        name = {"pooled": "images/pooled", "window": "images/windows"}[kind]
        return self.array(name) if self.has(name) else None

    def metadata_names(self) -> list[str]:
        """The columns of `metadata`, as `data.metadata` named them."""
        return self.read("metadata_names").tolist() if self.has("metadata_names") else []

    def common_features(self) -> StoredArray:
        """Where `meta.shared_features`, the features that every attribute reads."""
        return self.array("images/shared" if self.has("images/shared") else "images/pooled")

    def heat_map(self, image: int, attribute: str) -> np.ndarray | None:
        """Where the attribute's query looked in an image, uint8 (h, w). None if it has no query."""
        if not self.has("images/heat_maps") or attribute not in self.meta.attributes:
            return None
        weights = self.array("images/heat_maps").take(np.array([image]))[0, self.index(attribute)]
        return weights if weights.min() < weights.max() else None  # a query that has seen no label looks everywhere

    def part_boxes(self) -> StoredArray | None:
        return self.array("windows/boxes") if self.has("windows/boxes") else None

    def codebook(self, channel: str) -> np.ndarray:
        return self.read(f"windows/codebook_{channel}")

    def stage1_parameters(self, attribute: int) -> np.ndarray | None:
        """Weights, then the bias. None for a bank that was imported with logits alone."""
        if self.stage1_weight is None or self.stage1_bias is None:
            return None
        return np.append(self.stage1_weight[attribute], self.stage1_bias[attribute])

    @property
    def has_added_images(self) -> bool:
        return self.result.manifest.inputs.added is not None

    @property
    def first_added(self) -> int:
        """The row of the first image that joined its base bank, or the number of images if none did."""
        return len(self.split) if self.meta.first_added is None else self.meta.first_added

    @property
    def first_labels(self) -> np.ndarray:
        """The labels that its images came with, before any answer."""
        first = self.labels.copy()
        if self.changes is not None:
            first[self.changes[:, 0], self.changes[:, 1]] = self.changes[:, 2]
        return first

    def cannot_tell(self) -> np.ndarray:
        """Whether each label was asked for, and the picture could not tell."""
        return self._marked("untold")

    def is_confirmed(self) -> np.ndarray:
        """Whether each label was reviewed, and found to be right."""
        return self._marked("confirmed")

    def label_weights(self) -> np.ndarray:
        """How many images each label stands for in a score. It is 1 but for test labels, where only some are known."""
        weights = np.ones(self.labels.shape, np.float32)
        if self.has("weighted"):
            weights[*self.read("weighted").T] = self.read("weights")
        return weights

    def _marked(self, name: str) -> np.ndarray:
        marks = np.zeros(self.labels.shape, bool)
        if self.has(name):
            marks[*self.read(name).T] = True
        return marks

    @property
    def has_validation(self) -> bool:
        return bool((self.split == VAL).any())

    def can_choose(self, least: int = LEAST_LABELS) -> bool:
        """Whether validation has enough labels to choose anything on."""
        return has_enough_labels(self.labels[self.split == VAL], least)

    @cached_property
    def first_round(self) -> "BankReader | None":
        """Under data.train_on=train+val, the bank in which validation was still held out."""
        manifest = self.result.manifest
        files = {
            name.removeprefix(FIRST_ROUND): e for name, e in manifest.files.items() if name.startswith(FIRST_ROUND)
        }
        inner = with_fields(manifest, files=files, inputs=Inputs())
        return BankReader(replace(self.result, manifest=inner, prefix=FIRST_ROUND)) if files else None

    def quantiser(self, attribute: int) -> Quantiser:
        scale, offset = self.read("quantisation/scale"), self.read("quantisation/offset")
        return Quantiser(scale[attribute], offset[attribute], self.meta.dtype)

    @cached_property
    def held_out(self) -> np.ndarray:
        """The indices of the validation and test images."""
        return np.flatnonzero(self.split != TRAIN)

    def frame_weights(self, discount: float) -> np.ndarray:
        """How much each image counts in a fit: less where its person has many in train, and 0 outside train."""
        train, weights = np.flatnonzero(self.split == TRAIN), np.zeros(len(self.split), np.float32)
        weights[train] = frame_weights(
            None if self.identities is None else self.identities[train], len(train), discount
        )
        return weights

    def unseen(self) -> np.ndarray | None:
        return None if self.identities is None else unseen_identities(self.identities, self.split)

    def held_out_blocks(self, attribute: int) -> tuple[Iterator[np.ndarray], Quantiser]:
        """An attribute's features of the validation and test images, as blocks of codes and how to decode them."""
        if not self.meta.shared_features:
            return self.held_out_codes(attribute).chunks(), self.quantiser(attribute)
        pooled, ones = self.common_features(), np.ones(self.meta.feature_dim, np.float32)
        by_chunk = np.split(self.held_out, np.flatnonzero(np.diff(self.held_out // pooled.chunk_rows)) + 1)
        return map(pooled.take, by_chunk), Quantiser(ones, 0 * ones, "float16")


def distinct_names(bank: BankReader) -> list[str]:
    """A name that occurs again, as with boxes of one frame, gets #1, #2 and so on. Without names, the row stands."""
    if bank.names is None:
        return [str(row) for row in range(len(bank.split))]
    names = bank.names.tolist()
    counts, met = Counter(map(str.strip, names)), Counter[str]()  # a table's cells lose their outer spaces
    distinct = []
    for name in names:
        met[name.strip()] += 1
        distinct.append(name if counts[name.strip()] == 1 else f"{name}#{met[name.strip()]}")
    return distinct


def find_damage(result: Result) -> list[str]:
    """What is wrong with a bank: its files, or if those are sound its arrays, or if those are sound its rows."""
    if problems := _faults([partial(result.read, name) for name in result.manifest.files], "files"):
        return problems
    bank = BankReader(result)
    arrays = [partial(_check_array, bank, name, shape) for name, shape in _expected_arrays(bank).items()]
    sides = [partial(_check_side, bank, *side) for side in np.ndindex(len(bank.meta.rows), 2)]
    return _faults(arrays, "arrays") or _faults(sides, "sides")


def _faults(checks: Sequence[Callable[[], object]], unit: str) -> list[str]:
    faults = []
    with Progress("Verifying", len(checks), unit) as bar:
        for check in checks:
            try:
                check()
            except Damaged as error:
                faults.append(error.fault)
            bar.update()
    return faults


def _expected_arrays(bank: BankReader) -> dict[str, tuple[int, ...]]:
    """Every array that the bank has or must have, with the start of its shape."""
    meta, images = bank.meta, len(bank.array("images/split"))
    count, dim = len(meta.attributes), meta.feature_dim
    present = [name.removesuffix("/zarr.json") for name in bank.result.manifest.files if name.endswith("/zarr.json")]
    shapes: dict[str, tuple[int, ...]] = {name: (images,) for name in present if name.startswith("images/")}
    shapes |= {name: (count,) for name in present if name.startswith(("stage1/", "phrases/"))}
    shapes |= {
        "images/labels": (images, count),
        "stage1/logits": (images, count),
        "stage1/rate": (count,),
        "stage1/centroid": (count,),
    }
    shapes |= {"quantisation/scale": (count, dim), "quantisation/offset": (count, dim)}
    for attribute, sides in enumerate(meta.rows):
        for name, side in zip(SIDES, sides, strict=True):
            prefix, rows = f"attributes/{attribute}/{name}", side.total
            shapes |= {prefix: (rows, dim), f"{prefix}_image": (rows,), f"{prefix}_step": (rows,)}
        if not meta.shared_features:
            shapes[f"attributes/{attribute}/held_out"] = (len(bank.held_out), dim)
    return shapes


def _check_array(bank: BankReader, name: str, shape: tuple[int, ...]) -> None:
    array = bank.array(name)
    if array.shape[: len(shape)] != shape:
        raise bank.result.damaged(f"{name} has shape {array.shape}, expected {shape}")
    for chunk in array.chunks():
        if chunk.dtype.kind == "f" and not np.isfinite(chunk).all():
            raise bank.result.damaged(f"{name} holds NaN or infinity")


def _check_side(bank: BankReader, attribute: int, label: int) -> None:
    name = f"attributes/{attribute}/{SIDES[label]}"
    belongs = np.flatnonzero((bank.split == TRAIN) & (bank.labels[:, attribute] == label))
    if not np.isin(bank.row_images(attribute, label), belongs).all():
        raise bank.result.damaged(f"{name} holds a row that is no training image of that label")
    steps = bank.row_steps(attribute, label)
    side = bank.meta.rows[attribute][label]
    plain, augmented, added = np.split(steps, [side.plain, side.plain + side.augmented])
    if (plain != PLAIN_STEP).any() or (np.diff(augmented, prepend=0) < 0).any() or (added != ADDED_STEP).any():
        raise bank.result.damaged(f"{name} is not in order of step")
