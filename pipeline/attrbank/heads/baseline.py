"""Stage 1's scores, which every head starts from and stands beside."""

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.groups import restricted
from attrbank.core.labels import SPLITS, TEST, VAL
from attrbank.evaluation.decisions import exclusive_numbers
from attrbank.evaluation.scores import Scores
from attrbank.store.known_images import KnownImages


def stage1_scores(bank: BankReader, attributes: list[int]) -> Scores:
    rows, unseen = bank.held_out, bank.unseen()
    names = [bank.meta.attributes[attribute] for attribute in attributes]
    logits = bank.stage1_logits[rows][:, attributes]
    known = KnownImages.read(bank.result) if bank.has_added_images else None
    return Scores(
        logits=logits,
        stage1=logits,
        labels=bank.labels[rows][:, attributes],
        rates=bank.rates[attributes],
        images=rows,
        split=bank.split[rows],
        exclusive=exclusive_numbers(names, *restricted(bank.meta.groups, bank.meta.exclusive, names)),
        identities=None if bank.identities is None else bank.identities[rows],
        unseen=None if unseen is None else unseen[rows],
        digests=known.digests[rows] if known else None,
    )


def advised_remarks(bank: BankReader) -> list[str]:
    """What must be said beside any figure of a bank whose validation or test labels were changed."""
    if bank.changes is None:
        return []
    counts = np.bincount(bank.split[bank.changes[:, 0]], minlength=len(SPLITS))
    if not (counts[VAL] or counts[TEST]):
        return []
    return [
        f"`relabel` changed {counts[VAL]:,} validation and {counts[TEST]:,} test labels. If a model's advice led to "
        "that, these figures flatter models like it, and do not compare with those on the first labels."
    ]
