"""The frames of a video file, each decoded once and in order."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from attrbank.core.errors import needs_extra
from attrbank.data.images import MAX_PIXELS, UnreadableImage

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dav"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)
# Named so that a playlist under a video's name cannot make FFmpeg open other files or addresses.
_CONTAINERS = "mov,avi,matroska,asf,flv,ogg,mxf,dhav,mpeg,mpegts,mpegvideo,m4v,h264,hevc,mjpeg,jpeg_pipe,yuv4mpegpipe"
_SLACK_SECONDS = 0.25  # by which a whole file may end before the length in its header


class UnreadableVideo(ValueError):
    """Why no more frames follow. Those before it are sound."""


@dataclass(frozen=True)
class VideoFrame:
    index: int  # from 0
    seconds: float  # from the first frame, to the millisecond
    decoded: Any

    def image(self) -> Image.Image:
        """Upright RGB pixels. This costs more than decoding did, so frames that nobody asks for are spared it."""
        if self.decoded.is_corrupt:
            raise UnreadableImage("the frame is damaged")
        image = Image.fromarray(self.decoded.to_ndarray(format="rgb24"))
        return image.rotate(self.decoded.rotation, expand=True) if self.decoded.rotation else image


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def video_frames(path: Path) -> Generator[VideoFrame, None, None]:
    """Raises UnreadableVideo where the file is cut off or damaged, since later frames' numbers would be wrong."""
    with needs_extra("Reading video", "video"):
        import av
    count = 0
    try:
        with av.open(f"file:{path}", options={"format_whitelist": _CONTAINERS}, metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise UnreadableVideo("it holds no video that can be decoded")
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            start = None
            for frame in _decoded(container, stream):
                # Not `frame.time`: in older PyAV, the frames that a flush gives have no time base.
                time = count / _rate(stream) if frame.pts is None else float(frame.pts * (stream.time_base or 0))
                start = time if start is None else start
                yield VideoFrame(count, round(time - start, 3), frame)
                count += 1
    except (av.FFmpegError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        if count:
            raise UnreadableVideo(f"it is cut off or damaged after {count:,} frames ({reason})") from error
        raise UnreadableVideo(f"it is cut off, damaged or no video ({reason})" if path.exists() else reason) from error
    if not count:
        raise UnreadableVideo("it holds no frame")


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """Raises EOFError before the decoder is flushed: the frames that it still holds may lie beyond missing ones."""
    packets, reached = 0, 0.0
    for packet in container.demux():
        if not packet.size:
            continue
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                raise EOFError("a frame is incomplete")
            packets += 1
            yield from packet.decode()
    if promise := _broken_promise(container, stream, packets, reached):
        raise EOFError(f"its header promises {promise}")
    yield from stream.codec_context.decode(None)


def _broken_promise(container: Any, stream: Any, packets: int, reached: float) -> str | None:
    """What the header says of the video's length, if the file holds less."""
    rate = _rate(stream)
    if stream.frames:  # which counts the empty frames of an AVI too, so the time must fall short as well
        is_short = packets < stream.frames and reached < (stream.frames - 0.5) / rate
        return f"{stream.frames:,} frames" if is_short else None
    seconds = (container.duration or 0) / 1e6
    return f"{seconds:.1f} seconds" if 0 < reached < seconds - max(_SLACK_SECONDS, 1.5 / rate) else None


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)
