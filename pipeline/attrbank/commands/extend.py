"""`extend`: classifiers for new attributes, on a finished bank."""

import hashlib
from pathlib import Path
from typing import Unpack

from attrbank.bank.reader import BankReader
from attrbank.commands.answers import HeadAnswer, head_answer
from attrbank.commands.new_labels import read_new_labels, refuse_known_attributes
from attrbank.commands.options import FitOptions, PathLike, described
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.heads.extend import fit_new_attributes
from attrbank.report.loggers.tracking import track
from attrbank.store.files import json_digest
from attrbank.store.keys import head_draft


@described
def run_extend(labels: PathLike, **options: Unpack[FitOptions]) -> HeadAnswer:
    """Fit a head for the attributes in the table `labels`, which covers some of the bank's images or identities.

    Images keep the bank's splits. Gives a refit's JSON, with the head `extended`.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_upstream(request, "bank", uses=("refit.head", "refit.memory"))
    bank, refit = BankReader(choice.result), choice.settings.refit
    new = read_new_labels(bank, choice, labels, reading)
    refuse_known_attributes(bank, new)
    new.check(bank)
    digest = hashlib.sha256(new.labels.tobytes()).hexdigest()
    inputs = {
        "labels": json_digest([new.attributes, new.groups, new.exclusive, digest]),
        "fit": json_digest([refit.head, refit.memory, refit.least_labels]),
    }
    draft = head_draft("extend", choice.result, choice.settings, inputs)

    def build(output: Path, _scratch: Path) -> None:
        fit_new_attributes(bank, new, refit).write(output)

    head, reused = request.cache.produce(draft, build, request.force)
    track([head], choice.settings.run.log, request.cache.path)
    return head_answer(head, reused, choice.result) | {"resolved": choice.resolved}
