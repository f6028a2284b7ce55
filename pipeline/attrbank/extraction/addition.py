"""A bank with more images. Only those pass through its model, and only the ends of its arrays are written again."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields
from threadpoolctl import threadpool_limits

from attrbank.bank.child import ChildBank, append_rows
from attrbank.bank.format import FLOAT16_MAX, SideRows
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, resized
from attrbank.data.windows import CHANNELS, window_histograms
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched, usable_cores
from attrbank.extraction.sources import Projection
from attrbank.network.batches import prefetched
from attrbank.network.device import BATCH_SIZE, accelerated, choose_device, log_device, pooled_features
from attrbank.network.factory import load_network
from attrbank.network.network import Network, pooled_windows
from attrbank.settings.schema import RunSettings
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry, Result

DECODED_AT_ONCE = 256


def write_with_added(
    folder: Path, bank: BankReader, model: Result, new: Dataset, known: KnownImages, run: RunSettings
) -> dict[str, FileEntry]:
    """`new` has the bank's attributes and its numbers for identities, and `known` has all images, old and new."""
    assert new.split is not None
    network = accelerated(load_network(model), choose_device(run.device), run)
    log_device(network)
    pooled, windows = _features(bank, network, new)
    child, numbers, is_train = ChildBank(bank, folder), len(bank.split) + np.arange(len(new)), new.split == TRAIN
    projection, logits = Projection(model), np.empty(new.labels.shape, np.float32)
    first = projection.features(0, pooled)

    def append(attribute: int) -> tuple[SideRows, SideRows]:
        features = first if bank.meta.shared_features else projection.features(attribute, pooled)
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
    if windows is not None:
        child.append("images/windows", windows)
    return child.finish(with_fields(bank.meta, rows=rows, first_added=bank.first_added), known)


def _features(bank: BankReader, network: Network, new: Dataset) -> tuple[np.ndarray, np.ndarray | None]:
    """The pooled and window features. Images are decoded a block at a time, so that memory does not hold them all."""

    def decode(index: int) -> np.ndarray:
        try:
            return resized(new.image(index), network.spec.height, network.spec.width)
        except UnreadableImage as error:
            raise AttrbankError(f"{new.path(index)}: {error}. Replace or remove it; nothing was added.") from error

    parts, windows = [], []
    with Progress("Adding", len(new), "images") as bar, ThreadPoolExecutor(usable_cores()) as pool:
        for block in batched(np.arange(len(new)), DECODED_AT_ONCE):
            pixels = np.stack(list(pool.map(decode, block)))
            parts.append(pooled_features(network, pixels, np.arange(len(block))))
            bar.update(len(block))
            windows += [_windows(bank, network, pixels)] if bank.meta.windows else []
    return np.concatenate(parts), np.concatenate(windows) if windows else None


@torch.inference_mode()
def _windows(bank: BankReader, network: Network, pixels: np.ndarray) -> np.ndarray:
    """Through the bank's own codebooks and principal axes."""
    meta = bank.meta.windows
    assert meta is not None
    boxes = np.array(meta.boxes, np.float32)
    if meta.source == "histograms":
        codebooks = {channel: bank.codebook(channel) for channel in CHANNELS}
        values = np.stack([window_histograms(image, boxes, codebooks) for image in pixels])
    else:
        batches = prefetched(pixels, batched(np.arange(len(pixels)), BATCH_SIZE), network.device)
        maps = (network.pooled_and_maps(batch, [meta.layer])[1][meta.layer] for batch in batches)
        values = torch.cat([pooled_windows(each, boxes) for each in maps]).cpu().numpy()
    if bank.pca_axes is not None:
        values = np.einsum("nwd,wkd->nwk", values - bank.pca_mean, bank.pca_axes, optimize=True)
    return values.reshape(len(values), -1).clip(-FLOAT16_MAX, FLOAT16_MAX)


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
