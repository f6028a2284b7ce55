"""`audit`, `relabel` and `extend`: better labels, from the bank alone."""

import hashlib
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.api.options import (
    BankOptions,
    ChildAnswer,
    FitOptions,
    HeadAnswer,
    PathLike,
    child_answer,
    head_answer,
    takes_options,
)
from attrbank.api.outputs import Output, check_output_beside
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import (
    NOT_GIVEN,
    corrected,
    is_own_file,
    labels_by_image,
    read_known_attributes,
    read_new_attributes,
    untold_by_image,
)
from attrbank.core.labels import SPLIT_LABELS, SPLITS, UNKNOWN
from attrbank.core.messages import AttrbankError, log
from attrbank.curation.audit import audit_bank
from attrbank.curation.reviewed import Reviewed
from attrbank.data.dataset import Dataset
from attrbank.data.load import is_read_as_table, load_dataset
from attrbank.extraction.relabel import write_relabelled
from attrbank.heads.embedding import Embedding
from attrbank.heads.extend import NewLabels, fit_new_attributes
from attrbank.heads.refit.fit import check_choices
from attrbank.report.pictures import Pictures
from attrbank.report.review import Review, check_length, render_review, suspect_cards
from attrbank.report.tracking import track
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice, Resolved, choose_bank_to_correct, choose_upstream, obtain, parse_request
from attrbank.settings.values import Flat, to_settings
from attrbank.store.files import json_digest
from attrbank.store.keys import child_draft, head_draft
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry, Inputs, Result
from attrbank.workflow.images import bank_images, load_pictures

MEMORISED = (
    "This backbone was fine-tuned on the training labels, and wrong ones that it has memorised stay hidden. "
    "A `--config quick` backbone has seen no label; docs/benchmarks.md compares the two."
)


def claim_list(
    out: PathLike | None, command: str, overwrite: bool, request: Request, bank: Result, table: PathLike | None = None
) -> Output | None:
    if not out:
        return None
    check_output_beside(out, request, [bank])
    return Output.claim(out, command, (".csv", ".html"), overwrite, table)


def pictures_for_page(out: PathLike | None, choice: Choice, cards: int) -> Pictures | None:
    """Return the bank's images if `out` is a page, and None if it is not."""
    if Path(out or "").suffix.lower() != ".html":
        return None
    check_length(cards)
    if (pictures := load_pictures(choice.data, choice.result)) is None:
        raise AttrbankError(
            "A page needs the bank's images, which are not available. Name their folder with --data, or write a .csv."
        )
    return pictures


def command_on(bank: Result, *words: str) -> str:
    """A command on this bank, for a page that may be opened anywhere, and so with no path of this machine."""
    return shlex.join(["attrbank", *words, "--from", bank.key])


def read_new_labels(bank: BankReader, choice: Choice, table: PathLike, reading: Flat) -> NewLabels:
    if bank.shared("pooled") is None or bank.names is None:
        raise AttrbankError(
            "New attributes need a bank with pooled features and image names. Import N × M features with --images."
        )
    rows = read_new_attributes(bank, Path(table).expanduser(), reading)
    known = partial(bank_images, choice.data, choice.result)
    labels = labels_by_image(bank, rows, known, UNKNOWN)
    is_untold = untold_by_image(bank, rows, reading, known) & (labels == UNKNOWN)
    return NewLabels(rows.attributes, rows.groups, rows.exclusive, labels, is_untold)


def refuse_known_attributes(bank: BankReader, new: NewLabels) -> None:
    if taken := [name for name in new.attributes if name in bank.meta.attributes]:
        raise AttrbankError(
            f"The bank already has {', '.join(taken)}. Rename those columns, or list them in data.ignore_columns. "
            "To change their labels, use `attrbank relabel`."
        )


class Suspect(TypedDict):
    image: str
    attribute: str
    label: int
    probability: float
    split: str


class AuditAnswer(TypedDict):
    bank: str
    judged_by: str
    suspects: list[Suspect]
    duplicates: list[dict[str, Any]]
    remarks: list[str]
    path: str | None
    resolved: Resolved


