"""Where a model is weak: its worst attributes, the cost of new people, and its surest mistakes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import UNKNOWN
from attrbank.evaluation.metrics import Summary, decide, sigmoid
from attrbank.evaluation.verdicts import AttributeScores
from attrbank.heads.embedding import Embedding, nearest_training_images
from attrbank.heads.head import Head
from attrbank.report.pictures import Pictures

ATTRIBUTES_SHOWN, MISTAKES_OF_A_KIND, NEIGHBOURS = 60, 3, 2
MISTAKE_SIZE, NEIGHBOUR_SIZE = (200, 280), (64, 96)


def weakest_first(attributes: list[str], scores: list[AttributeScores]) -> list[str]:
    """Order the attributes that have labels enough by their F1, which both kinds of mistake lower."""
    f1 = {
        name: 2 * each["precision"] * each["recall"] / max(each["precision"] + each["recall"], 1e-9)
        for name, each in zip(attributes, scores, strict=True)
        if each["precision"] is not None and each["recall"] is not None
    }
    return sorted(f1, key=f1.__getitem__)


def doubted_attributes(attributes: list[str], scores: list[AttributeScores]) -> dict[str, list[str]]:
    """Return the attributes under each verdict other than the good one."""
    doubted: dict[str, list[str]] = {}
    for name, each in zip(attributes, scores, strict=True):
        if each["verdict"] != "better than chance":
            doubted.setdefault(each["verdict"], []).append(name)
    return doubted


def on_new_people(summary: Mapping[str, Summary]) -> str:
    """Say in words how the model does on people that it was trained on, and on others."""
    parts = (summary.get(name, {}) for name in ("test_seen", "test_unseen"))
    seen, unseen = ((part.get("mA"), part.get("F1")) for part in parts)
    if seen[0] is not None and unseen[0] is not None:
        change = f"{abs(seen[0] - unseen[0]):.1f} points {'lower' if unseen[0] <= seen[0] else 'higher'}"
        return (
            f"On new people its mA is {unseen[0]:.1f}, which is {change} than the {seen[0]:.1f} on people it was "
            f"trained on. Its F1 is {unseen[1]:.1f} against {seen[1]:.1f}. Go by the figures for new people."
        )
    if unseen[0] is not None:
        return f"On new people its mA is {unseen[0]:.1f} and its F1 {unseen[1]:.1f}. No seen people were scored."
    if seen[0] is not None:
        return "Only people that it was trained on could be scored, so expect it to do worse on new people."
    return (
        "Seen and new people are not told apart here. If a person's images are in both train and test, "
        "it will do worse on new people than these figures say. "
        "To get the figure on new people, give the table a column named identity that says who is in each image."
    )


@dataclass(frozen=True)
class Photo:
    row: int
    name: str
    source: str
    label: int
    probability: float = 0
    neighbours: list["Photo"] = field(default_factory=list)


@dataclass(frozen=True)
class Mistakes:
    attribute: str
    counts: list[int]  # of misses, and of false alarms
    surest: list[list[Photo]]  # likewise


def worst_mistakes(
    head: Head, rows: np.ndarray, weakest: list[str], pictures: Pictures, bank: BankReader | None
) -> list[Mistakes]:
    """Return each attribute's surest misses and false alarms, weakest attribute first. No photo comes twice."""
    scores, attributes = head.scores.rows(rows), head.meta.attributes
    decisions = decide(scores.logits, 0.0, scores.exclusive)
    people = scores.people
    found, shown = [], set[int]()

    def surest(column: int, wrong: np.ndarray) -> list[Photo]:
        photos, persons = list[Photo](), set[int]()
        for row in wrong[np.argsort(-np.abs(scores.logits[wrong, column]), kind="stable")].tolist():
            if (image := int(scores.images[row])) in shown or (people[row] >= 0 and people[row] in persons):
                continue
            shown.add(image)
            persons.add(people[row])
            label, probability = int(scores.labels[row, column]), float(sigmoid(scores.logits[row, column]))
            photos.append(Photo(image, pictures.names[image], pictures.source(image, MISTAKE_SIZE), label, probability))
            if len(photos) == MISTAKES_OF_A_KIND:
                break
        return photos

    for attribute in list(dict.fromkeys(weakest + attributes))[:ATTRIBUTES_SHOWN]:
        column = attributes.index(attribute)
        kinds = [np.flatnonzero((scores.labels[:, column] == n) & (decisions[:, column] != n)) for n in (1, 0)]
        if any(map(len, kinds)):
            found.append(Mistakes(attribute, list(map(len, kinds)), [surest(column, wrong) for wrong in kinds]))
    if shown and bank and bank.shared("pooled") is not None:
        _add_neighbours(found, pictures, bank)
    return found


def _add_neighbours(mistakes: list[Mistakes], pictures: Pictures, bank: BankReader) -> None:
    photos = [(each.attribute, photo) for each in mistakes for kind in each.surest for photo in kind]
    images, shown = np.array([photo.row for _, photo in photos]), set[int]()
    nearest = nearest_training_images(bank, Embedding.of(bank, "The report"), images, 2 * NEIGHBOURS)
    for (attribute, photo), near in zip(photos, nearest.tolist(), strict=True):
        for row in [row for row in near if row not in shown][:NEIGHBOURS]:
            shown.add(row)
            label = int(bank.labels[row, bank.index(attribute)]) if attribute in bank.meta.attributes else UNKNOWN
            photo.neighbours.append(Photo(row, pictures.names[row], pictures.source(row, NEIGHBOUR_SIZE), label))
