"""Images that join a bank, passed through its model's whole network."""

from collections.abc import Iterator

import numpy as np
import torch
from msgspec.structs import replace as with_fields

from attrbank.bank.format import FLOAT16_MAX
from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, side_by_side
from attrbank.data.windows import CHANNELS, window_histograms
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched, threaded_map, usable_cores
from attrbank.extraction.addition import NewRows
from attrbank.extraction.features import stored_form
from attrbank.heads.queries import heat_codes
from attrbank.network.batches import upload
from attrbank.network.device import accelerated, choose_device, device_advice, log_device
from attrbank.network.factory import load_network
from attrbank.network.joined import AnyNetwork
from attrbank.network.network import pooled_windows
from attrbank.network.tower import Encoded
from attrbank.settings.schema import RunSettings
from attrbank.store.result import Result

BATCH_SIZE = 32


def through_network(bank: BankReader, model: Result, new: Dataset, run: RunSettings) -> Iterator[NewRows]:
    """Yield the rows of each batch of `new`, so that memory never holds all its images."""
    network, device = load_network(model), choose_device(run.device)
    for tower in network.towers:  # a frozen one computes in the precision of the bank's other rows
        log_device(accelerated(tower, device, with_fields(run, precision=tower.spec.precision or run.precision)))

    def decode(index: int) -> np.ndarray:
        try:
            return side_by_side(new.image(index), network.spec.sizes)
        except UnreadableImage as error:
            raise AttrbankError(f"{new.path(index)}: {error}. Replace or remove it; nothing was added.") from error

    with Progress("Adding", len(new), "images") as bar, device_advice("Use a smaller backbone or smaller images."):
        for batch in batched(threaded_map(decode, range(len(new)), usable_cores()), BATCH_SIZE):
            yield _rows(bank, network, np.stack(batch))
            bar.update(len(batch))


@torch.inference_mode()
def _rows(bank: BankReader, network: AnyNetwork, pixels: np.ndarray) -> NewRows:
    windows = bank.meta.windows
    layers = [windows.layer] if windows and windows.source == "backbone" else []
    encoded = network.encode(upload(pixels, network.device), layers)
    arrays = {"images/pooled": stored_form(encoded.pooled.cpu().numpy())["pooled"]}
    if encoded.heat_maps is not None:
        arrays["images/heat_maps"] = heat_codes(encoded.heat_maps.cpu().numpy())
    if windows:
        arrays["images/windows"] = _windows(bank, encoded, pixels)
    return NewRows(encoded.features.cpu().numpy(), arrays)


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
