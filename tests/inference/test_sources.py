import io
import json
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import attrbank
from attrbank.data.paths import images_under
from attrbank.data.sources.video import UnreadableVideo, video_frames
from attrbank.evaluation.metrics import sigmoid
from helpers import cli, cli_json, read_csv, refusal

FRAMES = 12
# In order of track, as MOTChallenge's ground truth is. Track 2 starts in frame 4.
BOXES = [(frame, 1, 4 * frame, 0, 48, 96) for frame in range(1, FRAMES + 1)]
BOXES += [(frame, 2, 100, 20, 48 + (frame == 6), 96) for frame in range(4, 9)] + [(2, -1, 0, 0, 30, 60)]
IN_TIME = sorted(BOXES, key=lambda box: box[0])


def street_video(name, dataset, frames, codec="mpeg4", options=None):
    """Synthetic people, two in each frame."""
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, 10, width=160, height=128)
        for number in range(1, frames + 1):
            picture = Image.new("RGB", (160, 128), "grey")
            picture.paste(dataset.image(number), (4 * number % 100, 0))
            picture.paste(dataset.image(100 + number), (100, 20))
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode(None))


@pytest.fixture
def street(trained):
    """street.mkv, its frames as PNG from 1, and tracks.txt."""
    street_video("street.mkv", trained.dataset, FRAMES)
    Path("frames").mkdir()
    with av.open("street.mkv") as container:
        for number, frame in enumerate(container.decode(video=0), 1):
            frame.to_image().save(f"frames/{number}.png")
    Path("tracks.txt").write_text("".join(",".join(map(str, box)) + ",0.90,-1,-1,-1\n" for box in BOXES))


def probabilities(records):
    return np.array([list(record["probabilities"].values()) for record in records])


def predicted(*arguments):
    return cli_json("predict", *arguments)["predictions"]


def test_a_video_its_frames_and_their_crops_give_the_same_answers(exported, street):
    crops = [Image.open(f"frames/{frame}.png").crop((x, y, x + w, y + h)) for frame, _, x, y, w, h in IN_TIME]
    expected = attrbank.load_model(exported).predict(crops).probabilities
    assert np.abs(expected[0] - expected[1]).max() > 0.01  # so a frame off by one would show
    Path("from0").mkdir()
    for number in range(FRAMES):
        shutil.copy(f"frames/{number + 1}.png", f"from0/frame_{number:04}_cam2.png")
    for source in ("street.mkv", "frames", "from0"):
        records = predicted(exported, source, "--boxes", "tracks.txt")
        assert probabilities(records) == pytest.approx(expected, abs=1e-5)
        assert [(record["frame"], int(record["track"])) for record in records] == [box[:2] for box in IN_TIME]
    cli("predict", exported, "street.mkv", "--boxes", "tracks.txt", "--out", "out.csv")
    row = read_csv("out.csv")[2]
    assert [row[name] for name in ("frame", "seconds", "track", "confidence")] == ["2", "0.1", "-1", "0.90"]


def test_every_format_of_boxes_finds_the_same_frames(exported, street):
    expected = probabilities(predicted(exported, "street.mkv", "--boxes", "tracks.txt"))
    tracks = "".join(
        f'<track id="{track}" label="person"><box frame="{frame - 1}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>'
        "</track>"
        for frame, track, x, y, w, h in BOXES
    )
    coco = {
        "images": [{"id": frame, "file_name": f"{frame}.png"} for frame in range(1, FRAMES + 1)],
        "annotations": [{"image_id": frame, "bbox": box} for frame, _, *box in IN_TIME],
    }

    def table(header, row):
        return header + "".join(f"\n{row.format(*box, before=box[0] - 1)}" for box in BOXES)

    cases = {
        "cvat.xml": (f"<annotations>{tracks}</annotations>", ["street.mkv"], ["frames"]),
        "coco.json": (json.dumps(coco), ["frames"]),
        "from1.csv": (table("Frame ID;x;y;w;h", "{0};{2};{3};{4};{5}"), ["street.mkv"], ["frames"]),
        "from0.csv": (table("frame,x,y,w,h", "{before},{2},{3},{4},{5}"), ["street.mkv"], ["frames"]),
        "named.csv": (table("video,frame,x,y,w,h", "street.mkv,{0},{2},{3},{4},{5}"), [], ["street.mkv"]),
        "one.csv": (table("frame,bbox", '{0},"[{2}, {3}, {4}, {5}]"'), ["frames", "--set", "data.box_format=size"]),
    }
    for name, (text, *inputs) in cases.items():
        Path(name).write_text(text)
        for arguments in inputs:
            found = probabilities(predicted(exported, *arguments, "--boxes", name))
            assert np.sort(found, axis=0) == pytest.approx(np.sort(expected, axis=0), abs=1e-5), (name, arguments)


