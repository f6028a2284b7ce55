"""Text that is safe to show: tables in Markdown and LaTeX, and URLs without their credentials."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

CREDENTIALS = re.compile(r"(?<=://)(?:(?P<user>[^/:@\s]*):(?P<secret>[^@\s]*)|[^/:@\s]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*")

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dav"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)


def is_video_name(name: str) -> bool:
    """Return whether a file name has a video's extension."""
    return name.lower().endswith(VIDEO_SUFFIXES)


def markdown_text(value: Any) -> str:
    """Escape a value for Markdown, with floats to two decimals."""
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(_plain(value), quote=False))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format a Markdown table, with every cell escaped."""
    lines = [map(markdown_text, header), ["---"] * len(header), *(map(markdown_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(value: Any) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else " ".join(str(value).split())


def is_url(location: str) -> bool:
    """Return whether a location is a URL and not a local path."""
    return "://" in location


def redacted(text: str) -> str:
    """Return `text` without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", CREDENTIALS.sub("", text))
