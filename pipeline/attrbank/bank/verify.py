"""Checking every file against the manifest, and the bank against its own invariants."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from attrbank.bank.format import ADDED_STEP, PLAIN_STEP
from attrbank.bank.reader import BankReader
from attrbank.core.labels import SIDES, TRAIN
from attrbank.execution.progress import Progress
from attrbank.store.result import Damaged, Result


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
    shapes |= {name: (count,) for name in present if name.startswith("stage1/")}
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
