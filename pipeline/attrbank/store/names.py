"""Names that users give to results. Each is a small file with a key in it, so that two commands cannot clash."""

import re
from collections.abc import Collection
from pathlib import Path

from attrbank.core.errors import AttrbankError
from attrbank.store.files import replacing

NAMES = ".names"
NAME = re.compile(r"[^\W_][\w.+=-]{0,99}")


def read_names(root: Path) -> dict[str, str]:
    """The key of each name."""
    files = sorted((root / NAMES).glob("[!.]*"))
    return {
        file.name: file.read_text("utf-8").strip() for file in files if file.is_file() and NAME.fullmatch(file.name)
    }


def write_name(root: Path, name: str, key: str) -> None:
    if not NAME.fullmatch(name) or re.fullmatch("[0-9a-f]+", name):
        raise AttrbankError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits and . _ + = -, starting with a letter or digit, "
            "and not only 0 to 9 and a to f, which would read as a key."
        )
    with replacing(root / NAMES / name) as temporary:
        temporary.write_text(key, "utf-8")


def forget_absent(root: Path, gone: Collection[str]) -> None:
    """Drop the names of these keys."""
    for name, key in read_names(root).items():
        if key in gone:
            (root / NAMES / name).unlink(missing_ok=True)
