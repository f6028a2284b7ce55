"""What users are told: the one exception that they are meant to see, the log, and helpers that word both."""

import difflib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_DEPTH = 100
LEAST_LIKENESS, LISTED_CHOICES = 0.65, 60
SHOWN_PROBLEMS = 10

log = logging.getLogger("attrbank")

FULL_DISK_ADVICE = "Free some space and run the same command again: finished work is kept."


class AttrbankError(Exception):
    """A failure whose message names its cause and the way out."""


def nearest(word: str, choices: Iterable[str], or_list: bool = True) -> str:
    """Return a sentence that suggests a choice like `word`, with a leading space. Failing that, it lists a few."""
    by_lower_case, word = {choice.lower(): choice for choice in choices}, word.lower()
    # Benchmarks' names have prefixes, so `hat` is nearer to accessoryHat than to a name of its own length.
    ending = [choice for choice in by_lower_case if len(word) > 2 and choice.endswith(word)]
    if match := difflib.get_close_matches(word, ending or by_lower_case, n=1, cutoff=0 if ending else LEAST_LIKENESS):
        return f" Did you mean {by_lower_case[match[0]]}?"
    return (
        f" There are: {', '.join(by_lower_case.values())}."
        if or_list and 0 < len(by_lower_case) <= LISTED_CHOICES
        else ""
    )


def check_depth(content: object, source: object) -> None:
    """Refuse lists and tables that are nested past the limit."""
    level = [content]
    for _ in range(MAX_DEPTH + 1):
        holders = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not holders:
            return
        level = [item for holder in holders for item in holder]
    raise too_deep(source)


def too_deep(source: object) -> AttrbankError:
    """Return the error for nesting past the limit, as where a parser has run out of stack."""
    return AttrbankError(f"{source} nests its lists or tables too deeply. Up to {MAX_DEPTH} levels are read.")


def listing(heading: str, problems: Sequence[str], total: int | None = None) -> str:
    """Return `heading` with the first few of `total` problems below it."""
    lines = [heading, *(f"  {problem}" for problem in problems[:SHOWN_PROBLEMS])]
    hidden = (total or len(problems)) - (len(lines) - 1)
    return "\n".join([*lines, f"  ... and {hidden:,} more"] if hidden > 0 else lines)


def install_advice(extra: str | None) -> str:
    """Return how to install an extra. It names a folder, since the name attrbank on PyPI is not ours."""
    target = f'".[{extra}]"' if extra else "."
    return f"Run `pip install {target}` in your clone of attrbank"


@contextmanager
def needs_extra(purpose: str, extra: str = "train") -> Iterator[None]:
    """Turn a failed import into an error that names the pip extra to install."""
    try:
        yield
    except ImportError as error:
        raise AttrbankError(
            f"{purpose} needs {error.name or 'a package'}, which is not installed. {install_advice(extra)}."
        ) from error


def readable_size(size: float) -> str:
    """Format a number of bytes, such as 1.5 GB."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
