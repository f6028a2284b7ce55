"""`suggest`: the images to label next."""

from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from attrbank.bank.names import distinct_names
from attrbank.bank.reader import BankReader
from attrbank.commands.answers import Resolved
from attrbank.commands.new_labels import read_new_labels, refuse_known_attributes
from attrbank.commands.options import BankOptions, PathLike, described
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.commands.reviews import command_on, is_page, list_output, pictures_for_page
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.heads.extend import NewLabels
from attrbank.heads.memory.embedding import Embedding
from attrbank.heads.suggest import suggest_images
from attrbank.report.cards import suggestion_cards
from attrbank.report.review import Review, check_length, render_review
from attrbank.settings.values import assignment


class SuggestAnswer(TypedDict):
    bank: str
    images: list[str]
    reasons: list[str]
    path: str | None
    resolved: Resolved


@described
def suggest_labels(
    table: PathLike,
    *,
    count: int = 50,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> SuggestAnswer:
    """Pick `count` training images to label next for the attributes in `table`: unsure, and unlike each other.

    Gives their names as `images`, and in `reasons` the attribute that each was picked for. `out` is a .csv with the
    table's labels and an empty row for each image, or an .html page to label them on.
    """
    if count < 1:
        raise AttrbankError("--count must be 1 or more.")
    request, reading = parse_request(options).apart_from_table()
    choice = choose_upstream(request, "bank")
    output = list_output(out, "suggest", overwrite, request, choice.result, table)
    bank = BankReader(choice.result)
    given = read_new_labels(bank, choice, table, reading)
    new, follow_up = _with_the_banks_labels(bank, given)
    new.check(bank)
    if is_page(out):
        check_length(count * len(new.attributes))
    pictures = pictures_for_page(choice) if is_page(out) else None
    embedding, names = Embedding.of(bank, "`suggest`"), distinct_names(bank)
    picks = suggest_images(bank, embedding, new, count)
    if len(picks.images) < count:
        log.warning(f"Only {len(picks.images):,} training images lack a label.")
    if output and pictures:
        file, cards = f"{Path(table).stem}-more.csv", suggestion_cards(bank, embedding, new.labels, picks)
        exclusive = ["--set", assignment("data.exclusive", new.exclusive)] if new.exclusive else []
        command = command_on(choice.result, follow_up, file, *exclusive)
        review = Review("Images to label", file, command, new.attributes, cards, given.labels)
        output.write_text(render_review(review, names, pictures))
    elif output:
        labelled = np.setdiff1d(np.flatnonzero((given.labels >= 0).any(axis=1)), picks.images)
        cells = np.array(["0", "1", ""])[given.labels]
        rows = ([names[row], *cells[row].tolist()] for row in [*picks.images, *labelled])
        output.write_csv(["image", *new.attributes], rows)
    return {
        "bank": choice.result.key,
        "images": [names[row] for row in picks.images],
        "reasons": [new.attributes[attribute] for attribute in picks.reasons],
        "path": str(out) if out else None,
        "resolved": choice.resolved,
    }


def _with_the_banks_labels(bank: BankReader, given: NewLabels) -> tuple[NewLabels, str]:
    """Attributes of the bank start from its labels too. Also gives the command that takes the finished table."""
    if not set(given.attributes) <= set(bank.meta.attributes):
        refuse_known_attributes(bank, given)
        return given, "extend"
    own = bank.labels[:, [bank.meta.attributes.index(name) for name in given.attributes]]
    return replace(given, labels=np.where(given.labels < 0, own, given.labels)), "relabel"
