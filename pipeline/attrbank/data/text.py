"""Users' text files, and limits far above any real data set's size, so that a wrong file is refused quickly."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from attrbank.core.messages import AttrbankError

MAX_ROWS = 10_000_000
MAX_ATTRIBUTES = 4096
MAX_LABELS = 1_000_000_000
MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_BYTES = 10_000_000

USUAL_ENCODINGS = ["utf-8", "windows-1252"]  # the second is that of Excel's CSV in western languages
DECODED_AT_ONCE, PIECE_LENGTH = 2**25, 2**20


def check_size(file: Path, rows: int, attributes: int) -> None:
    """Refuse a file with more rows, attributes or labels than the limits."""
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (attributes, MAX_ATTRIBUTES, "attributes"),
        (rows * attributes, MAX_LABELS, "labels"),
    ):
        if count > limit:
            raise AttrbankError(f"{file} has {count:,} {what} or more, and the limit is {limit:,}.")


def check_file_size(file: Path) -> None:
    """Refuse a label file of more bytes than the limit."""
    if (size := file.stat().st_size) > MAX_FILE_BYTES:
        raise AttrbankError(f"{file} has {size:,} bytes, and the limit for a label file is {MAX_FILE_BYTES:,}.")


def _check_line_lengths(file: Path, content: bytes) -> None:
    start = 0
    while (end := start + MAX_LINE_BYTES + 1) <= len(content):
        if not (start := 1 + max(content.rfind(b"\n", start, end), content.rfind(b"\r", start, end))):
            raise AttrbankError(f"{file} has a line over the limit of {MAX_LINE_BYTES:,} bytes.")


def read_text(file: Path, encoding: str = "utf-8", by_line: bool = True) -> str:
    """Read a whole text file within the limits. One that is not read `by_line`, such as JSON, may be a single line."""
    check_file_size(file)
    content = file.read_bytes()
    if by_line:
        _check_line_lengths(file, content)
    text = _decoded(content, file, encoding)
    check_size(file, text.count("\n") - 1, 0)
    return text


def numbered_lines(file: Path, encoding: str = "utf-8") -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, with their numbers from 1."""
    lines = enumerate(map(str.strip, io.StringIO(read_text(file, encoding), newline=None)), 1)
    return [(number, line) for number, line in lines if line]


def read_lines(file: Path, encoding: str = "utf-8") -> list[str]:
    """Return the lines that are not blank, stripped."""
    return [line for _, line in numbered_lines(file, encoding)]


def stream_lines(file: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines that are not blank, stripped, from a file of any length."""
    rest = ""
    for piece in _text_pieces(file, encoding):
        *lines, rest = (rest + piece).replace("\r", "\n").split("\n")
        yield from filter(None, map(str.strip, lines))
    if rest.strip():
        yield rest.strip()


def _text_pieces(file: Path, encoding: str) -> Iterator[str]:
    """Yield a file's text a piece at a time."""
    with file.open("rb") as stream:
        while content := stream.read(DECODED_AT_ONCE) + stream.readline(MAX_LINE_BYTES + 1):
            _check_line_lengths(file, content)
            if not content.endswith(b"\n"):  # as where lines end in carriage returns
                _check_line_lengths(file, content := content + stream.readline())
            text = _decoded(content, file, encoding)
            yield from (text[start : start + PIECE_LENGTH] for start in range(0, len(text), PIECE_LENGTH))


def _decoded(content: bytes, file: Path, encoding: str) -> str:
    from bs4 import UnicodeDammit

    if not content.removeprefix(codecs.BOM_UTF8):
        return ""
    tried = USUAL_ENCODINGS if encoding == "utf-8" else [encoding]
    found = UnicodeDammit(content, user_encodings=tried)
    expected = map(found.find_codec, [*tried, found.detector.sniffed_encoding or tried[0]])
    text = found.unicode_markup or ""
    if found.original_encoding not in expected or found.contains_replacement_characters or "\0" in text:
        raise AttrbankError(
            f"{file} is not {' or '.join(tried)} text. Save it as UTF-8, or name its encoding, as in "
            "--set data.encoding=gbk"
        )
    return text
