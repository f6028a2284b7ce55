"""The frames of a video file, each decoded once and in order, up to any damage."""

import math
import re
import struct
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

from PIL import Image

from attrbank.core.messages import AttrbankError, install_advice, needs_extra
from attrbank.data.images import MAX_PIXELS
from attrbank.data.sources.hdr import HLG, PQ, standard_range

_AVI_FRAMES = re.compile(rb"LIST....movi", re.DOTALL)
_AVI_CHUNK = re.compile(rb".??(\d\d[a-z]{2}|ix\d\d|\d\dix|idx1|indx|JUN[KQ]|LIST|RIFF)(....)", re.DOTALL)
_MATROSKA_ID = re.compile(rb"[\x10-\x1f]...|\x58\x54|[\xa0\xa3\xa7\xab\xaf\xbf\xe7\xec]", re.DOTALL)
_TS_START = re.compile(rb"(?=(?:G.{187}){3})|(....)(?=(?:G.{191}){3})", re.DOTALL)  # M2TS puts a time first
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"

# Named so that a playlist under a video's name cannot make FFmpeg open other files or addresses.
_CONTAINERS = "mov,avi,matroska,asf,flv,ogg,mxf,dhav,mpeg,mpegts,mpegvideo,m4v,h264,hevc,mjpeg,jpeg_pipe,yuv4mpegpipe"
_SLACK_SECONDS = 0.25  # by which a whole file may end before the length in its header
_START_CODE_CODECS = ("h264", "hevc", "mpeg4", "mpeg2video")  # in these, a long run of zeros is always followed by a 1
_ZEROED = re.compile(bytes(64) + rb"[^\x00\x01]")
_UNFOLLOWED = ("mpeg", "dhav", "ogg", "asf")  # containers whose chunks `_intact_bytes` does not follow
_SEEKABLE = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "avi")  # they have an index of key frames
_RAW = ("h264", "hevc", "m4v", "mpegvideo")
_SILENT_DECODERS = ("hevc", "mjpeg")  # these never mark a frame as corrupt
_B_FRAME, _MOST_B_FRAMES = 3, 16
# PyAV before 18 ignores a video's colour tags. Until this release it also fails on side data that it has no name for.
_OLDEST_PYAV = (18, 1, 1)


def _intact_bytes(path: Path) -> float:
    """Follow the container's chunks, each of which gives the offset of the next, and return where damage may begin.

    That is the offset of the last chunk before the chain breaks, or infinity if it never does.
    """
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
    """Return the distance to the next chunk, or 0 if this is none. Not every writer pads chunks of odd length."""
    if not (chunk := _AVI_CHUNK.match(head)):
        return 0
    is_entered = chunk[1] == b"RIFF" or (chunk[1] == b"LIST" and head.startswith((b"movi", b"rec "), chunk.end()))
    return chunk.end() + (4 if is_entered else int.from_bytes(chunk[2], "little"))


def _matroska_step(head: bytes) -> int:
    """Return the distance to the next element, or 0 if this is none. Segments and clusters are entered."""
    if not (name := _MATROSKA_ID.match(head)) or not any(head[name.end() : name.end() + 1]):
        return 0
    width = 9 - head[name.end()].bit_length()
    end = name.end() + width
    return end if name[0] in (_SEGMENT, _CLUSTER) else end + int.from_bytes(head[name.end() : end], "big") % 128**width


def _ts_step(length: int, head: bytes) -> int:
    return length if head.startswith(b"G") else 0


def _flv_step(head: bytes) -> int:
    return 15 + int.from_bytes(head[1:4], "big") if head[0] in (8, 9, 18) else 0


class UnreadableVideo(ValueError):
    """Why no more frames follow. Those before it are sound."""


