"""`extend`: classifiers for new attributes, on a finished bank."""

import hashlib
from pathlib import Path
from typing import Unpack

from attrbank.bank.reader import BankReader
from attrbank.commands.answers import HeadAnswer, head_answer
from attrbank.commands.options import FitOptions, PathLike, described
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.core.errors import AttrbankError
from attrbank.data.load import shaped
from attrbank.data.readers import table
from attrbank.heads.extend import fit_new_attributes, labels_in_bank
from attrbank.store.files import json_digest
from attrbank.store.keys import head_draft


@described
def run_extend(labels: PathLike, **options: Unpack[FitOptions]) -> HeadAnswer:
    """Fit a head for the attributes in the table `labels`, which covers some of the bank's images.

    Images keep the bank's splits. Gives a refit's JSON, with the head `extended`.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_upstream(request, "bank")
    bank, file = BankReader(choice.result), Path(labels).expanduser()
    new = shaped(table.read_file(file, file.parent, reading, needs_images=False), reading)
    if not new.images[0]:
        raise AttrbankError(f"{file} has no image column. Call it image, or name it with data.image_column.")
    spread = labels_in_bank(bank, new)
    digest = json_digest([new.attributes, new.groups, new.exclusive, hashlib.sha256(spread.tobytes()).hexdigest()])
    draft = head_draft("extend", choice.result, choice.settings, {"labels": digest})

    def build(output: Path, _scratch: Path) -> None:
        fit_new_attributes(bank, new, spread).write(output)

    return head_answer(*request.cache.produce(draft, build, request.force), choice.result) | {
        "resolved": choice.resolved
    }
