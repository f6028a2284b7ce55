"""Names by which a table can point at one image of a bank."""

from collections import Counter

from attrbank.bank.reader import BankReader


def distinct_names(bank: BankReader) -> list[str]:
    """A name that occurs again, as with boxes of one frame, gets #1, #2 and so on. Without names, the row stands."""
    if bank.names is None:
        return [str(row) for row in range(len(bank.split))]
    names = bank.names.tolist()
    counts, met = Counter(names), Counter[str]()
    distinct = []
    for name in names:
        met[name] += 1
        distinct.append(name if counts[name] == 1 else f"{name}#{met[name]}")
    return distinct
