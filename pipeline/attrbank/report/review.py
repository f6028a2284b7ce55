"""The page on which a person answers questions about images, one at a time. It needs no server."""

from dataclasses import dataclass

import msgspec
import numpy as np

from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import ids_by_name
from attrbank.core.labels import TRAIN, UNKNOWN
from attrbank.core.messages import AttrbankError
from attrbank.curation.audit import Audit
from attrbank.curation.suggest import Suggestions
from attrbank.heads.embedding import Embedding, nearest_training_images
from attrbank.heads.extend import NewLabels
from attrbank.report.pictures import Pictures, render_page, saving

NEIGHBOURS = 4
SHOWN_OF_A_PERSON = 5
ASKED_SIZE, BESIDE_SIZE = (400, 520), (128, 170)
MAX_QUESTIONS = 10_000


class Card(msgspec.Struct, frozen=True):
    images: list[int]  # rows of the bank, which all get the answer
    attribute: int
    label: int
    probability: float
    neighbours: list[tuple[int, int]]  # each one's row and label


@dataclass(frozen=True)
class Review:
    title: str
    file: str  # from which the name of its table is made
    command: str  # that takes the table
    attributes: list[str]
    cards: list[Card]
    earlier: np.ndarray | None = None  # cells (images, attributes) that the table holds from the start


def check_length(questions: int) -> None:
    """Refuse more questions than a page can hold."""
    if questions > MAX_QUESTIONS:
        raise AttrbankError(f"A page holds at most {MAX_QUESTIONS:,} questions, and this would have {questions:,}.")


def render_review(review: Review, bank: BankReader, pictures: Pictures) -> str:
    """Render a review as HTML, with its pictures inline."""
    names = distinct_names(bank)
    asked = {card.images[0] for card in review.cards}
    beside = {row for card in review.cards for row in card.images[:SHOWN_OF_A_PERSON]}
    beside |= {row for card in review.cards for row, _ in card.neighbours}
    named = beside | {row for card in review.cards for row in card.images}
    earlier = []
    if review.earlier is not None:
        for row in np.flatnonzero((review.earlier != "").any(axis=1)).tolist():
            earlier.append((names[row], review.earlier[row].tolist()))
    data = {
        "attributes": review.attributes,
        "names": {row: names[row] for row in named},
        "ids": ids_by_name(bank, named) if review.earlier is None else None,  # a user's own table keeps its columns
        "cards": msgspec.to_builtins(review.cards),
        "earlier": earlier,
    }
    sources = {row: pictures.source(row, ASKED_SIZE if row in asked else BESIDE_SIZE) for row in beside}
    questions = [(names[card.images[0]], sources[card.images[0]], card.attribute, card.label) for card in review.cards]
    data |= {"sources": sources} | saving(review.file, review.command, [review.attributes, questions])
    maps = ((card.images[0], bank.heat_map(card.images[0], review.attributes[card.attribute])) for card in review.cards)
    data["heated"] = ["" if heat_map is None else pictures.source(row, BESIDE_SIZE, heat_map) for row, heat_map in maps]
    return render_page("review.html", review=review, data=data)


def suspect_cards(bank: BankReader, embedding: Embedding, audit: Audit, places: np.ndarray) -> list[Card]:
    """Return a card for each suspect label, or for each person and attribute where labels go by identity."""
    groups = np.arange(len(bank.split)) if audit.groups is None else audit.groups
    first: dict[tuple[int, int], tuple[int, int]] = {}
    for image, attribute in places.tolist():
        first.setdefault((groups[image], attribute), (image, attribute))
    shown = np.array([image for image, _ in first.values()], np.intp)
    nearest = nearest_training_images(bank, embedding, shown, NEIGHBOURS, groups=groups)
    cards = []
    for (image, attribute), near in zip(first.values(), nearest.tolist(), strict=True):
        labels = bank.labels[:, attribute]
        alike = np.flatnonzero((groups == groups[image]) & (labels == labels[image])).tolist()
        images = [image, *(other for other in alike if other != image)]
        neighbours = [(row, int(labels[row])) for row in near]
        probability = float(audit.probabilities[image, attribute])
        cards.append(Card(images, attribute, int(labels[image]), probability, neighbours))
    return cards


def suggestion_cards(bank: BankReader, embedding: Embedding, new: NewLabels, picks: Suggestions) -> list[Card]:
    """Return a card for each picked image and each label that it lacks, beside similar labelled images."""
    labels, is_open = new.labels, new.is_open()
    labelled = np.flatnonzero((bank.split == TRAIN) & (labels >= 0).any(axis=1))
    nearest = nearest_training_images(bank, embedding, picks.images, NEIGHBOURS, among=labelled)
    cards = []
    for image, probabilities, near in zip(picks.images.tolist(), picks.probabilities, nearest.tolist(), strict=True):
        for attribute in np.flatnonzero(is_open[image]).tolist():
            neighbours = [(row, int(labels[row, attribute])) for row in near]
            cards.append(Card([image], attribute, UNKNOWN, float(probabilities[attribute]), neighbours))
    return cards
