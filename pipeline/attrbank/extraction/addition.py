"""A bank with more images. Only those pass through its model, and only the ends of its arrays are written again."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields

from attrbank.bank.child import ChildBank, append_rows
from attrbank.bank.format import FLOAT16_MAX, Quantiser, SideRows
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, side_by_side
from attrbank.data.windows import CHANNELS, window_histograms
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched, threaded_map, usable_cores
from attrbank.extraction.features import stored_form
from attrbank.heads.queries import heat_codes
from attrbank.network.batches import upload
from attrbank.network.device import accelerated, choose_device, device_advice, log_device
from attrbank.network.factory import load_network
from attrbank.network.joined import AnyNetwork
from attrbank.network.network import pooled_windows
from attrbank.network.tower import Encoded
from attrbank.settings.schema import RunSettings
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry, Result

BATCH_SIZE = 32
CODES = "codes"


def write_with_added(
    folder: Path, bank: BankReader, model: Result, new: Dataset, known: KnownImages, run: RunSettings
) -> dict[str, FileEntry]:
    """`new` has the bank's attributes and its numbers for identities, and `known` has all images, old and new."""
    assert new.split is not None
    network = _network(model, run)
    child, numbers, is_train = ChildBank(bank, folder), len(bank.split) + np.arange(len(new)), new.split == TRAIN
    parts = list(_encoded(bank, network, new))
    arrays = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    codes, logits = arrays.pop(CODES), arrays["stage1/logits"]

    def append(attribute: int) -> tuple[SideRows, SideRows]:
        own = codes[:, attribute]
        if not bank.meta.shared_features:
            child.append(f"attributes/{attribute}/held_out", own[~is_train])
        return append_rows(child, attribute, own[is_train], numbers[is_train], new.labels[is_train, attribute])

    with ThreadPoolExecutor(usable_cores()) as pool:
        rows = list(pool.map(append, range(len(bank.meta.attributes))))
    for name, values in (_per_image(bank, new) | arrays).items():
        if bank.has(name):
            child.append(name, values)
    old_and_new = zip((bank.labels, bank.split, bank.stage1_logits), (new.labels, new.split, logits), strict=True)
    child.restate_stage1(*map(np.concatenate, old_and_new))
    return child.finish(with_fields(bank.meta, rows=rows, first_added=bank.first_added), known)


def _network(model: Result, run: RunSettings) -> AnyNetwork:
    """A frozen tower computes in the precision of the bank's other rows, whatever this machine would choose."""
    network, device = load_network(model), choose_device(run.device)
    for tower in network.towers:
        log_device(accelerated(tower, device, with_fields(run, precision=tower.spec.precision or run.precision)))
    return network


def _encoded(bank: BankReader, network: AnyNetwork, new: Dataset) -> Iterator[dict[str, np.ndarray]]:
    """Yield each batch's part of the bank's arrays, and its codes. Memory never holds all the images."""

    def decode(index: int) -> np.ndarray:
        try:
            return side_by_side(new.image(index), network.spec.sizes)
        except UnreadableImage as error:
            raise AttrbankError(f"{new.path(index)}: {error}. Replace or remove it; nothing was added.") from error

    with Progress("Adding", len(new), "images") as bar, device_advice("Use a smaller backbone or smaller images."):
        for batch in batched(threaded_map(decode, range(len(new)), usable_cores()), BATCH_SIZE):
            yield _arrays(bank, network, np.stack(batch))
            bar.update(len(batch))


@torch.inference_mode()
def _arrays(bank: BankReader, network: AnyNetwork, pixels: np.ndarray) -> dict[str, np.ndarray]:
    windows = bank.meta.windows
    layers = [windows.layer] if windows and windows.source == "backbone" else []
    encoded = network.encode(upload(pixels, network.device), layers)
    features = encoded.features.cpu().numpy()
    quantiser = Quantiser(bank.read("quantisation/scale"), bank.read("quantisation/offset"), bank.meta.dtype)
    arrays = {
        CODES: quantiser.encode(features)[0],
        "images/pooled": stored_form(encoded.pooled.cpu().numpy())["pooled"],
        "images/shared": features[:, 0].copy(),
        # By the bank's own classifiers, which `relabel` may have fitted again.
        "stage1/logits": (features * bank.read("stage1/weight")).sum(axis=2) + bank.read("stage1/bias"),
    }
    if encoded.heat_maps is not None:
        arrays["images/heat_maps"] = heat_codes(encoded.heat_maps.cpu().numpy())
    if bank.has("images/patches") and encoded.patches is not None:
        stored = stored_form(arrays["images/pooled"], encoded.patches.cpu().numpy())
        arrays |= {f"images/{name}": values for name, values in stored.items()}
    return arrays | ({"images/windows": _windows(bank, encoded, pixels)} if windows else {})


def _windows(bank: BankReader, encoded: Encoded, pixels: np.ndarray) -> np.ndarray:
    """Through the bank's own codebooks and principal axes."""
    meta = bank.meta.windows
    assert meta is not None
    boxes = np.array(meta.boxes, np.float32)
    if meta.source == "histograms":
        codebooks = {channel: bank.codebook(channel) for channel in CHANNELS}
        values = np.stack([window_histograms(image, boxes, codebooks) for image in pixels])
    else:
        values = pooled_windows(encoded.maps[meta.layer], boxes).cpu().numpy()
    if bank.pca_axes is not None:
        values = np.einsum("nwd,wkd->nwk", values - bank.pca_mean, bank.pca_axes, optimize=True)
    return values.reshape(len(values), -1).clip(-FLOAT16_MAX, FLOAT16_MAX)


def _per_image(bank: BankReader, new: Dataset) -> dict[str, np.ndarray]:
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
    }
