"""Logs and progress bars, both on stderr."""

import logging
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("attrbank")


def progress_bar(description: str, total: int | None, unit: str, done: int = 0) -> "tqdm":
    """A bar with the time left. Short work shows none, and a log file gets few updates."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(desc=description, total=total, unit=f" {unit}", initial=done, delay=2, mininterval=interval)


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
