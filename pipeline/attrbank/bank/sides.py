"""One attribute's rows in a child bank: moved between its sides, or with more of them."""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.child import ChildBank
from attrbank.bank.meta import ADDED_STEP, PLAIN_STEP, SPARE, SideRows
from attrbank.core.labels import SIDES, UNKNOWN

PLACES = {0: SIDES[0], 1: SIDES[1], UNKNOWN: SPARE}  # by label


@dataclass(frozen=True)
class SideContent:
    codes: np.ndarray
    images: np.ndarray
    steps: np.ndarray

    def take(self, rows: np.ndarray) -> "SideContent":
        return SideContent(self.codes[rows], self.images[rows], self.steps[rows])

    def counts(self) -> SideRows:
        return SideRows(
            *(int(mask.sum()) for mask in (self.steps == PLAIN_STEP, self.steps >= 0, self.steps == ADDED_STEP))
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """By the ending of each one's name."""
        return {"": self.codes, "_image": self.images, "_step": self.steps}


def move_rows(child: ChildBank, attribute: int, labels: np.ndarray) -> tuple[tuple[SideRows, SideRows], np.ndarray]:
    """Put each row on the side of its image's entry in `labels`. Gives the sides' counts, and the images with rows."""
    bank, group = child.parent, f"attributes/{attribute}"
    names = [f"{group}/{place}" for place in PLACES.values() if bank.has(f"{group}/{place}")]
    rows = SideContent(
        *(np.concatenate([bank.array(name + ending).read() for name in names]) for ending in ("", "_image", "_step"))
    )
    # Augmented rows remember their first order, so that changing a label back restores the bank exactly.
    is_augmented, order_name = rows.steps >= 0, f"{group}/first_order"
    first_order = rows.images.copy()
    first_order[is_augmented] = bank.array(order_name).read() if bank.has(order_name) else np.arange(is_augmented.sum())
    order = np.lexsort((first_order, rows.steps, rows.steps == ADDED_STEP))
    by_label = {label: order[labels[rows.images[order]] == label] for label in PLACES}
    counts = {label: write_side(child, attribute, label, rows.take(chosen)) for label, chosen in by_label.items()}
    stored = np.concatenate(list(by_label.values()))
    new_order = first_order[stored[is_augmented[stored]]]
    child.drop(order_name)
    if not np.array_equal(new_order, np.arange(len(new_order))):
        child.replace(order_name, new_order, like=f"{group}/positive_image")
    return (counts[0], counts[1]), np.unique(rows.images)


def write_side(child: ChildBank, attribute: int, label: int, content: SideContent) -> SideRows:
    for ending, values in content.arrays().items():
        name, like = _array_names(attribute, label, ending)
        if label == UNKNOWN and not len(values):
            child.drop(name)
        else:
            child.replace(name, values, like)
    return content.counts()


def append_rows(
    child: ChildBank, attribute: int, codes: np.ndarray, images: np.ndarray, labels: np.ndarray
) -> tuple[SideRows, SideRows]:
    """Add un-augmented rows of new training images, with a label for each. Gives the sides' counts."""
    meta = child.parent.meta
    step = ADDED_STEP if meta.has_augmented else PLAIN_STEP
    rows = SideContent(codes, images, np.full(len(images), step))
    for label in (0, 1) if meta.shared_features else PLACES:  # shared features can give a row at any time
        for ending, values in rows.take(labels == label).arrays().items():
            name, like = _array_names(attribute, label, ending)
            child.append(name, values, like)

    def grown(label: int) -> SideRows:
        old, new = meta.rows[attribute][label], rows.take(labels == label).counts()
        return SideRows(old.plain + new.plain, old.augmented, old.added + new.added)

    return grown(0), grown(1)


def _array_names(attribute: int, label: int, ending: str) -> tuple[str, str]:
    """An array's name, and that of one with its type that every bank has."""
    return f"attributes/{attribute}/{PLACES[label]}{ending}", f"attributes/{attribute}/positive{ending}"
