"""Limits on label files, far above any real data set's size, so that a wrong file is refused quickly."""

from pathlib import Path

from attrbank.core.errors import AttrbankError

MAX_ROWS = 10_000_000
MAX_ATTRIBUTES = 4096
MAX_LABELS = 1_000_000_000
MAX_FILE_BYTES = 2_000_000_000
MAX_EXPANSION = 100  # real workbooks unpack to some ten times their size
SMALL_UNPACKED_BYTES = 10_000_000  # below which any expansion is harmless


def check_size(file: Path, rows: int, attributes: int) -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (attributes, MAX_ATTRIBUTES, "attributes"),
        (rows * attributes, MAX_LABELS, "labels"),
    ):
        if count > limit:
            raise AttrbankError(f"{file} has {count:,} {what} or more, and the limit is {limit:,}.")


def check_file_size(file: Path) -> None:
    if (size := file.stat().st_size) > MAX_FILE_BYTES:
        raise AttrbankError(f"{file} has {size:,} bytes, and the limit for a label file is {MAX_FILE_BYTES:,}.")
