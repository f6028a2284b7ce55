"""Windows over an image, and the colour, texture, HOG and edge histograms of the decorrelation paper in them."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from attrbank.core.messages import AttrbankError, needs_extra
from attrbank.data.dataset import Dataset
from attrbank.settings.schema import Stage2Settings

PART_SIZE = 1 / 3

CHANNELS = ("colour", "texture", "hog")  # those that have a codebook
EDGE_BINS = 9  # eight orientations, and no edge
STRIDE, HOG_CELL = 2, 4  # in pixels
SAMPLES_PER_IMAGE = 64


def window_boxes(settings: Stage2Settings, dataset: Dataset) -> tuple[list[str], np.ndarray]:
    """Return the windows' names and boxes (windows, 4). At parts: (images, windows, 4), empty if not visible."""
    if settings.windows == "parts":
        if dataset.parts is None:
            raise AttrbankError("stage2.windows=parts needs annotated parts, as CUB has. Use stripes, grid or pyramid.")
        boxes = np.concatenate([dataset.parts - PART_SIZE / 2, dataset.parts + PART_SIZE / 2], axis=2)
        return dataset.part_names, np.nan_to_num(boxes.clip(0, 1))
    grids = {"stripes": [(settings.stripes, 1)], "grid": [(1, 1), (3, 2)], "pyramid": [(1, 1), (2, 2), (4, 4)]}
    cells = {
        _name(rows, columns, row, column): (column / columns, row / rows, (column + 1) / columns, (row + 1) / rows)
        for rows, columns in grids[settings.windows]
        for row in range(rows)
        for column in range(columns)
    }
    return list(cells), np.array(list(cells.values()), np.float32)


def _name(rows: int, columns: int, row: int, column: int) -> str:
    if columns == 1:
        return "whole" if rows == 1 else f"stripe {row + 1}"
    return f"{rows}x{columns} row {row + 1} column {column + 1}"


def window_weights(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return weights (..., windows, height × width) that average a map over each box. An empty box has zeros."""

    def overlap(low: np.ndarray, high: np.ndarray, cells: int) -> np.ndarray:
        edges = np.linspace(0, 1, cells + 1, dtype=np.float32)
        return (np.minimum(high[..., None], edges[1:]) - np.maximum(low[..., None], edges[:-1])).clip(0)

    down, across = overlap(boxes[..., 1], boxes[..., 3], height), overlap(boxes[..., 0], boxes[..., 2], width)
    areas = (down[..., :, None] * across[..., None, :]).reshape(*boxes.shape[:-1], -1)
    return areas / np.maximum(areas.sum(axis=-1, keepdims=True), 1e-12)


def _local_descriptors(pixels: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Maps (h, w, dimensions) by channel, and the map of edge bins."""
    with needs_extra("stage2.window_features=histograms", "histograms"):
        from skimage.color import rgb2lab
        from skimage.feature import canny, hog
    from scipy.ndimage import gaussian_filter

    lab = rgb2lab(pixels).astype(np.float32)
    grey = lab[..., 0] / 100
    orders = ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
    responses = [gaussian_filter(grey, scale, order) * scale ** sum(order) for scale in (1, 2, 4) for order in orders]
    half_turns = np.arctan2(responses[0], responses[1]) % np.pi / np.pi
    orientation = (half_turns * (EDGE_BINS - 1)).astype(np.intp) % (EDGE_BINS - 1)
    blocks = hog(grey, pixels_per_cell=(HOG_CELL, HOG_CELL), cells_per_block=(2, 2), feature_vector=False)
    maps = {
        "colour": lab[::STRIDE, ::STRIDE],
        "texture": np.stack(responses, axis=2)[::STRIDE, ::STRIDE],
        "hog": blocks.reshape(*blocks.shape[:2], -1).astype(np.float32),
    }
    return maps, np.where(canny(grey), orientation, EDGE_BINS - 1)


def fit_codebooks(images: Iterable[np.ndarray], words: Iterable[int], seed: int) -> dict[str, np.ndarray]:
    """Fit k-means centres (words, dimensions) for each channel to a sample of these images' descriptors."""
    with needs_extra("stage2.window_features=histograms", "histograms"):
        from sklearn.cluster import MiniBatchKMeans

    rng = np.random.default_rng(seed)
    samples: dict[str, list[np.ndarray]] = {channel: [] for channel in CHANNELS}
    for pixels in images:
        for channel, descriptors in _local_descriptors(pixels)[0].items():
            samples[channel].append(rng.permutation(descriptors.reshape(-1, descriptors.shape[2]))[:SAMPLES_PER_IMAGE])
    codebooks = {}
    for channel, count in zip(CHANNELS, words, strict=True):
        sample = np.concatenate(samples[channel])
        with warnings.catch_warnings(action="ignore"):  # plain images give fewer distinct points than words
            means = MiniBatchKMeans(min(count, len(sample)), n_init=1, random_state=seed).fit(sample)
        codebooks[channel] = means.cluster_centers_.astype(np.float32)
    return codebooks


def window_histograms(pixels: np.ndarray, boxes: np.ndarray, codebooks: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return shape (windows, words + EDGE_BINS). Each of four histograms sums to 1, or to 0 in an empty window."""
    maps, edges = _local_descriptors(pixels)
    word_maps = [(edges, EDGE_BINS)]
    for channel in CHANNELS:
        centres = codebooks[channel]
        nearest = (maps[channel] @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=2)
        word_maps.insert(-1, (nearest, len(centres)))
    histograms = [
        [np.bincount(words.ravel(), weights, count) for weights in window_weights(boxes, *words.shape)]
        for words, count in word_maps
    ]
    return np.concatenate(histograms, axis=1, dtype=np.float32)
