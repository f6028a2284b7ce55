"""`stage1.method=frozen`: one pass over the images, and no gradient through the backbone.

The projection uses no label, so that a bank can be relabelled to what a fresh run would give.
"""

from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.execution.progress import Progress, under_torchrun
from attrbank.heads.logistic import SAMPLE, linear, whitening
from attrbank.heads.probe import fit_probe, probe_sample
from attrbank.network.batches import in_batches
from attrbank.network.device import accelerated, choose_device, log_device, pooled_features, settled
from attrbank.network.factory import describe_network, save_network
from attrbank.network.network import Network
from attrbank.settings.schema import Settings
from attrbank.store.cache import Cache
from attrbank.store.files import replacing, write_json, writing_npy
from attrbank.store.records import FEATURES, HISTORY
from attrbank.training.feasibility import check_input_sizes
from attrbank.training.fit import first_network

SHARD_IMAGES = 1024
IMAGES_PER_DIMENSION = 4  # with fewer, the last axes are noise that a classifier would learn


def fit_frozen(dataset: Dataset, settings: Settings, cache: Cache, output: Path, scratch: Path) -> None:
    if under_torchrun():
        raise AttrbankError("stage1.method=frozen trains nothing, so it runs in one process. Leave out torchrun.")
    spec = with_fields(describe_network(settings.model, dataset.attributes), projection="shared")
    check_input_sizes(spec, with_fields(settings.stage1, early_size=None))
    network = first_network(with_fields(spec, feature_dim=1), settings, dataset, resuming=False).eval()
    log.info(
        f"Holding the whole backbone still, and passing each image through it once for {spec.pooled_dim:,} features."
    )
    pooled = _pass_once(network, dataset, settings, cache, output / FEATURES, scratch)

    assert dataset.split is not None
    sample = at_most(dataset.indices("train"), SAMPLE, [settings.stage1.seed])
    width = min(spec.feature_dim, max(len(sample) // IMAGES_PER_DIMENSION, 1))
    projection = whitening(pooled[sample].astype(np.float32), width, power=0.5)
    sample = probe_sample(dataset.split)
    probe = fit_probe(linear(projection, pooled[sample].astype(np.float32)), dataset.labels[sample])

    fitted = Network(with_fields(spec, feature_dim=len(projection)), network.backbone)
    tensors = {"projection.weight": projection[:, :-1], "projection.bias": projection[:, -1]}
    tensors |= {"weight": probe[:, :-1], "bias": probe[:, -1]}
    fitted.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()}, strict=False)
    save_network(fitted, output)
    write_json(output / HISTORY, [])


def _pass_once(
    network: Network, dataset: Dataset, settings: Settings, cache: Cache, path: Path, scratch: Path
) -> np.ndarray:
    """Write every image's pooled feature to `path`. Finished shards in `scratch` let an interrupted pass resume."""
    device = choose_device(settings.run.device)
    log_device(accelerated(network, device, settled(settings.run, network, device, False, scratch)))
    pixels = np.load(decoded_pixels(dataset, settings, cache), mmap_mode="r")
    shards = {
        scratch / f"pooled-{number}.npy": images
        for number, images in enumerate(in_batches(np.arange(len(dataset)), SHARD_IMAGES))
    }
    done = sum(len(images) for shard, images in shards.items() if shard.exists())
    with Progress("Stage 1", len(dataset), "images", done) as bar:
        for shard, images in shards.items():
            if not shard.exists():
                with replacing(shard) as temporary, temporary.open("wb") as file:
                    np.save(file, pooled_features(network, pixels, images, bar))
    with writing_npy(path, (len(dataset), network.spec.pooled_dim), "float16") as file:
        for shard in shards:
            file.write(np.load(shard).tobytes())
    return np.load(path, mmap_mode="r")
