"""A live MPEG-TS stream over HTTP on loopback, which is cut, stalled and restarted."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import av
import pytest

from attrbank.footage import stream
from attrbank.footage.stream import LiveStream, stream_name
from helpers import ROOT, read_csv, refusal
from scripted_footage import SIZE, scene

PASSWORD = "s3cr3t"
RATE = 20
# The command line, with the colour detector, a model that says no to all, and less patience for a silent stream.
PROGRAM = """
import pytest, scripted_footage, signal
from attrbank.inference.predict import Runner
from attrbank.footage import stream
from attrbank_cli.main import main
scripted_footage.use_colour_detector(pytest.MonkeyPatch(), ".")
stream.SILENT_SECONDS = stream.OPEN_SECONDS = 1.5
logits = Runner.logits
Runner.logits = lambda *given: [each - 100 for each in logits(*given)]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
main()
"""


class Camera(BaseHTTPRequestHandler):
    """Each connection follows the next of the server's `plays`: so many seconds, and then a cut or a stall."""

    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + b64encode(f"admin:{PASSWORD}".encode()).decode():
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        seconds, ending = self.server.plays.pop(0) if self.server.plays else (0, "stall")
        self.send_response(200)
        self.end_headers()
        with suppress(OSError), av.open(self.wfile, "w", "mpegts", options={"flush_packets": "1"}) as container:
            options = {"g": "10", "tune": "zerolatency", "preset": "ultrafast", "crf": "12"}
            video = container.add_stream("libx264", RATE, options, width=SIZE[0], height=SIZE[1])
            for number in range(round(seconds * RATE)):
                self.server.sent += 1
                picture = scene({1: (20 + self.server.sent % 250, 20), 2: (40, 150)})
                frame = av.VideoFrame.from_image(picture)
                frame.pts = number
                container.mux(video.encode(frame))
                time.sleep(1 / RATE)
            self.server.played.release()
            if ending == "stall":
                self.server.closing.wait(20)

    def log_message(self, *_):
        pass


@contextmanager
def camera(plays, port=0):
    with ThreadingHTTPServer(("127.0.0.1", port), Camera) as server:
        server.plays, server.sent = plays, 0
        server.played, server.closing = threading.Semaphore(0), threading.Event()
        server.url = f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/live?key={PASSWORD}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.closing.set()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="a child cannot be sent Ctrl-C alone")
def test_a_stream_that_breaks_alerts_once_for_each_track_and_ends_at_ctrl_c(exported):
    paths = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    with camera([(3, "cut"), (2, "stall")]) as first:
        words = [exported, first.url, "--alert", "not hat", "--after", "0.5", "--out", "a.csv", "--draw", "a.mp4"]
        watcher = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, "predict", *words, "--json", "--verbose"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": paths},
        )
        has_played = first.played.acquire(timeout=120) and first.played.acquire(timeout=30)
        time.sleep(2)
    try:
        with camera([(2.5, "stall")], first.server_port) as second:
            second.sent = first.sent
            assert has_played and second.played.acquire(timeout=30)
            watcher.send_signal(signal.SIGINT)  # while it waits for a frame
            printed, logged = watcher.communicate(timeout=30)
    finally:
        watcher.kill()
    *alerts, result = map(json.loads, printed.splitlines())
    assert watcher.returncode == 0 and sorted(alert["track"] for alert in alerts) == ["1", "2"]
    assert result["stream"]["reopened"] == 2 and "it is silent" in logged
    assert [row["image"] for row in read_csv("a.csv")] == [f"http://127.0.0.1:{first.server_port}/live"] * 2
    with av.open("a.mp4") as drawn:
        assert sum(1 for _ in drawn.decode()) > RATE
    written = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in content for content in [*written, printed.encode(), logged.encode()])


@pytest.mark.slow
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it calls the C library")
def test_a_process_that_leaves_a_silent_stream_ends_without_a_crash():
    program = """
import ctypes, sys, time
from attrbank.footage.stream import LiveStream
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(800_000), None)  # it outlives Python, as torch's destructors do
frames = iter(LiveStream(sys.argv[1]))
next(frames)
time.sleep(2)
frames.close()
"""
    with camera([(1.5, "stall")]) as server:
        assert subprocess.run([sys.executable, "-c", program, server.url], timeout=60).returncode == 0


def test_a_slow_reader_gets_the_latest_frames_and_the_others_are_counted():
    with camera([(2.5, "stall")]) as server:
        frames = iter(live := LiveStream(server.url))
        first = next(frames)
        assert server.played.acquire(timeout=30)
        later = list(islice(frames, 2))
        frames.close()
    assert later[0].index > first.index + RATE and live.dropped == live.received - 3 - len(live._waiting)


def test_a_wrong_password_is_reported_and_not_shown(exported, detector, monkeypatch):
    monkeypatch.setattr(stream, "FIRST_PAUSE", 0.001)
    with camera([]) as server:
        url = server.url.replace(PASSWORD, "wr@ng")
        messages = [refusal("predict", exported, url), refusal("track", url, "--out", "a.txt")]
        messages += [refusal("run", "--dataset", url), refusal("predict", exported, url, "a.png")]
    assert "No frame came" in messages[0] and "401" in messages[0]
    assert not any("wr@" in message or "@ng" in message or "ng@" in message for message in messages)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:p@ss/w#rd@camera:554/live/1", "rtsp://camera:554/live/1"),
        ("rtsp://camera/user=admin&password=secret&channel=1.sdp", "rtsp://camera/"),
        ("http://camera/flv?user=admin&password=secret", "http://camera/flv"),
        ("http://camera/flv?password=sec@ret", "http://"),
    ],
)
def test_a_streams_name_holds_no_password(url, name):
    assert stream_name(url) == name
