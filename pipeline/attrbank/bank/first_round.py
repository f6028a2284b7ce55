"""A bank of train and validation holds its first round's bank, so that a copy of it can still make choices."""

import os
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as with_fields

from attrbank.store.manifest import IMAGE_DIGESTS
from attrbank.store.result import Result

PREFIX = "first-round/"


def keep_first_round(first: Result, output: Path) -> None:
    for name in first.manifest.files.keys() - {IMAGE_DIGESTS}:
        target = output / PREFIX / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(first.checked_path(name), target)
        except OSError:  # a file system without links
            target.write_bytes(first.read(name))


def first_round_in(bank: Result) -> Result | None:
    files = {name.removeprefix(PREFIX): entry for name, entry in bank.manifest.files.items() if name.startswith(PREFIX)}
    return replace(bank, manifest=with_fields(bank.manifest, files=files, inputs={}), prefix=PREFIX) if files else None