def test_how_frames_are_counted_can_be_stated(exported, street):
    Path("boxes.csv").write_text("frame,x,y,w,h\n3,0,0,48,96")
    assert predicted(exported, "street.mkv", "--boxes", "boxes.csv", "--first-frame", 1)[0]["seconds"] == 0.2
    assert predicted(exported, "street.mkv", "--boxes", "boxes.csv", "--first-frame", 0)[0]["seconds"] == 0.3
    Path("frames/2.png").unlink()  # which must not shift the others
    done = cli("predict", exported, "frames", "--boxes", "tracks.txt", "--out", "out.csv", status=3)
    assert "2 boxes have no answer" in done.stderr
    assert all(row["image"] == f"frames/{row['frame']}.png" for row in read_csv("out.csv"))
    assert "Name the one video" in refusal("predict", exported, "street.mkv", "frames", "--boxes", "tracks.txt")
    shutil.copytree("frames", "frames/other")
    assert "could each be frame 1" in refusal("predict", exported, "frames", "--boxes", "tracks.txt")
    Path("boxes.csv").write_text("camera,frame,x,y,w,h\neast,3,0,0,48,96\nwest,3,0,0,48,96")
    assert "boxes of 2 videos" in refusal("predict", exported, "street.mkv", "--boxes", "boxes.csv")


def test_a_track_gets_the_mean_of_its_logits(exported, street):
    arguments = [exported, "street.mkv", "--boxes", "tracks.txt"]
    single, found = predicted(*arguments), cli_json("predict", *arguments, "--by", "track", "--batch-size", 5)
    assert (found["predicted"], found["groups"], found["untracked"]) == (17, 2, 1)
    spans = [[track[key] for key in ("track", "crops", "first_frame", "last_frame")] for track in found["predictions"]]
    assert spans == [["1", 12, 1, 12], ["2", 5, 4, 8]]
    for track in found["predictions"]:
        own = probabilities(record for record in single if record["track"] == track["track"])
        assert probabilities([track])[0] == pytest.approx(sigmoid(np.log(own / (1 - own)).mean(axis=0)), abs=1e-3)
    assert (track["frame"], track["box"], track["confidence"]) == (6, [100, 20, 149, 116], "0.90")  # its largest
    assert "Did you mean track?" in refusal("predict", *arguments, "--by", "trak")
    Path("tracks.txt").write_text("1,-1,0,0,48,96,1")
    assert "Run a tracker" in refusal("predict", *arguments, "--by", "track")


def test_tracks_stay_within_their_video_and_identities_do_not(exported, street):
    shutil.copy("street.mkv", "other.mkv")
    rows = "".join(f"\n{name}.mkv,0,1,ann,0,0,48,96" for name in ("street", "other"))
    Path("boxes.csv").write_text("video,frame,track_id,identity,x,y,w,h" + rows)
    assert [len(predicted(exported, "--boxes", "boxes.csv", "--by", by)) for by in ("track", "identity")] == [2, 1]


def test_a_tables_other_columns_are_carried_as_text(exported, street):
    Path("people.csv").write_text("image,person,hat,note\nframes/10.png,007,yes,=1+1\nframes/9.png,7,yes,b")
    cli("predict", exported, "people.csv", "--out", "out.csv")
    first = read_csv("out.csv")[0]
    assert (first["person"], first["input(hat)"], first["note"]) == ("007", "yes", "'=1+1") and first["hat"] in "01"
    (person,) = predicted(exported, "people.csv", "--by", "Person")
    assert [person[key] for key in ("crops", "input(hat)", "note", "first_frame")] == [2, "yes", "", "frames/9.png"]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.avi", "mpeg4", {}), ("a.mkv", "mpeg4", {}), ("a.mp4", "libx264", {"movflags": "faststart"})],
)
def test_a_cut_off_video_gives_its_sound_frames_and_says_so(trained, exported, name, codec, options):
    street_video(name, trained.dataset, 40, codec, options)
    whole, content = [np.asarray(frame.image()) for frame in video_frames(Path(name))], Path(name).read_bytes()
    assert len(whole) == 40
    with av.open(name) as container:
        between_packets = [packet.pos for packet in container.demux() if packet.size][25]
    for size in (between_packets, between_packets + 60):
        Path(name).write_bytes(content[:size])
        found = []
        with pytest.raises(UnreadableVideo, match="cut off"):
            found.extend(np.asarray(frame.image()) for frame in video_frames(Path(name)))
        assert len(found) > 15 and np.array_equal(found, whole[: len(found)])
    done = cli("predict", exported, name, "--detect", "nothing", "--out", "out.csv", status=3)
    assert "cut off" in done.stderr and len(read_csv("out.csv")) == len(found)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