@dataclass(frozen=True)
class VideoFrame:
    index: int  # from 0
    seconds: float  # from the first frame, to the millisecond
    decoded: Any
    file: Path
    transfer: int  # its transfer function, as H.273 numbers them

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and height of `image`."""
        width, height = self.decoded.width, self.decoded.height
        return (height, width) if self.decoded.rotation % 180 else (width, height)

    def image(self) -> Image.Image:
        """Convert to upright RGB. This costs more than decoding did, so it is done on demand."""
        if self.transfer in (HLG, PQ):
            image = Image.fromarray(standard_range(self.decoded.to_ndarray(format="rgb48le"), self.transfer))
        else:
            image = Image.fromarray(self.decoded.to_ndarray(format="rgb24"))
        if self._is_mirrored():  # PyAV's angle is that of the x axis, so the mirror that goes with it reverses y
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return image.rotate(self.decoded.rotation, expand=True) if self.decoded.rotation else image

    def _is_mirrored(self) -> bool:
        """Return whether the display matrix, which tells a player how to turn the frame, also mirrors it."""
        matrix = self.decoded.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return False
        xx, xy, _, yx, yy = struct.unpack_from("5i", matrix)
        return xx * yy < xy * yx  # its determinant is negative


def video_frames(path: Path) -> Generator[VideoFrame, None, None]:
    """Yield a video's frames. Raise UnreadableVideo at any damage, since later frames' numbers would be wrong."""
    count, start = 0, None
    try:
        with _open(path) as (container, stream):
            for frame in _decode(stream, _packets(path, container, stream)):
                # The stream's time base is used, since frames that a flush returns may have none.
                is_timed = frame.pts is not None and container.format.name not in _RAW
                time = float(frame.pts * (stream.time_base or 0)) if is_timed else count / _rate(stream)
                start = time if start is None else start
                yield VideoFrame(count, round(time - start, 3), frame, path, stream.codec_context.color_trc)
                count += 1
    except EOFError as error:
        if count:
            raise UnreadableVideo(f"it is cut off or damaged after {count:,} frames ({error})") from error
        reason = f"it is cut off, damaged or no video ({error})"
        raise UnreadableVideo(reason if path.exists() else str(error)) from error
    if not count:
        raise UnreadableVideo("it holds no frame")


def frame_rate(path: Path) -> float:
    """Return a video's mean number of frames a second."""
    with _open(path) as (_, stream):
        return _rate(stream)


