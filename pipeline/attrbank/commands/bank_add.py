"""`bank add`: a new bank with more images."""

from pathlib import Path
from typing import Unpack

from attrbank.bank.reader import BankReader
from attrbank.bank.tables.additions import plan_addition, read_new_images
from attrbank.commands.answers import ChildAnswer, child_answer
from attrbank.commands.options import FitOptions, PathLike, described
from attrbank.commands.pictures import added_location, known_in
from attrbank.commands.resolver import by_digest, choose_upstream, obtain, parse_request
from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.core.labels import split_counts
from attrbank.store.files import json_digest
from attrbank.store.keys import child_draft
from attrbank.store.manifest import FileEntry


class AddAnswer(ChildAnswer):
    added: int
    skipped: int
    splits: dict[str, int]


@described
def add_to_bank(source: PathLike, **options: Unpack[FitOptions]) -> AddAnswer:
    """Make a bank that also has the images of the table or folder `source`, labelled or not.

    Only they pass through the model. Gives stage 2's JSON, with `parent`, the number `added`, their `splits`, and the
    number `skipped` because the bank has them.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_upstream(request, "bank", corrects=True)
    parent, bank, path = choice.result, BankReader(choice.result), Path(source).expanduser()
    if bank.meta.feature != "attribute":
        raise AttrbankError("Images can join only a bank that attrbank extracted, and this one was imported.")
    if bank.meta.windows and bank.meta.windows.boxes is None:
        raise AttrbankError("This bank has windows at annotated parts, which new images lack. Run the stages again.")
    model = by_digest(request.cache, "model", bank.meta.backbone)
    if model is None:
        raise AttrbankError(
            f"This needs the bank's model, {parent.manifest.upstream}. Copy it into {request.cache.path}."
        )
    known = known_in(choice.data, parent)
    if known is None:
        raise AttrbankError("This bank keeps no digests of its images. Name their folder with --data, as it was.")
    addition = plan_addition(bank, known, read_new_images(bank, path, reading))
    new = addition.new
    assert new.split is not None

    def build(output: Path, _scratch: Path) -> dict[str, FileEntry]:
        with needs_extra("`bank add`"):
            from attrbank.extraction.addition import write_with_added
        return write_with_added(output, bank, model, new, addition.known, choice.settings.run)

    content = json_digest([new.images, addition.known.digests[len(bank.split) :].tolist()])
    draft = child_draft("bank add", parent, new.digest_with(content), added_location(parent, path))
    child = obtain(request, draft, build) if len(new) else (parent, True)
    answer = child_answer(*child, parent, choice.resolved)
    return {**answer, "added": len(new), "skipped": addition.skipped, "splits": split_counts(new.split)}
