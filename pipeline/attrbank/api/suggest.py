"""`suggest`: what to label next, for a bank's phrases or for the attributes of a table."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from attrbank.answers.questions import BlindQuestions
from attrbank.api.audit import claim_list, command_on, pictures_for_page
from attrbank.api.extend import read_new_labels, refuse_known_attributes
from attrbank.api.options import (
    BankOptions,
    PathLike,
    takes_options,
)
from attrbank.api.outputs import Output
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import LONG_FORM, ids_by_name
from attrbank.core.labels import TEST, TRAIN, check_names
from attrbank.core.messages import AttrbankError, log
from attrbank.curation.questions import Asker
from attrbank.curation.suggest import suggest_images
from attrbank.heads.embedding import Embedding
from attrbank.heads.extend import NewLabels
from attrbank.heads.head import Head
from attrbank.heads.refit.fit import Methods
from attrbank.report.grid import ANSWERS, render_grids
from attrbank.report.review import Review, render_review, suggestion_cards
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice, Resolved, parse_request
from attrbank.settings.values import Flat, assignment
from attrbank.store.result import Result
from attrbank.workflow.banks import bank_labels, choose_bank
from attrbank.workflow.refit import refit_one


class SuggestJson(TypedDict):
    bank: str
    images: list[str]
    reasons: list[str]
    held_out: list[bool]
    needed: dict[str, int | None] | None
    path: str | None
    resolved: Resolved


@takes_options
def suggest_labels(
    table: PathLike | None = None,
    *,
    count: int = 50,
    measure: str | None = None,
    within: float = 10,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> SuggestJson:
    """Pick images to label next. Returns their names as `images`, and in `reasons` the attribute of each.

    With no `table`, a bank with phrases gets `count` questions an attribute. A quarter are blind: drawn at random
    from held-out people, as `held_out` marks. `out` is an .html page of grids, or a .csv with a row for each question.
    `measure` names an attribute to ask only blind questions about. `needed` then has the number of further answers
    that would narrow its precision, recall and rate to ± `within` points, or None where too few images are held out.
    With a `table`, `count` training images are picked for its attributes: unsure, and unlike each other. `out` is then
    a .csv with the table's labels and an empty row for each image, or an .html page to label them on.
    """
    if count < 1:
        raise AttrbankError("--count must be 1 or more.")
    if not 0 < within <= 50:
        raise AttrbankError("--within is in points, above 0 and up to 50.")
    if table and measure is not None:
        raise AttrbankError("--measure asks about a bank's own attribute, so it takes no table. Leave one out.")
    request, reading = parse_request(options).apart_from_table() if table else (parse_request(options), {})
    choice = choose_bank(request)
    output = claim_list(out, "suggest", overwrite, request, choice.result, table)
    bank, needed = BankReader(choice.result), None
    if table:
        rows, reasons = _for_table(bank, choice, table, reading, count, output)
    else:
        asker = _asker(request, bank, choice)
        rows, reasons = _for_phrases(request, asker, bank, choice, count, measure, output)
        needed = None if measure is None else _needed(asker, bank, measure, within)
    if output:
        output.record(ids_by_name(bank, rows))
    names = distinct_names(bank)
    return {
        "bank": choice.result.key,
        "images": [names[row] for row in rows],
        "reasons": reasons,
        "held_out": (bank.split[rows] != TRAIN).tolist(),
        "needed": needed,
        "path": str(out) if out else None,
        "resolved": choice.resolved,
    }


def _asker(request: Request, bank: BankReader, choice: Choice) -> Asker:
    if bank.phrases is None:
        raise AttrbankError("This bank has no phrases. Give a table with a few labels, or `run` with --describe.")
    head = Head.read(refit_one(request, bank, choice.settings, Methods.including(None, None))[0])
    if not head.meta.is_from_words:
        raise AttrbankError("Only the head that reads phrases can ask about them. Add --set refit.head=blend.")
    blind = BlindQuestions(request.answers, bank_labels(request, choice.result, choice.data), bank.split == TEST)
    return Asker.of(bank, head, blind, choice.settings.refit.seed)


def _needed(asker: Asker, bank: BankReader, attribute: str, within: float) -> dict[str, int | None]:
    people = np.arange(len(bank.split)) if bank.identities is None else bank.identities
    return asker.needed(attribute, bank.label_weights()[:, bank.index(attribute)], people, within)


def _for_phrases(
    request: Request,
    asker: Asker,
    bank: BankReader,
    choice: Choice,
    count: int,
    measure: str | None,
    output: Output | None,
) -> tuple[list[int], list[str]]:
    attributes = asker.guesses.attributes if measure is None else [measure]
    check_names(attributes, asker.guesses.attributes, "--measure")
    pictures = pictures_for_page(output.path if output else None, choice, count * len(attributes))
    asked = asker.ask(count) if measure is None else {measure: asker.measure(measure, count)}
    if not any(map(len, asked.values())):
        done = "Every image has all its labels" if measure is None else f"Every held-out image has a label of {measure}"
        raise AttrbankError(f"{done}, so there is nothing to ask. `bank add` takes more images.")
    request.answers.append(asker.blind.new_rounds(asker.draws))
    rows = [row for images in asked.values() for row in images.tolist()]
    reasons = [attribute for attribute, images in asked.items() for _ in images]
    if output and pictures:
        output.write_text(render_grids(bank, asker, asked, pictures, _relabel_command(request, choice.result)))
    elif output:
        names = distinct_names(bank)
        output.write_csv(
            ["image", *LONG_FORM], ([names[row], name, ""] for row, name in zip(rows, reasons, strict=True))
        )
    return rows, reasons


def _relabel_command(request: Request, bank: Result) -> str:
    """Return the command that takes a page's answers.

    It names the data set, so that each saved table adds to the last. Where that would show a path, it names the bank.
    """
    if not request.dataset or Path(request.dataset).is_absolute() or request.from_key or request.described:
        return command_on(bank, "relabel", ANSWERS)
    return shlex.join(["attrbank", "relabel", ANSWERS, "--dataset", request.dataset])


def _for_table(
    bank: BankReader, choice: Choice, table: PathLike, reading: Flat, count: int, output: Output | None
) -> tuple[list[int], list[str]]:
    given = read_new_labels(bank, choice, table, reading)
    new, follow_up = _with_the_banks_labels(bank, given)
    new.check(bank)
    pictures = pictures_for_page(output.path if output else None, choice, count * len(new.attributes))
    embedding, names = Embedding.of(bank, "`suggest`"), distinct_names(bank)
    picks = suggest_images(bank, embedding, new, count)
    if len(picks.images) < count:
        log.warning(f"Only {len(picks.images):,} training images lack a label.")
    if output and pictures:
        stem = re.sub(r"-more(-[0-9a-f]+)*$", "", re.sub(r"[^\w-]", "_", Path(table).stem))
        file, cards = f"{stem}-more.csv", suggestion_cards(bank, embedding, new, picks)
        exclusive = ["--set", assignment("data.exclusive", new.exclusive)] if new.exclusive else []
        command = command_on(choice.result, follow_up, file, *exclusive)
        review = Review("Images to label", file, command, new.attributes, cards, given.cells("no", "yes"))
        output.write_text(render_review(review, bank, pictures))
    elif output:
        labelled, cells = (
            np.setdiff1d(np.flatnonzero(~given.is_open().all(axis=1)), picks.images),
            given.cells("0", "1"),
        )
        rows = ([names[row], *cells[row].tolist()] for row in [*picks.images, *labelled])
        output.write_csv(["image", *new.attributes], rows)
    return picks.images.tolist(), [new.attributes[attribute] for attribute in picks.reasons]


def _with_the_banks_labels(bank: BankReader, given: NewLabels) -> tuple[NewLabels, str]:
    """Attributes of the bank start from its labels too. Also return the command that takes the finished table."""
    if not set(given.attributes) <= set(bank.meta.attributes):
        refuse_known_attributes(bank, given)
        return given, "extend"
    columns = [bank.index(name) for name in given.attributes]
    labels = np.where(given.is_open(), bank.labels[:, columns], given.labels)
    return replace(given, labels=labels, cannot_tell=given.cannot_tell | bank.cannot_tell()[:, columns]), "relabel"
