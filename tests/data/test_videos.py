"""Videos as cameras, phones and editors write them."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from attrbank import AttrbankError
from attrbank.data.sources.video import UnreadableVideo, count_frames, video_frames

PICTURE = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)


def write_video(name, count, interval, codec="libx264", rate=10, **options):
    with av.open(name, "w", options=options) as container:
        never = "0" if codec == "libx264" else "1000000000"
        stream = container.add_stream(codec, rate, {"g": str(interval), "sc_threshold": never}, width=96, height=64)
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(PICTURE, number, 1), "rgb24")))
        container.mux(stream.encode())
    return Path(name)


def test_an_mp4_that_an_edit_list_trims_is_whole():
    file = write_video("a.mp4", 100, 20, movflags="faststart")
    whole, content = [frame.image() for frame in video_frames(file)], bytearray(file.read_bytes())
    at = content.index(b"elst") + 12  # its length in milliseconds, and its start in 1,024ths of a frame
    start = int.from_bytes(content[at + 4 : at + 8]) + 45 * 1024
    content[at : at + 8] = (3000).to_bytes(4) + start.to_bytes(4)
    file.write_bytes(content)
    assert [frame.image() for frame in video_frames(file)] == whole[45:75] and count_frames(file) == 30
    with av.open(file) as container:
        file.write_bytes(content[: [packet.pos for packet in container.demux()][20]])
    with pytest.raises(UnreadableVideo, match="cut off"):
        list(video_frames(file))


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.h264", "libx264"), ("a.mpg", "mpeg2video")])
def test_a_recording_that_starts_far_from_a_key_frame_is_read_from_there(name, codec):
    file = write_video(name, 300, 250, codec, rate=25)
    whole = [frame.image() for frame in video_frames(file)]
    with av.open(name) as container:
        start = [packet.pos for packet in container.demux() if packet.size and packet.pos][5]
    file.write_bytes(file.read_bytes()[start:])
    assert [frame.image() for frame in video_frames(file)] == whole[250:] and count_frames(file) is None


def test_a_raw_stream_is_timed_by_the_rate_that_it_states():
    assert [frame.seconds for frame in video_frames(write_video("a.h264", 4, 2))] == [0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [None, "hflip", "vflip"])
def test_a_video_is_turned_and_mirrored_as_a_player_shows_it(degrees, mirror):
    picture = Image.new("RGB", (64, 32))
    picture.paste("white", (0, 0, 16, 16))
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, width=64, height=32)
        stream.set_display_rotation(degrees, hflip=mirror == "hflip", vflip=mirror == "vflip")
        container.mux([*stream.encode(av.VideoFrame.from_image(picture)), *stream.encode()])
    shown = np.rot90(np.array(picture), degrees // 90)
    shown = {None: shown, "hflip": shown[:, ::-1], "vflip": shown[::-1]}[mirror]
    frame = next(video_frames(Path("a.mp4")))
    assert np.array_equal(np.array(frame.image()) > 127, shown > 127) and frame.size == frame.image().size


@pytest.mark.parametrize(("matrix", "of_red", "of_blue"), [("bt709", 0.2126, 0.0722), ("smpte170m", 0.299, 0.114)])
@pytest.mark.parametrize(("levels", "black", "white", "chroma"), [("tv", 16, 235, 224), ("pc", 0, 255, 255)])
def test_colours_follow_a_videos_tags(matrix, of_red, of_blue, levels, black, white, chroma):
    red, _, blue = signal = np.array([204, 51, 38]) / 255
    luma = signal @ [of_red, 1 - of_red - of_blue, of_blue]
    differences = np.array([(blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)])
    frame = av.VideoFrame(64, 64, "yuv420p")
    for plane, code in zip(frame.planes, [black + (white - black) * luma, *(128 + chroma * differences)], strict=True):
        plane.update(bytes([round(code)]) * plane.buffer_size)
    with av.open("a.mp4", "w") as container:
        tags = {"colorspace": matrix, "color_range": levels, "qp": "1"}
        stream = container.add_stream("libx264", 10, tags, width=64, height=64)
        container.mux([*stream.encode(frame), *stream.encode()])
    assert next(video_frames(Path("a.mp4"))).image().getpixel((32, 32)) == pytest.approx((204, 51, 38), abs=3)


def test_a_pyav_that_would_ignore_the_tags_is_refused(monkeypatch):
    file = write_video("a.mp4", 2, 2)
    monkeypatch.setattr(av, "__version__", "17.1.0")
    with pytest.raises(AttrbankError, match=r'PyAV 17.1.0 is too old.*pip install "\.\[video\]"'):
        next(video_frames(file))


def hlg(nits):
    scene = nits / 1000 * ((nits / 1000) @ [0.2627, 0.678, 0.0593]) ** (-1 / 6)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log((12 * scene - 0.28467).clip(1e-9)) + 0.55991)


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


@pytest.mark.parametrize(("transfer", "encode"), [(18, hlg), (16, pq)])
@pytest.mark.parametrize("colour", [(200, 60, 50), (50, 90, 190), (128, 128, 128)])
def test_high_dynamic_range_gives_the_colours_of_an_ordinary_picture(transfer, encode, colour):
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    red, _, blue = signal = encode(203 * to_bt2020 @ (np.array(colour) / 255) ** 2.4)
    luma = signal @ [0.2627, 0.678, 0.0593]
    codes = [64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746]
    frame = av.VideoFrame(64, 64, "yuv420p10le")
    for plane, code in zip(frame.planes, codes, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(code), "<u2").tobytes())
    with av.open("a.mov", "w") as container:
        tags = {"color_trc": str(transfer), "colorspace": "9", "color_primaries": "9", "qp": "1"}
        stream = container.add_stream("libx264", 10, tags, width=64, height=64, pix_fmt="yuv420p10le")
        container.mux([*stream.encode(frame), *stream.encode()])
    assert next(video_frames(Path("a.mov"))).image().getpixel((32, 32)) == pytest.approx(colour, abs=5)
