"""A bank's features image by image, as a classifier reads them, wherever the bank keeps each kind."""

from collections.abc import Sequence

import numpy as np

from attrbank.bank.format import StoredArray
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError


def image_features(bank: BankReader, kind: str, rows: np.ndarray, attributes: Sequence[str] = ()) -> np.ndarray:
    """Return the float32 features of these images, whose `rows` must be sorted and distinct.

    `pooled` and `window` features have shape (images, D), and `patches` (images, P, D). Those of the kind `attribute`,
    called `external` in an imported bank, have shape (images, `attributes`, M).
    """
    if kind == "patches":
        return decoded_patches(*patch_codes(bank, rows))
    if kind in ("pooled", "window"):
        stored = pooled_of(bank, "This head") if kind == "pooled" else bank.array("images/windows")
        return stored.take(rows).astype(np.float32)
    if bank.meta.shared_features:
        return bank.common_features().take(rows).astype(np.float32)[:, None].repeat(len(attributes), axis=1)
    return np.stack([_attribute_features(bank, bank.index(name), rows) for name in attributes], axis=1)


def _attribute_features(bank: BankReader, attribute: int, rows: np.ndarray) -> np.ndarray:
    """A training image is stored under its label's side, so its feature is NaN if it has no label."""
    features = np.full((len(rows), bank.meta.feature_dim), np.nan, np.float32)
    stores = [(bank.held_out, bank.held_out_codes(attribute))]
    for label in (0, 1) if (bank.split[rows] == TRAIN).any() else ():
        unaugmented = bank.row_images(attribute, label)[: bank.meta.rows[attribute][label].plain]
        stores.append((unaugmented, bank.side(attribute, label)))
    for images, codes in stores:
        places = np.flatnonzero(np.isin(images, rows))
        features[np.searchsorted(rows, images[places])] = bank.quantiser(attribute).decode(codes.take(places))
    return features


def pooled_of(bank: BankReader, purpose: str) -> StoredArray:
    """Return a bank's pooled features, or refuse `purpose` if it has none."""
    pooled = bank.shared("pooled")
    if pooled is None:
        raise AttrbankError(
            f"{purpose} compares images by one feature each, and this bank has only per-attribute ones. "
            "Import N × M features."
        )
    return pooled


def patch_codes(bank: BankReader, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return these images' patches as they are stored, in a quarter of the memory that they take decoded."""
    return bank.array("images/patches").take(rows), bank.array("images/patch_ranges").take(rows)


def decoded_patches(codes: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return float32 patches from their codes (images, P, D), and each image's lows and steps (images, 2, D)."""
    patches = codes.astype(np.float32)
    patches *= ranges[:, 1:]
    patches += ranges[:, :1]
    return patches
