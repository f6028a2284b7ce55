"""Where a container's chain of chunks breaks. FFmpeg skips to the next sound chunk, and its caller is not told."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

_AVI_FRAMES = re.compile(rb"LIST....movi", re.DOTALL)
_AVI_CHUNK = re.compile(rb".??(\d\d[a-z]{2}|ix\d\d|\d\dix|idx1|indx|JUN[KQ]|LIST|RIFF)(....)", re.DOTALL)
_MATROSKA_ID = re.compile(rb"[\x10-\x1f]...|\x58\x54|[\xa0\xa3\xa7\xab\xaf\xbf\xe7\xec]", re.DOTALL)
_TS_START = re.compile(rb"(?=(?:G.{187}){3})|(....)(?=(?:G.{191}){3})", re.DOTALL)  # M2TS puts a time first
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"


def sound_bytes(path: Path) -> float:
    """The offset of the last chunk before the chain breaks, since the damage may start within it, or else infinity."""
    size = path.stat().st_size
    step: Callable[[bytes], int]
    with path.open("rb") as file:
        start = file.read(2**20)
        if start.startswith(b"RIFF") and (frames := _AVI_FRAMES.search(start)):
            step, offset = _avi_step, frames.end()
        elif start.startswith(b"\x1a\x45\xdf\xa3"):
            step, offset = _matroska_step, 0
        elif start.startswith(b"FLV"):
            step, offset = _flv_step, int.from_bytes(start[5:9], "big") + 4
        elif found := _TS_START.match(start):
            step, offset = partial(_ts_step, 192 if found[1] else 188), found.end()
        else:
            return math.inf
        last = offset
        while offset < size - 1:  # an AVI may end in a byte of padding
            file.seek(offset)
            if not (length := step(file.read(16))):
                return last
            last, offset = offset, offset + length
    return last if offset > size + 4 else math.inf  # M2TS has no time after its last packet


def _avi_step(head: bytes) -> int:
    """The distance to the next chunk, or 0 if this is none. Not every writer pads chunks of odd length."""
    if not (chunk := _AVI_CHUNK.match(head)):
        return 0
    is_entered = chunk[1] == b"RIFF" or (chunk[1] == b"LIST" and head.startswith((b"movi", b"rec "), chunk.end()))
    return chunk.end() + (4 if is_entered else int.from_bytes(chunk[2], "little"))


def _matroska_step(head: bytes) -> int:
    if not (name := _MATROSKA_ID.match(head)) or not any(head[name.end() : name.end() + 1]):
        return 0
    width = 9 - head[name.end()].bit_length()
    end = name.end() + width
    return end if name[0] in (_SEGMENT, _CLUSTER) else end + int.from_bytes(head[name.end() : end], "big") % 128**width


def _ts_step(length: int, head: bytes) -> int:
    return length if head.startswith(b"G") else 0


def _flv_step(head: bytes) -> int:
    return 15 + int.from_bytes(head[1:4], "big") if head[0] in (8, 9, 18) else 0
