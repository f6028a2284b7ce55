"""The log, which the command line prints on stderr."""

import logging

log = logging.getLogger("attrbank")


def readable_size(size: float) -> str:
    """Format a number of bytes, such as 1.5 GB."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
