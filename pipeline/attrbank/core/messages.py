"""What users are told: the one exception that they are meant to see, the log, and helpers that word both."""

import difflib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

SURE_DEPTH = 100
SHOWN_PROBLEMS = 10

log = logging.getLogger("attrbank")


class AttrbankError(Exception):
    """A failure whose message names its cause and the way out."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice most like `word`, with a leading space; empty without choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    match = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0)
    return f" Did you mean {by_lower_case[match[0]]}?" if match else ""


def too_deep(source: object) -> AttrbankError:
    """Return the error for a file whose parser ran out of stack, which takes a few hundred levels."""
    return AttrbankError(f"{source} nests its lists or tables too deeply. Up to {SURE_DEPTH} levels are read.")


def listing(heading: str, problems: Sequence[str], total: int | None = None) -> str:
    """Return `heading` with the first few of `total` problems below it."""
    lines = [heading, *(f"  {problem}" for problem in problems[:SHOWN_PROBLEMS])]
    hidden = (total or len(problems)) - (len(lines) - 1)
    return "\n".join([*lines, f"  ... and {hidden:,} more"] if hidden > 0 else lines)


@contextmanager
def needs_extra(purpose: str, extra: str = "train") -> Iterator[None]:
    """Turn a failed import into an error that names the pip extra to install."""
    try:
        yield
    except ImportError as error:
        raise AttrbankError(
            f"{purpose} needs {error.name or 'a package'}, which is not installed. "
            f'Run `pip install "attrbank[{extra}]"`.'
        ) from error


def readable_size(size: float) -> str:
    """Format a number of bytes, such as 1.5 GB."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
