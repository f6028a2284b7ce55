"""`audit`: the labels that are probably wrong, from the bank alone."""

from typing import Any, TypedDict, Unpack

import numpy as np

from attrbank.bank.names import distinct_names
from attrbank.bank.reader import BankReader
from attrbank.commands.answers import Resolved
from attrbank.commands.options import BankOptions, PathLike, described
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.commands.reviews import command_on, is_page, list_output, pictures_for_page
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLIT_LABELS, SPLITS
from attrbank.heads.audit import audit_bank
from attrbank.heads.memory.embedding import Embedding
from attrbank.report.cards import suspect_cards
from attrbank.report.review import Review, check_length, render_review

MEMORISED = (
    "This backbone was fine-tuned on the training labels, and wrong ones that it has memorised stay hidden. "
    "A `--config quick` backbone has seen no label; docs/benchmarks.md compares the two."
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


@described
def audit_labels(
    *,
    top: int = 100,
    split: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> AuditAnswer:
    """Rank the labels that are probably wrong, and give the first `top` as `suspects`, in one `split` or in all.

    `probability` is that of a positive, by a head that did not train on the label. `duplicates` has up to `top` pairs
    of near-duplicates that cross splits or disagree. `out` is a .csv of the suspects, or an .html page to review them.
    """
    if top < 1 or split not in (None, *SPLITS):
        raise AttrbankError(f"--top must be 1 or more, and --split one of {', '.join(SPLITS)}.")
    request = parse_request(options)
    choice = choose_upstream(request, "bank")
    output = list_output(out, "audit", overwrite, request, choice.result)
    if is_page(out):
        check_length(top)
    pictures = pictures_for_page(choice) if is_page(out) else None
    bank = BankReader(choice.result)
    embedding, names = Embedding.of(bank, "`audit`"), distinct_names(bank)
    audit = audit_bank(bank, embedding)
    allowed = np.isin(bank.split, [code for code, name in enumerate(SPLITS) if split in (None, name)])
    places = audit.suspects(bank.labels, allowed, top)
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
        cards = suspect_cards(bank, embedding, audit, places)
        file = "corrections.csv"
        review = Review(
            "Labels that may be wrong", file, command_on(choice.result, "relabel", file), bank.meta.attributes, cards
        )
        output.write_text(render_review(review, names, pictures))
    elif output:
        output.write_csv(list(Suspect.__annotations__), (suspect.values() for suspect in suspects))
    pairs = zip(audit.pairs[:top].tolist(), audit.similarities.tolist(), strict=False)
    return {
        "bank": choice.result.key,
        "judged_by": "image" if audit.groups is None else "identity",
        "suspects": suspects,
        "duplicates": [_duplicate(bank, names, pair, similarity) for pair, similarity in pairs],
        "remarks": [MEMORISED] if bank.meta.feature == "attribute" and not bank.meta.shared_features else [],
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
