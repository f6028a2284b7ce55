"""Windows over an image, as boxes (left, top, right, bottom) in shares of its size."""

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.settings.schema import Stage2Settings

PART_SIZE = 1 / 3


def window_boxes(settings: Stage2Settings, dataset: Dataset) -> tuple[list[str], np.ndarray]:
    """The windows' names and boxes (windows, 4). At parts they are (images, windows, 4), and empty if not visible."""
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
    """Weights (..., windows, height × width) that average a map over each box by area. An empty box gives zeros."""

    def overlap(low: np.ndarray, high: np.ndarray, cells: int) -> np.ndarray:
        edges = np.linspace(0, 1, cells + 1, dtype=np.float32)
        return (np.minimum(high[..., None], edges[1:]) - np.maximum(low[..., None], edges[:-1])).clip(0)

    down, across = overlap(boxes[..., 1], boxes[..., 3], height), overlap(boxes[..., 0], boxes[..., 2], width)
    areas = (down[..., :, None] * across[..., None, :]).reshape(*boxes.shape[:-1], -1)
    return areas / np.maximum(areas.sum(axis=-1, keepdims=True), 1e-12)
