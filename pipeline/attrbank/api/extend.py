"""`extend`: new attributes on a finished bank."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from attrbank.api.options import FitOptions, HeadJson, PathLike, head_json, takes_options
from attrbank.bank.reader import BankReader
from attrbank.bank.tables import labels_by_image, read_new_attributes, with_empty_cells_marked
from attrbank.core.labels import NOT_GIVEN, UNKNOWN
from attrbank.core.messages import AttrbankError
from attrbank.heads.extend import NewLabels, fit_new_attributes, honoured_settings
from attrbank.heads.refit.fit import check_choices
from attrbank.report.tracking import track
from attrbank.resolve.resolver import Choice, parse_request
from attrbank.settings.values import Flat
from attrbank.store.files import json_digest
from attrbank.store.keys import head_draft
from attrbank.store.result import Inputs
from attrbank.workflow.banks import choose_bank


def read_new_labels(bank: BankReader, choice: Choice, table: PathLike, reading: Flat) -> NewLabels:
    if bank.shared("pooled") is None or bank.names is None:
        raise AttrbankError(
            "New attributes need a bank with pooled features and image names. Import N × M features with --images."
        )
    rows = read_new_attributes(bank, Path(table).expanduser(), reading)
    known = partial(choice.data.images_of, choice.result)
    cells = labels_by_image(bank, with_empty_cells_marked(rows, reading), known, NOT_GIVEN)
    return NewLabels(rows.attributes, rows.groups, rows.exclusive, np.maximum(cells, UNKNOWN), cells == UNKNOWN)


def refuse_known_attributes(bank: BankReader, new: NewLabels) -> None:
    if taken := [name for name in new.attributes if name in bank.meta.attributes]:
        raise AttrbankError(
            f"The bank already has {', '.join(taken)}. Rename those columns, or list them in data.ignore_columns. "
            "To change their labels, use `attrbank relabel`."
        )


@takes_options
def run_extend(labels: PathLike, **options: Unpack[FitOptions]) -> HeadJson:
    """Fit a head for the attributes in the table `labels`, which covers some of the bank's images or identities.

    Images keep the bank's splits. Returns a refit's JSON, with the head `extended`.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_bank(request, uses=("refit.head", "refit.memory"))
    bank, refit = BankReader(choice.result), choice.settings.refit
    check_choices(refit, losses=None)
    new = read_new_labels(bank, choice, labels, reading)
    refuse_known_attributes(bank, new)
    new.check(bank)
    digest = hashlib.sha256(new.labels.tobytes()).hexdigest()
    inputs = Inputs(
        labels=json_digest([new.attributes, new.groups, new.exclusive, digest]),
        fit=json_digest(honoured_settings(refit, request.assigned)),
    )
    draft = head_draft("extend", choice.result, choice.settings, inputs)

    head, reused = request.cache.produce(
        draft, lambda output, _: fit_new_attributes(bank, new, refit).write(output), request.force
    )
    track([head], choice.settings.run.log, request.cache.path)
    return head_json(head, reused, choice.result) | {"resolved": choice.resolved}
