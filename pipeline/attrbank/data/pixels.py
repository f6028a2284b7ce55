"""Every image of a data set decoded and resized once, into one uint8 array in the cache."""

from functools import partial
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError, listing
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, resized
from attrbank.settings.schema import Settings
from attrbank.store.cache import Cache
from attrbank.store.files import json_digest, warn_if_disk_is_short, writing_npy
from attrbank.store.keys import draft_manifest
from attrbank.store.result import Inputs

PIXELS = "pixels.npy"


def decoded_pixels(dataset: Dataset, settings: Settings, cache: Cache) -> Path:
    """Return the .npy file of shape (images, height, width, 3). Unreadable images are refused, before training."""
    height, width = settings.model.height, settings.model.width
    boxes = None if dataset.boxes is None else json_digest(dataset.boxes.tolist())
    inputs = Inputs(images=dataset.image_digest, boxes=boxes, size=f"{height}x{width}")

    def build(output: Path, _scratch: Path) -> None:
        shape = (len(dataset), height, width, 3)
        warn_if_disk_is_short(output, int(np.prod(shape)), "The decoded images", "Use --cache on a larger disk.")
        problems = []
        resize = partial(resized, height=height, width=width)
        with writing_npy(output / PIXELS, shape, "uint8") as file:
            for row, pixels in dataset.map_images(resize, range(len(dataset)), "Decoding"):
                if isinstance(pixels, UnreadableImage):
                    problems.append(f"{dataset.path(row)}: {pixels}")
                else:
                    file.write(pixels.tobytes())
        if problems:
            raise AttrbankError(listing(f"{len(problems):,} images cannot be read. Replace or remove them:", problems))

    result, _ = cache.produce(draft_manifest("pixels", settings, inputs), build)
    return cache.hold(result).checked_path(PIXELS)