def test_a_video_is_turned_upright_and_its_longer_sound_is_no_fault():
    picture = Image.new("RGB", (64, 32))
    picture.paste("white", (0, 0, 16, 16))
    with av.open("a.mkv", "w") as container:
        video, sound = container.add_stream("mpeg4", 10, width=64, height=32), container.add_stream("pcm_s16le", 8000)
        video.set_display_rotation(90)
        for frame in [*[av.VideoFrame.from_image(picture) for _ in range(3)], None]:
            container.mux(video.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts, silence.time_base = 8000, 0, Fraction(1, 8000)
        container.mux(sound.encode(silence))
    first, _, _ = (frame.image() for frame in video_frames(Path("a.mkv")))
    assert first.size == (32, 64) and min(first.getpixel((8, 56))) > 200  # a quarter turn anticlockwise


def test_a_playlist_under_a_videos_name_opens_no_other_file(exported, street):
    Path("list.mp4").write_text("ffconcat version 1.0\nfile street.mkv\n")
    assert "no video" in refusal("predict", exported, "list.mp4", "--detect", "nothing")


def test_the_gallery_finds_a_tracks_crop_in_its_video(exported, street):
    pictures = []
    for source in ("street.mkv", "frames"):
        cli("predict", exported, source, "--boxes", "tracks.txt", "--by", "track", "--out", "tracks.jsonl")
        cli("search", "tracks.jsonl", "--where", "hat", "--out", "found.html")
        pictures.append([part.partition('"')[0] for part in Path("found.html").read_text().split("base64,")[1:]])
    assert len(pictures[0]) == 2 and pictures[0] == pictures[1]


def test_nothing_in_a_folder_is_passed_over_in_silence(trained, exported):
    person = trained.dataset.image(0)
    for folder in ("photos/own", "elsewhere"):
        Path(folder).mkdir(parents=True)
    person.save("photos/own/a.avif")
    person.save("elsewhere/b.png")
    person.save("photos/moving.gif", save_all=True, append_images=[person.rotate(180)])
    person.resize((640, 480)).save("photos/scene.jpg")
    for name in ("phone.HEIC", "clip.mp4", "notes.doc"):
        Path("photos", name).write_text("?")
    for link, target in [("linked", "elsewhere"), ("twice", "elsewhere"), ("alias", "photos/own"), ("up", ".")]:
        Path("photos", link).symlink_to(Path(target).resolve())
    read = ["photos/moving.gif", "photos/scene.jpg", "photos/linked/b.png", "photos/own/a.avif"]
    done = cli("predict", exported, "photos", "--out", "out.csv", status=3)
    assert [row["image"] for row in read_csv("out.csv")] == read == list(map(str, images_under(Path("photos"))))
    for words in ("phone.HEIC: not an image", "moving.gif is an animation", "scene.jpg looks like a whole scene"):
        assert words in done.stderr
    assert all(
        words in done.stderr for words in ("clip.mp4: a video", "1 .doc", "photos/up", "photos/alias", "photos/twice")
    )
    assert cli("predict", exported, "photos/own").stderr.count("\n") == 1  # the device


def test_an_images_bytes_are_one_image(trained, exported):
    model, path = attrbank.load_model(exported), trained.dataset.path(0)
    content = path.read_bytes()
    for source in (content, bytearray(content), io.BytesIO(content), [content]):
        assert np.array_equal(model.predict(source).probabilities, model.predict(path).probabilities)
    with pytest.raises(attrbank.AttrbankError, match="Image 0: not an image"):
        model.predict(b"photo.jpg")
