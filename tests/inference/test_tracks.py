"""Which crops make a track, which frame a box lies in, and what becomes of frames that are lost."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import attrbank
from attrbank.data.sources.video import UnreadableVideo, video_frames
from helpers import cli, cli_json, read_csv, refusal

FRAMES = 60
FORMATS = [
    ("a.avi", "mpeg4"),
    ("a.mkv", "mpeg4"),
    ("a.mkv", "libx264"),
    ("a.mp4", "libx264"),
    ("a.ts", "libx264"),
    ("a.m2ts", "mpeg2video"),
    ("a.flv", "libx264"),
    ("a.h264", "libx264"),
]


def write_video(name, codec="mpeg4", times=range(FRAMES)):
    """A texture that slides past, so that no two frames are alike."""
    noise = np.random.default_rng(0).integers(0, 256, (24, 80, 3), np.uint8)
    texture = Image.fromarray(noise).resize((320, 96))
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 25, width=128, height=96, options={"g": "12", "bf": "2"})
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_image(texture.crop((3 * number, 0, 3 * number + 128, 96)))
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(name)


def punch_hole(path, start=0.45, length=0.15):
    content = bytearray(path.read_bytes())
    first, count = int(start * len(content)), int(length * len(content))
    content[first : first + count] = bytes(count)
    path.write_bytes(content)


def pictures(path):
    return (np.asarray(frame.image()) for frame in video_frames(path))


def write_images(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (48, 96), "grey").save(name)


def write_table(name, header, rows):
    """Also writes the images that start its rows."""
    write_images(*(Path(name).parent / row.split(",")[0] for row in rows))
    Path(name).write_text("\n".join([header, *rows, ""]))
    return name


def track_lengths(model, *arguments):
    return [track["crops"] for track in cli_json("predict", model, *arguments, "--by", "track")["predictions"]]


@pytest.mark.parametrize(
    ("header", "rows", "lengths"),
    [
        ("image,track,Camera ID", "a.png,1,e b.png,1,e c.png,1,w", [2, 1]),
        ("image,track,clip", "x/a.png,1,e y/b.png,1,e y/c.png,1,w", [2, 1]),
        ("image,track", "cam1/1.png,1 cam1/2.png,1 cam2/7.png,1", [2, 1]),
        ("image,track", "e/1.png,1 e/2.png,1 w/2.png,1 w/3.png,1", [2, 2]),
        ("image,track,frame", "e/a.png,1,1 e/b.png,1,2 w/c.png,1,2", [2, 1]),
        ("image,track,camera", "mon/1.png,1,e mon/2.png,1,e tue/1.png,1,e tue/2.png,1,e", [2, 2]),
        ("image,track", "e/t1/1.png,1 e/t1/2.png,1 w/t1/1.png,1 w/t1/2.png,1 w/t2/1.png,2", [2, 2, 1]),
        ("image,track", "e/f1/p.png,1 e/f2/p.png,1 w/f1/p.png,1 w/f2/p.png,1", [2, 2]),
        ("image,track", "frame1/1.png,1 frame1/2.png,2 frame2/1.png,1 frame2/2.png,2", [2, 2]),
        ("image,track,frame", "1/a.png,1,1 2/a.png,1,2 3/a.png,1,3", [3]),
        ("image,track,frame", "t1/1.png,1,1 t1/2.png,1,2 t2/1.png,2,1", [2, 1]),
        ("image,track", "seq_1.png,1 seq_2.png,1", [2]),
    ],
)
def test_a_track_of_a_table_lies_within_one_video(exported, header, rows, lengths):
    assert track_lengths(exported, write_table("crops.csv", header, rows.split())) == lengths


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("image,track,frame", "e/1.png,1,1 e/2.png,1,2 w/3.png,1,3 w/4.png,1,4"),
        ("image,track", "e/p.png,1 w/p.png,1"),
        ("image,track,frame", "a.png,1,1 b.png,1,1"),
        ("image,track", "cam1_1.png,1 cam2_1.png,1"),
    ],
)
def test_a_track_that_may_lie_in_two_videos_is_refused(exported, header, rows):
    table = write_table("crops.csv", header, rows.split())
    assert "column called video" in refusal("predict", exported, table, "--by", "track")
    write_table(table, f"{header},video", [f"{row},one" for row in rows.split()])
    assert track_lengths(exported, table) == [len(rows.split())]


def test_a_column_that_may_not_name_videos_is_refused(exported):
    counted = write_table("crops.csv", "image,track,seq", ["a.png,1,1", "b.png,1,2"])
    assert "may number videos or crops" in refusal("predict", exported, counted, "--by", "track")
    tables = [write_table(f"{name}/t.csv", "image,track,clip", ["1.png,1,0"]) for name in "ew"]
    assert "different names" in refusal("predict", exported, *tables, "--by", "track")


def test_tracks_of_two_tables_or_two_folders_of_frames_stay_apart(exported):
    tables = [write_table(f"{name}/t.csv", "image,track,person", ["1.png,1,ann", "2.png,1,ann"]) for name in "ew"]
    assert track_lengths(exported, *tables) == [2, 2]
    assert [cli_json("predict", exported, *tables, "--by", by)["groups"] for by in ("person", "image")] == [1, 4]
    rows = [f"{name}/{frame}.png,1,0,0,20,40" for name in "ew" for frame in (1, 2)]
    boxes = write_table("boxes.csv", "image,track,x,y,w,h", rows)
    assert track_lengths(exported, "--boxes", boxes) == track_lengths(exported, "e", "w", "--boxes", boxes) == [2, 2]


def test_numbered_frames_are_one_video_in_however_many_folders(exported):
    write_images("frames/a/1.png", "frames/a/2.png", "frames/b/3.png")
    Path("tracks.txt").write_text("".join(f"{frame},1,0,0,20,40\n" for frame in (1, 2, 3)))
    assert track_lengths(exported, "frames", "--boxes", "tracks.txt") == [3]


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_a_hole_in_a_video_gives_no_wrong_frame(name, codec):
    path = write_video(name, codec)
    whole, content = list(pictures(path)), path.read_bytes()
    for start, length in [(0.4, 0.2), (0.5, 0.1), (0.55, 0.01), (0.6, 0.03), (0.7, 0.05)]:
        path.write_bytes(content)
        punch_hole(path, start, length)
        found = []
        with pytest.raises(UnreadableVideo, match="damaged"):
            found.extend(pictures(path))
        assert found and np.array_equal(found, whole[: len(found)]), (start, length)


@pytest.mark.parametrize(("name", "codec"), FORMATS[:-1])
def test_a_variable_frame_rate_and_empty_frames_are_no_damage(name, codec):
    times = [number + 9 * (number // 7) for number in range(FRAMES)]
    seconds = [frame.seconds for frame in video_frames(write_video(name, codec, times))]
    assert len(seconds) == FRAMES and seconds[-1] == pytest.approx(times[-1] / 25, abs=0.1)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_recording_may_start_between_key_frames(codec):
    path = write_video("a.ts", codec)
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    content = path.read_bytes()
    path.write_bytes(content[: starts[0]] + content[starts[5] :])
    with av.open(path) as container:
        assert len(list(pictures(path))) == len(list(container.decode(video=0))) > 40


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_search_refuses_the_predictions_of_a_video_that_lost_frames(exported, out):
    Path("tracks.txt").write_text("".join(f"{frame},1,0,0,48,96,-1\n" for frame in range(1, FRAMES + 1)))
    predict = ["predict", exported, write_video("a.avi"), "--boxes", "tracks.txt", "--out"]
    cli(*predict, f"whole-{out}")
    punch_hole(Path("a.avi"))
    cause = json.loads(cli(*predict, out, "--json", status=3).stdout)["cut_short"]
    copy = shutil.copy(out, f"copy-{out}")
    assert "a.avi: it is cut off or damaged" in cause and cause in refusal("search", copy, "--where", "hat")
    found = cli_json("search", copy, "--where", "hat", "--allow-cut-short", "--out", "found.html")
    assert found["cut_short"] == cause and "is cut short" in Path("found.html").read_text("utf-8")
    read = read_csv if out == "out.csv" else lambda name: [*map(json.loads, Path(name).read_text().splitlines())]
    rows, whole = read(out), read(f"whole-{out}")
    assert all(row.pop("cut_short") == cause for row in rows) and list(rows[0]) == list(whole[0])
    assert [(row["frame"], row["confidence"]) for row in rows] == [
        (row["frame"], "-1") for row in whole[: found["searched"]]
    ]
    if out == "out.jsonl":
        Path("joined.jsonl").write_text(Path(f"whole-{out}").read_text() + Path(out).read_text())
        assert cause in refusal("search", "joined.jsonl", "--where", "hat")


def test_a_lost_frame_cuts_a_sequence_short_and_a_lost_photo_does_not(exported):
    write_images("frames/1.png", "frames/2.png", "frames/3.png")
    Path("tracks.txt").write_text("".join(f"{frame},1,0,0,20,40\n" for frame in (1, 2, 3)))
    Path("frames/2.png").write_text("?")
    cli("predict", exported, "frames", "--out", "photos.csv", status=3)
    assert cli_json("search", "photos.csv", "--where", "hat")["searched"] == 2
    cli("predict", exported, "frames", "--boxes", "tracks.txt", "--by", "track", "--out", "bad.csv", status=3)
    assert "frames/2.png" in refusal("search", "bad.csv", "--where", "hat")
    Path("frames/2.png").unlink()
    cli("predict", exported, "frames", "--boxes", "tracks.txt", "--out", "gone.csv", status=3)
    assert "have no image" in refusal("search", "gone.csv", "--where", "hat")


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_search_refuses_a_file_that_ends_in_mid_row(exported, name):
    write_images("photos/a.png", "photos/b.png", "photos/c.png")
    cli("predict", exported, "photos", "--out", name)
    content = Path(name).read_bytes().rstrip()
    Path(name).write_bytes(content)
    assert attrbank.search_predictions(name, "hat")["searched"] == 3  # it lacks only its last line break
    for lost in (12, 40):
        Path(name).write_bytes(content[:-lost])
        assert "cut short" in refusal("search", name, "--where", "hat")
        assert attrbank.search_predictions(name, "hat", allow_cut_short=True)["searched"] == 2


@pytest.mark.parametrize("source", ["a.avi", "from0", "from1"])
def test_boxes_that_may_count_from_0_or_1_are_refused(exported, source):
    write_video("a.avi", times=range(5))
    write_images(*(f"from{first}/{first + index}.png" for first in (0, 1) for index in range(5)))

    def index(*options):
        record = cli_json("predict", exported, source, "--boxes", "boxes.csv", *options)["predictions"][0]
        return round(25 * record["seconds"]) if "seconds" in record else int(record["image"][-5]) - int(source[-1])

    Path("boxes.csv").write_text("frame,x,y,w,h\n2,0,0,20,40\n4,0,0,20,40\n")
    assert "--first-frame" in refusal("predict", exported, source, "--boxes", "boxes.csv")
    assert (index("--first-frame", 0), index("--first-frame", 1)) == (2, 1)
    Path("boxes.csv").write_text("frame,x,y,w,h\n2,0,0,20,40\n5,0,0,20,40\n")  # there is no frame 5 from 0
    assert index() == 1


def test_boxes_of_every_tenth_frame_show_how_they_count(exported):
    write_images(*(f"frames/{number}.png" for number in (1, 11, 21, 31, 41)))
    Path("boxes.csv").write_text("frame,x,y,w,h\n" + "".join(f"{frame},0,0,20,40\n" for frame in (10, 20, 30)))
    records = cli_json("predict", exported, "frames", "--boxes", "boxes.csv")["predictions"]
    assert [Path(record["image"]).stem for record in records] == ["11", "21", "31"]


def test_boxes_whose_file_is_not_among_the_inputs_count_as_skipped(exported):
    boxes = write_table("boxes.csv", "image,x,y,w,h", ["a.png,0,0,20,40", "b.png,0,0,20,40"])
    found = attrbank.predict_files(exported, "a.png", boxes=boxes)
    assert [failure["image"] for failure in found["failures"]] == ["b.png"] and "cut_short" not in found
    write_video("a.avi", times=range(2))
    Path(boxes).write_text("video,frame,x,y,w,h\na.avi,0,0,0,20,40\nb.avi,0,0,0,20,40\n")
    assert attrbank.predict_files(exported, "a.avi", boxes=boxes)["cut_short"].startswith("b.avi")


def test_a_table_with_boxes_is_not_read_as_whole_images_unasked(exported):
    table = write_table("crops.csv", "image,x,y,w,h", ["a.png,500,0,48,96"])
    assert "--set data.metadata=x,y,w,h" in refusal("predict", exported, table)
    (record,) = cli_json("predict", exported, table, "--set", "data.metadata=x,y,w,h")["predictions"]
    assert record["x"] == "500" and "box" not in record


def test_a_video_in_a_folder_counts_as_skipped(exported):
    write_images("photos/a.png")
    write_video("photos/b.avi", times=range(2))
    found = attrbank.predict_files(exported, "photos")
    assert (found["predicted"], found["failed"]) == (1, 1) and "cut_short" not in found
