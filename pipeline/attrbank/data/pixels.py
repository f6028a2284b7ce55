"""Every image of a data set decoded and resized once, into one uint8 array in the cache."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, open_rgb, resized
from attrbank.execution.progress import Progress
from attrbank.settings.schema import Settings
from attrbank.store.cache import Cache
from attrbank.store.files import json_digest, warn_if_disk_is_short, writing_npy
from attrbank.store.keys import draft_manifest
from attrbank.store.manifest import Inputs

PIXELS = "pixels.npy"
BLOCK = 256


def decoded_pixels(dataset: Dataset, settings: Settings, cache: Cache) -> Path:
    """The .npy file of shape (images, height, width, 3). Unreadable images are named here, before any training."""
    height, width = settings.model.height, settings.model.width
    boxes = None if dataset.boxes is None else json_digest(dataset.boxes.tolist())
    inputs = Inputs(images=dataset.image_digest, boxes=boxes, size=f"{height}x{width}")

    def decode(rows: list[int]) -> dict[int, np.ndarray | str]:
        frame = functools.cache(functools.partial(open_rgb, dataset.path(rows[0])))
        decoded: dict[int, np.ndarray | str] = {}
        for row in rows:
            try:
                decoded[row] = resized(dataset.crop(frame(), row), height, width)
            except UnreadableImage as error:
                decoded[row] = f"{dataset.path(row)}: {error}"
        return decoded

    def build(output: Path, _scratch: Path) -> None:
        shape = (len(dataset), height, width, 3)
        warn_if_disk_is_short(output, int(np.prod(shape)), "The decoded images", "Use --cache on a larger disk.")
        problems = []
        with (
            writing_npy(output / PIXELS, shape, "uint8") as file,
            ThreadPoolExecutor() as pool,
            Progress("Decoding", len(dataset), "images") as bar,
        ):
            for start in range(0, len(dataset), BLOCK):
                rows = range(start, min(start + BLOCK, len(dataset)))
                block = {row: one for some in pool.map(decode, dataset.rows_by_file(rows)) for row, one in some.items()}
                for decoded in map(block.__getitem__, rows):
                    if isinstance(decoded, str):
                        problems.append(decoded)
                    else:
                        file.write(decoded.tobytes())
                    bar.update()
        if problems:
            raise AttrbankError(listing(f"{len(problems):,} images cannot be read. Replace or remove them:", problems))

    result, _ = cache.produce(draft_manifest("pixels", settings, inputs), build)
    return cache.hold(result).checked_path(PIXELS)
