"""Stage 1's scores, which every head starts from and stands beside."""

from attrbank.bank.reader import BankReader
from attrbank.core.groups import restricted
from attrbank.evaluation.decisions import exclusive_numbers
from attrbank.evaluation.scores import Scores


def stage1_scores(bank: BankReader, attributes: list[int]) -> Scores:
    rows, unseen = bank.held_out, bank.unseen()
    names = [bank.meta.attributes[attribute] for attribute in attributes]
    logits = bank.stage1_logits[rows][:, attributes]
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
    )
