"""Users' text files."""

import io
from collections.abc import Iterator
from pathlib import Path

import webencodings

from attrbank.core.errors import AttrbankError
from attrbank.data.limits import check_file_size, check_size

ADVICE = "Save it as UTF-8, or for labels name the encoding, as in --set data.encoding="


def read_text(file: Path, encoding: str = "utf-8") -> str:
    check_file_size(file)
    text = "".join(text_pieces(file, encoding))
    check_size(file, text.count("\n") - 1, 0)
    return text


def numbered_lines(file: Path, encoding: str = "utf-8") -> list[tuple[int, str]]:
    """The lines that are not blank, trimmed, with their numbers from 1."""
    lines = enumerate(map(str.strip, io.StringIO(read_text(file, encoding), newline=None)), 1)
    return [(number, line) for number, line in lines if line]


def read_lines(file: Path, encoding: str = "utf-8") -> list[str]:
    return [line for _, line in numbered_lines(file, encoding)]


def stream_lines(file: Path, encoding: str = "utf-8") -> Iterator[str]:
    """As `read_lines`, for a file of any length."""
    rest = ""
    for piece in text_pieces(file, encoding):
        *lines, rest = (rest + piece).replace("\r", "\n").split("\n")
        yield from filter(None, map(str.strip, lines))
    if rest.strip():
        yield rest.strip()


def text_pieces(file: Path, encoding: str) -> Iterator[str]:
    """The file's text, in the encoding of its byte order mark or else in `encoding`."""
    lines_before = 0
    try:
        with file.open("rb") as stream:
            for piece in webencodings.iter_decode(iter(lambda: stream.read(2**20), b""), encoding, errors="strict")[0]:
                if "\0" in piece:
                    raise AttrbankError(f"{file} is not {encoding} text, as it holds zero bytes. {ADVICE}utf-16le")
                lines_before += piece.count("\n")
                yield piece
    except LookupError as error:
        raise AttrbankError(f"data.encoding cannot be {encoding}: expected one such as windows-1252 or gbk.") from error
    except UnicodeDecodeError as error:
        line = lines_before + error.object.count(b"\n", 0, error.start) + 1
        raise AttrbankError(
            f"{file}, line {line}: the byte {error.object[error.start]:#x} is not {encoding}, and a file does not say "
            f"which code page it is in. {ADVICE}windows-1252"
        ) from error