def frames_from(path: Path, seconds: float) -> Generator[VideoFrame, None, None]:
    """Yield the frames from a time on, to be shown. It seeks there, so their numbers are estimates."""
    with _open(path) as (container, stream):
        rate, frames = _rate(stream), container.decode(stream)
        first = next(frames, None)
        if first is not None and first.pts is not None and container.format.name in _SEEKABLE:
            start = first.pts
            container.seek(start + int(seconds / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if (time := float((frame.pts - start) * stream.time_base)) >= seconds:
                    yield VideoFrame(round(time * rate), time, frame, path, stream.codec_context.color_trc)
            return
    yield from dropwhile(lambda frame: frame.seconds < seconds, video_frames(path))


def count_frames(path: Path) -> int | None:
    """Count without decoding. Returns None for a video that is cut off or damaged, or starts between key frames."""
    with suppress(EOFError, UnreadableVideo, StopIteration), _open(path) as (container, stream):
        packets = _packets(path, container, stream)
        if (first := next(packets)).is_keyframe:
            return sum(not packet.is_discard for packet in chain([first], packets))
    return None


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    """Open the container and its video stream. FFmpeg's errors become EOFError."""
    with needs_extra("Reading video", "video"):
        import av
    if tuple(map(int, re.findall(r"\d+", av.__version__))) < _OLDEST_PYAV:
        raise AttrbankError(f"PyAV {av.__version__} is too old to read videos faithfully. {install_advice('video')}.")
    try:
        with av.open(f"file:{path}", options={"format_whitelist": _CONTAINERS}, metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise UnreadableVideo("it holds no video that can be decoded")
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            if stream.codec_context.name in _SILENT_DECODERS:
                stream.codec_context.options["err_detect"] = "explode"
            yield container, stream
    except av.FFmpegError as error:
        raise EOFError(error.strerror or error) from error


def _decode(stream: Any, packets: Iterator[Any]) -> Iterator[Any]:
    """Yield frames up to the first corrupt one. After an error nothing is flushed: it may lie beyond a gap."""
    import av

    has_started = False  # a recording may start between key frames, which is no damage
    held = deque[Any]()  # B-frames are predicted from a later frame, so they wait until that proves sound
    if stream.codec_context.name in _SILENT_DECODERS:
        packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
    for packet in chain(packets, [None]):
        has_started = has_started or packet is None or packet.is_keyframe
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            if has_started:
                raise
            continue
        has_started = has_started or bool(frames)
        for frame in frames:
            if frame.is_corrupt:
                raise EOFError("a frame is corrupt")
            held.append(frame)
            while len(held) > (_MOST_B_FRAMES if frame.pict_type == _B_FRAME else 0):
                yield held.popleft()
    yield from held


def _packets(path: Path, container: Any, stream: Any) -> Iterator[Any]:
    """Yield the video's packets, each once the next has shown that no hole starts within it."""
    intact, count, reached, held = _intact_bytes(path), 0, 0.0, None
    for packet in container.demux():
        if not packet.size:
            continue
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        if packet.is_corrupt or (packet.pos or 0) >= intact or _has_hole(path, container, held, packet):
            raise EOFError("a frame is incomplete")
        if held is not None:
            yield held
        count, held = count + 1, packet
    if promise := _declared_length(container, stream, count, reached):
        raise EOFError(f"its header promises {promise}")
    if intact < math.inf and not stream.frames:  # with a count in the header, only an index was lost
        raise EOFError("its end is incomplete")
    if held is not None:
        yield held


def _has_hole(path: Path, container: Any, before: Any, packet: Any) -> bool:
    """Return whether zeros stand in for data, which a decoder may turn into a picture without complaint."""
    if packet.stream.codec_context.name in _START_CODE_CODECS and _ZEROED.search(bytes(packet)):
        return True
    if container.format.name in ("mjpeg", "jpeg_pipe"):  # the parser joins the pictures at both ends of a hole
        return bytes(512) in bytes(packet).rstrip(b"\0")
    if container.format.name not in _UNFOLLOWED or before is None or None in (before.pos, packet.pos):
        return False
    if None not in (before.dts, packet.dts) and 0 < packet.dts - before.dts < 1.5 * (before.duration or 0):
        return False
    # A jump in time alone may be a variable frame rate, and fewer zeros may be padding.
    with path.open("rb") as file:
        file.seek(before.pos)
        return bytes(4096) in file.read(min(max(packet.pos - before.pos, 0), 2**24))


def _declared_length(container: Any, stream: Any, packets: int, reached: float) -> str | None:
    """Return the length that the header declares, if the file holds less."""
    rate = _rate(stream)
    if stream.frames:  # an AVI's count includes empty frames, so the time must fall short as well
        seconds = stream.frames / rate
        if "mp4" in container.format.name and stream.duration:  # an MP4's includes frames that an edit hides
            seconds = min(seconds, float(((stream.start_time or 0) + stream.duration) * stream.time_base))
        is_short = packets < stream.frames and reached < seconds - 0.5 / rate
        return f"{stream.frames:,} frames" if is_short else None
    seconds = (container.duration or 0) / 1e6
    return f"{seconds:.1f} seconds" if 0 < reached < seconds - max(_SLACK_SECONDS, 1.5 / rate) else None


def _rate(stream: Any) -> float:
    if stream.container.format.name in _RAW:  # a raw stream's `average_rate` is only FFmpeg's default
        return float(stream.codec_context.framerate or 25)
    return float(stream.average_rate or stream.guessed_rate or 25)
