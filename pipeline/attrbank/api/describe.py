"""`describe`: a data set's phrases."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

from attrbank.api.options import DataOptions, takes_options
from attrbank.core.labels import check_names
from attrbank.core.messages import AttrbankError
from attrbank.core.phrases import parse_descriptions
from attrbank.data.described import check_phrases
from attrbank.resolve.datasets import record_of
from attrbank.resolve.resolver import parse_request


class DescribeJson(TypedDict):
    phrases: dict[str, str]
    exclusive: list[str]
    changed: list[str]


@takes_options
def describe_dataset(
    phrases: str | Sequence[str] | Mapping[str, str] = (),
    *,
    remove: str | Sequence[str] = (),
    **options: Unpack[DataOptions],
) -> DescribeJson:
    """Add or reword a data set's `phrases`, each "NAME=PHRASE" or a name alone, and `remove` others by name.

    Returns all its `phrases`, its `exclusive` groups, and the names that have `changed`. Answers are kept in any case.
    """
    request = parse_request(options)
    record = request.record or record_of(request, request.settings())
    given = request.stated.get("data.phrases", {}) | parse_descriptions(phrases)
    check_phrases(given)
    names = {name.casefold(): name for name in record.phrases}
    removed = [names.get(name.casefold(), name) for name in ([remove] if isinstance(remove, str) else remove)]
    check_names(removed, list(record.phrases), "this data set's phrases", "phrase")
    if both := {name.casefold() for name in given} & {name.casefold() for name in removed}:
        raise AttrbankError(f"{', '.join(sorted(both))} is both described and removed. Keep one of the two.")
    if (given or removed) and request.answers.path is None:
        raise AttrbankError("With --no-answers there is nowhere to keep phrases. Give them to `run` with --describe.")
    exclusive, before = request.stated.get("data.exclusive", []), record.phrases
    rows = record.new_phrases(before | given | dict.fromkeys(removed), exclusive)
    request.answers.append(rows and record.new_location() + rows)
    changed = [name for name in before | record.phrases if before.get(name) != record.phrases.get(name)]
    return {"phrases": record.phrases, "exclusive": record.exclusive, "changed": changed}
