"""A bank with more images. Only those pass through its model, and only the ends of its arrays are written again."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields
from threadpoolctl import threadpool_limits

from attrbank.bank.child import ChildBank
from attrbank.bank.meta import SideRows
from attrbank.bank.reader import BankReader
from attrbank.bank.sides import append_rows
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TRAIN
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, resized
from attrbank.execution.progress import Progress
from attrbank.execution.workers import usable_cores
from attrbank.network.batches import in_batches
from attrbank.network.device import accelerated, choose_device
from attrbank.network.factory import load_network
from attrbank.network.network import Network
from attrbank.network.passes import pooled_features
from attrbank.settings.schema import RunSettings
from attrbank.store.known_images import KnownImages
from attrbank.store.manifest import FileEntry
from attrbank.store.result import Result

DECODED_AT_ONCE = 256


def write_with_added(
    folder: Path, bank: BankReader, model: Result, new: Dataset, known: KnownImages, run: RunSettings
) -> dict[str, FileEntry]:
    """`new` has the bank's attributes and its numbers for identities, and `known` has all images, old and new."""
    assert new.split is not None
    network = accelerated(load_network(model), choose_device(run.device), run)
    pooled = _pooled(network, new)
    child, numbers, is_train = ChildBank(bank, folder), len(bank.split) + np.arange(len(new)), new.split == TRAIN
    weights, biases = (tensor.cpu().numpy() for tensor in network.folded_projection())
    widened, logits = pooled.astype(np.float32), np.empty(new.labels.shape, np.float32)
    first = widened @ weights[0].T + biases[0]

    def append(attribute: int) -> tuple[SideRows, SideRows]:
        features = first if bank.meta.shared_features else widened @ weights[attribute].T + biases[attribute]
        if network.spec.projection == "bn-relu":
            features = np.maximum(features, 0)
        stage1 = bank.stage1_parameters(attribute)
        assert stage1 is not None
        logits[:, attribute] = features @ stage1[:-1] + stage1[-1]
        codes, _ = bank.quantiser(attribute).encode(features)
        if not bank.meta.shared_features:
            child.append(f"attributes/{attribute}/held_out", codes[~is_train])
        return append_rows(child, attribute, codes[is_train], numbers[is_train], new.labels[is_train, attribute])

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cores()) as pool:
        rows = list(pool.map(append, range(len(bank.meta.attributes))))
    for name, values in _per_image(bank, new, pooled, first, logits).items():
        if bank.has(name):
            child.append(name, values)
    old_and_new = zip((bank.labels, bank.split, bank.stage1_logits), (new.labels, new.split, logits), strict=True)
    child.restate_stage1(*map(np.concatenate, old_and_new))
    if bank.meta.windows:
        log.warning("The new bank has no window features: their codebooks belong to a whole run of stage 2.")
        for name in bank.result.manifest.files:
            if name.startswith(("windows/", "images/windows/")):
                child.drop(name.removesuffix("/zarr.json"))
    return child.finish(with_fields(bank.meta, rows=rows, windows=None), known)


def _pooled(network: Network, new: Dataset) -> np.ndarray:
    """Decoded a block at a time, so that memory does not hold all the pixels."""

    def decode(index: int) -> np.ndarray:
        try:
            return resized(new.image(index), network.spec.height, network.spec.width)
        except UnreadableImage as error:
            raise AttrbankError(f"{new.path(index)}: {error}. Replace or remove it; nothing was added.") from error

    parts = []
    with Progress("Adding", len(new), "images") as bar, ThreadPoolExecutor(usable_cores()) as pool:
        for block in in_batches(np.arange(len(new)), DECODED_AT_ONCE):
            pixels = np.stack(list(pool.map(decode, block)))
            parts.append(pooled_features(network, pixels, np.arange(len(block)), bar))
    return np.concatenate(parts)


def _per_image(
    bank: BankReader, new: Dataset, pooled: np.ndarray, shared: np.ndarray, logits: np.ndarray
) -> dict[str, np.ndarray]:
    assert new.split is not None and new.identities is not None
    blank = np.full(len(new), "", object)
    metadata = [new.metadata.get(name, blank) for name in bank.metadata_names()]
    return {
        "images/labels": new.labels,
        "images/split": new.split,
        "images/name": np.array(new.images, object),
        "images/identity": new.identities,
        "images/class": np.full(len(new), -1),
        "images/metadata": np.stack(metadata or [blank], axis=1),
        "images/pooled": pooled,
        "images/shared": shared,
        "stage1/logits": logits,
    }
