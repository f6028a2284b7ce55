"""URLs, and keeping their credentials out of all text."""

import re

CREDENTIALS = re.compile(r"(?<=://)(?:(?P<user>[^/:@\s]*):(?P<secret>[^@\s]*)|[^/:@\s]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*")


def is_url(location: str) -> bool:
    return "://" in location


def redacted(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", CREDENTIALS.sub("", text))
