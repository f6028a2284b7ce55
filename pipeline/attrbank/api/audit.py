"""`audit`: labels that are probably wrong. And what it shares with `suggest`, the other command that asks questions."""

import shlex
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from attrbank.api.options import BankOptions, PathLike, takes_options
from attrbank.api.outputs import Output, check_output_beside
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import ids_by_name
from attrbank.core.labels import SPLIT_LABELS, SPLITS, UNKNOWN
from attrbank.core.messages import AttrbankError, log
from attrbank.curation.audit import audit_bank
from attrbank.heads.embedding import Embedding
from attrbank.report.pictures import Pictures
from attrbank.report.review import Review, check_length, render_review, suspect_cards
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice, Resolved, parse_request
from attrbank.store.result import Result
from attrbank.workflow.banks import choose_bank
from attrbank.workflow.images import load_pictures

MEMORISED = (
    "This backbone was fine-tuned on the training labels, and wrong ones that it has memorised stay hidden. "
    "A `--config quick` backbone has seen no label; docs/results.md compares the two."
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


class Suspect(TypedDict):
    image: str
    attribute: str
    label: int
    probability: float
    split: str


class AuditJson(TypedDict):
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
) -> AuditJson:
    """Rank the labels that are probably wrong, and return the first `top` as `suspects`, in one `split` or in all.

    `probability` is that of a positive, by a head that did not train on the label. `duplicates` has up to `top` pairs
    of near-duplicates that cross splits or disagree. `out` is a .csv of the suspects, or an .html page to review them.
    Labels that a `relabel` has confirmed are left out, unless asked for `again`.
    """
    if top < 1 or split not in (None, *SPLITS):
        raise AttrbankError(f"--top must be 1 or more, and --split one of {', '.join(SPLITS)}.")
    request = parse_request(options)
    choice = choose_bank(request)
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
        output.record(ids_by_name(bank, places[:, 0]))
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