@takes_options
def audit_labels(
    *,
    top: int = 100,
    split: str | None = None,
    again: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> AuditAnswer:
    """Rank the labels that are probably wrong, and return the first `top` as `suspects`, in one `split` or in all.

    `probability` is that of a positive, by a head that did not train on the label. `duplicates` has up to `top` pairs
    of near-duplicates that cross splits or disagree. `out` is a .csv of the suspects, or an .html page to review them.
    Labels that a `relabel` has confirmed are left out, unless asked for `again`.
    """
    if top < 1 or split not in (None, *SPLITS):
        raise AttrbankError(f"--top must be 1 or more, and --split one of {', '.join(SPLITS)}.")
    request = parse_request(options)
    choice = choose_upstream(request, "bank")
    output = claim_list(out, "audit", overwrite, request, choice.result)
    pictures = pictures_for_page(out, choice, top)
    bank = BankReader(choice.result)
    embedding, names = Embedding.of(bank, "`audit`"), distinct_names(bank)
    audit = audit_bank(bank, embedding)
    allowed = np.isin(bank.split, [code for code, name in enumerate(SPLITS) if split in (None, name)])
    is_settled = bank.is_confirmed() & (not again)
    if is_settled.any():
        log.info(f"Leaving out {is_settled.sum():,} labels that were confirmed. --again ranks them too.")
    places = audit.suspects(np.where(is_settled, UNKNOWN, bank.labels), allowed, top)
    suspects: list[Suspect] = [
        {
            "image": names[image],
            "attribute": bank.meta.attributes[attribute],
            "label": int(bank.labels[image, attribute]),
            "probability": round(float(audit.probabilities[image, attribute]), 6),
            "split": SPLITS[bank.split[image]],
        }
        for image, attribute in places.tolist()
    ]
    if output and pictures:
        file, cards = "corrections.csv", suspect_cards(bank, embedding, audit, places)
        command = command_on(choice.result, "relabel", file)
        review = Review("Labels that may be wrong", file, command, bank.meta.attributes, cards)
        output.write_text(render_review(review, bank, pictures))
    elif output:
        output.write_csv(list(Suspect.__annotations__), (suspect.values() for suspect in suspects))
    return {
        "bank": choice.result.key,
        "judged_by": "image" if audit.groups is None else "identity",
        "suspects": suspects,
        "duplicates": [_duplicate(bank, names, list(pair), similarity) for pair, similarity in audit.duplicates[:top]],
        "remarks": [MEMORISED] if bank.meta.feature == "attribute" and not bank.meta.is_frozen else [],
        "path": str(out) if out else None,
        "resolved": choice.resolved,
    }


def _duplicate(bank: BankReader, names: list[str], pair: list[int], similarity: float) -> dict[str, Any]:
    disagreeing = np.flatnonzero(bank.labels[pair].sum(axis=0) == 1)
    return {
        "images": [names[image] for image in pair],
        "splits": [SPLIT_LABELS[code] for code in bank.split[pair]],
        "similarity": round(similarity, 4),
        "disagree": [bank.meta.attributes[attribute] for attribute in disagreeing],
    }


class RelabelAnswer(ChildAnswer):
    changed: dict[str, int]


@takes_options
def relabel_bank(table: PathLike, **options: Unpack[FitOptions]) -> RelabelAnswer:
    """Make a bank with the labels of `table` in place of its own. An empty cell changes nothing.

    It needs no backbone and no images, and the first bank stays whole. Returns stage 2's JSON, with `parent`, and the
    number of labels `changed` in each split.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_bank_to_correct(request)
    bank, file = BankReader(choice.result), Path(table).expanduser()
    rows = _read(request, bank, file, reading)
    given = labels_by_image(bank, rows, partial(bank_images, choice.data, choice.result), NOT_GIVEN)
    labels = corrected(bank.labels, given, bank.meta, distinct_names(bank))
    if is_own_file(bank, file) and not (request.from_key or request.bank):
        _check_no_corrections_undone(bank, labels, file)
    if is_own_file(bank, file) and len(rows) >= bank.first_added:
        _check_none_emptied(bank, given, file)
    per_image = (labels != bank.labels).sum(axis=1)

    earlier = Reviewed.of(bank)
    reviewed = earlier.after(bank, given, labels)

    def build(output: Path, _scratch: Path) -> dict[str, FileEntry]:
        return write_relabelled(output, bank, labels, reviewed, KnownImages.read(choice.result))

    draft = child_draft("relabel", choice.result, hashlib.sha256(labels.tobytes() + reviewed.tobytes()).hexdigest())
    is_new = per_image.any() or reviewed.tobytes() != earlier.tobytes()
    child = obtain(request, draft, build) if is_new else (choice.result, True)
    changed = {name: int(per_image[bank.split == code].sum()) for code, name in enumerate(SPLITS)}
    return {**child_answer(*child, choice.result, choice.resolved), "changed": changed}


def _check_no_corrections_undone(bank: BankReader, labels: np.ndarray, file: Path) -> None:
    """The data set's own file still has the labels that other tables have corrected."""
    if undone := np.count_nonzero((labels != bank.labels) & (labels == bank.first_labels)):
        raise AttrbankError(
            f"{file} would undo {undone:,} earlier corrections. Give a table of the changed rows alone, or edit "
            f"what `attrbank bank labels` writes. To undo them, add --from {bank.result.key}."
        )


def _check_none_emptied(bank: BankReader, given: np.ndarray, file: Path) -> None:
    """In the whole of the data set's own file, a cell that has been emptied may mean unknown, or no change."""
    is_given = given != NOT_GIVEN
    is_listed = is_given.any(axis=1, keepdims=True) & is_given.any(axis=0)
    if emptied := np.count_nonzero(is_listed & ~is_given & (bank.first_labels >= 0) & (bank.labels >= 0)):
        raise AttrbankError(
            f"{emptied:,} labels of the bank have an empty cell in {file}. Write unknown to take one away, "
            "or give the file another name to leave them as they are."
        )


def _read(request: Request, bank: BankReader, file: Path, reading: Flat) -> Dataset:
    """A table, or else the bank's own labels in whatever format they have."""
    made = to_settings(bank.result.manifest.settings | reading).data
    root = request.data_folder or (file if file.is_dir() else file.parent)
    if file.is_file() and (not is_own_file(bank, file) or is_read_as_table(made, file)):
        return read_known_attributes(bank, file, root, reading, needs_images=False)
    whole = load_dataset(with_fields(made, file=str(file.absolute())), root)
    if whole.attributes != bank.meta.attributes:
        raise AttrbankError(f"{file} has other attributes than the bank. Give a table with those to change.")
    return replace(whole, labels=np.where(whole.labels == UNKNOWN, NOT_GIVEN, whole.labels))


@takes_options
def run_extend(labels: PathLike, **options: Unpack[FitOptions]) -> HeadAnswer:
    """Fit a head for the attributes in the table `labels`, which covers some of the bank's images or identities.

    Images keep the bank's splits. Returns a refit's JSON, with the head `extended`.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_upstream(request, "bank", uses=("refit.head", "refit.memory"))
    bank, refit = BankReader(choice.result), choice.settings.refit
    check_choices(refit, losses=None)
    new = read_new_labels(bank, choice, labels, reading)
    refuse_known_attributes(bank, new)
    new.check(bank)
    digest = hashlib.sha256(new.labels.tobytes()).hexdigest()
    inputs = Inputs(
        labels=json_digest([new.attributes, new.groups, new.exclusive, digest]),
        fit=json_digest([refit.head, refit.memory, refit.least_labels, refit.frame_discount]),
    )
    draft = head_draft("extend", choice.result, choice.settings, inputs)

    head, reused = request.cache.produce(
        draft, lambda output, _: fit_new_attributes(bank, new, refit).write(output), request.force
    )
    track([head], choice.settings.run.log, request.cache.path)
    return head_answer(head, reused, choice.result) | {"resolved": choice.resolved}
