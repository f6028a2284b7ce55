"""A live stream's latest frames. A thread reads it, and opens it again whenever it breaks or falls silent."""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.data.images import MAX_PIXELS
from attrbank.data.sources.video import VideoFrame

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
OPEN_SECONDS, SILENT_SECONDS = 10.0, 5.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
FIRST_TRIES = 4  # for a stream that has never given a frame, whose address is more likely wrong than down
WAITING_FRAMES = 2
STOP_SECONDS = 1.0  # for the reader to end
HASTE = 1000  # how many times as fast its clock then runs
# Stale frames come in a burst after a silence. None is given out until that has passed, or people would seem to leap.
LONG_SILENCE, BURST_SECONDS = 0.75, 0.25
OPTIONS = {
    "rtsp_transport": "tcp",  # over UDP, lost packets smear the picture
    "analyzeduration": "1000000",  # in microseconds
    "protocol_whitelist": ",".join([*SCHEMES, "tcp", "tls", "crypto"]),  # so that a playlist can open no local file
}


def stream_name(url: str) -> str:
    """Return a URL without anything that could hold a password, which some cameras take in the path or the query."""
    scheme, _, rest = url.partition("://")
    before, _, address = rest.rpartition("@")
    if re.search("[?=]", before):  # the @ may be part of a password in the query, whose end would then follow it
        address = ""
    return f"{scheme}://{re.sub(r'[?#].*|[^/?#]*[=&].*', '', address, count=1, flags=re.DOTALL)}"


class _Clock(threading.local):
    """The clock of PyAV's timeouts, which races in a thread that should stop.

    PyAV has no other way to end a wait, and one that outlasts the interpreter crashes the process.
    """

    stop: threading.Event | None = None

    def monotonic(self) -> float:
        return time.monotonic() * (HASTE if self.stop and self.stop.is_set() else 1)


_clock = _Clock()


class LiveStream:
    """Its frames are timed by their arrival, from the first, since a camera's own clock starts anew at each break."""

    def __init__(self, url: str) -> None:
        self.name = stream_name(url)
        if url.partition("://")[0] not in SCHEMES:
            raise AttrbankError(f"{self.name} is no stream. Its address must start with one of {', '.join(SCHEMES)}.")
        self.received = self.dropped = self.reopened = 0
        self._url = url
        self._waiting = deque[VideoFrame]()
        self._changed, self._stop = threading.Condition(), threading.Event()
        self._failure: BaseException | None = None
        self._start = self._last_arrival = self._burst_end = 0.0

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yield frames until the caller stops, or a recording ends. Those that the caller is too slow for are lost."""
        with needs_extra("Reading video", "video"):
            import av.container.core
        vars(av.container.core)["time"] = _clock
        # PyAV ignores Ctrl-C while it waits, so only another thread calls it.
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            while self._waiting or reader.is_alive():
                with self._changed:
                    frame = self._waiting.popleft() if self._changed.wait_for(self._has_frame, 0.05) else None
                if frame:
                    yield frame
        finally:
            self._stop.set()
            reader.join(STOP_SECONDS)
        if self._failure:
            raise self._failure

    def _has_frame(self) -> bool:
        return bool(self._waiting) and time.monotonic() >= self._burst_end

    def _read(self) -> None:
        _clock.stop = self._stop
        try:
            self._keep_open()
        except Exception as error:
            self._failure = error

    def _keep_open(self) -> None:
        import av

        failures = 0
        while not self._stop.is_set():
            before = self.received
            try:
                if self._play():
                    return
                reason = "it has ended"
            except (av.ExitError, TimeoutError):
                reason = "it is silent"
            except av.FFmpegError as error:  # its own text quotes the URL
                reason = str(error.strerror)
            if self._stop.is_set():
                return
            with self._changed:  # FFmpeg gives out the frames that it held when a connection fails, however old
                self.dropped += len(self._waiting)
                self._waiting.clear()
            failures = 1 if self.received > before else failures + 1
            if not self.received and failures == FIRST_TRIES:
                raise AttrbankError(f"No frame came from {self.name}: {reason}. Check its address and password.")
            if self.received > before:
                log.warning(f"Lost {self.name}: {reason}. Opening it again until it answers.")
            self._stop.wait(min(FIRST_PAUSE * 2 ** min(failures - 1, 10), LONGEST_PAUSE))

    def _play(self) -> bool:
        """Read one connection. Return whether it was a recording, which has a length, and has been played through."""
        import av

        timeout = (OPEN_SECONDS, SILENT_SECONDS)
        with av.open(self._url, options=dict(OPTIONS), timeout=timeout, metadata_errors="replace") as container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                return False
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            is_recording, origin = bool(container.duration), None
            for frame in _sound_frames(container, stream):
                if origin is None:
                    origin = time.monotonic() - (frame.time or 0)
                    self.reopened += bool(self.received)
                elif not is_recording and time.monotonic() - self._last_arrival >= SILENT_SECONDS:
                    raise TimeoutError  # a read that times out may give the frame that FFmpeg held, and no error
                # A server sends a recording as fast as it can, and nearly all of it would be dropped.
                if self._stop.wait(origin + (frame.time or 0) - time.monotonic() if is_recording else 0):
                    break
                self._offer(frame, stream.codec_context.color_trc)
            return is_recording and origin is not None

    def _offer(self, decoded: Any, transfer: int) -> None:
        now = time.monotonic()
        self._start = self._start or now
        frame = VideoFrame(self.received, round(now - self._start, 3), decoded, Path(), transfer)
        with self._changed:
            if now - self._last_arrival > LONG_SILENCE:
                self._burst_end = now + BURST_SECONDS
            self._last_arrival = now
            self.received += 1
            self._waiting.append(frame)
            if len(self._waiting) > WAITING_FRAMES:
                self._waiting.popleft()
                self.dropped += 1
            self._changed.notify()


def _sound_frames(container: Any, stream: Any) -> Iterator[Any]:
    """A stream may be joined between key frames, and goes on after a damaged packet."""
    import av

    has_started = False
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            continue
        has_started = has_started or packet.is_keyframe
        yield from (frame for frame in frames if has_started and not frame.is_corrupt)
