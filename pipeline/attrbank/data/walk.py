"""The images in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from attrbank.data.images import is_image_name

HIDDEN = (".", "__MACOSX")


def images_under(folder: Path) -> Iterator[Path]:
    """The images in a folder and below it, in order of name, without hidden files."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(HIDDEN))
        yield from (Path(parent, name) for name in sorted(names) if is_image_name(name) and not name.startswith(HIDDEN))
