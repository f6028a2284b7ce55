"""Folders with a label file for each image, and formats that are refused by name."""

import json
from pathlib import Path

import pytest
from PIL import Image

import attrbank
from attrbank import AttrbankError
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.tables.box_rows import read_box_rows
from attrbank.settings.schema import DataSettings
from helpers import dataset_of, draw_images, reader_of, write_street_video
from tiny_hub import SMALL_WORDS

STEMS = [f"{number:02}" for number in range(12)]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def by_image(dataset):
    """Each image's boxes, each with the attributes that hold."""
    found = {}
    for row, name in enumerate(dataset.images):
        holding = [name for name, label in zip(dataset.attributes, dataset.labels[row], strict=True) if label == 1]
        box = [] if dataset.boxes is None else dataset.boxes[row].tolist()
        found.setdefault(name, []).append([*box, *holding])
    return found


def crops(inputs, boxes, first_frame=None, **settings):
    frames = open_inputs(list(map(Path, inputs)), Path(boxes), DataSettings(**settings), first_frame).frames
    return [(getattr(frame.source, "index", frame.name), *crop.box) for frame in frames for crop in frame.crops]


def test_labelmes_flags_label_whole_images():
    draw_images(Path("set"), [f"{stem}.png" for stem in STEMS])
    for number, stem in enumerate(STEMS):
        flags = {"__ignore__": number == 11, "hat": number % 2 == 1}
        write(f"set/{stem}.json", {"flags": flags, "shapes": [], "imagePath": f"C:\\gone\\{stem}.jpg"})
    assert by_image(dataset_of("set")) == {f"{stem}.png": [["hat"] * (n % 2)] for n, stem in enumerate(STEMS[:11])}
    write("set/03.json", {"shapes": [], "imagePath": "04.png"})
    with pytest.raises(AttrbankError, match=r"03\.json could hold the labels of .*04\.png or of .*03\.png"):
        dataset_of("set")
    write("set/03.json", "")
    with pytest.raises(AttrbankError, match=r"03\.json cannot be read as LabelMe"):
        dataset_of("set")


def test_labelmes_shapes_are_enclosed_however_they_were_drawn():
    draw_images(Path("set/images"), [f"{stem}.png" for stem in STEMS])
    backwards = {"shape_type": "rectangle", "points": [[10, 30], [2, 3]], "flags": {"hat": True}, "group_id": 1}
    four = {"shape_type": "rectangle", "points": [[1, 1], [9, 1], [9, 8], [1, 8]], "attributes": {"hat": "no"}}
    parts = [{"points": [[5, y], [20, y], [9, y + 4]], "group_id": 2, "flags": {"hat": y == 2}} for y in (2, 30)]
    point = {"shape_type": "point", "points": [[3, 3]], "flags": None}
    shapes = [{"label": "person"} | shape for shape in (backwards, four, *parts, point)]
    for stem in STEMS:
        write(f"set/json/{stem}.json", {"shapes": shapes, "imagePath": f"..\\images\\{stem}.png"})
    dataset = dataset_of("set")
    assert by_image(dataset)["images/07.png"] == [[2, 3, 10, 30, "hat"], [1, 1, 9, 8], [5, 2, 20, 34, "hat"]]
    assert dataset.attributes == ["hat"] and crops([], "set/json/00.json")[0] == ("../images/00.png", 2, 3, 10, 30)


def test_voc_has_attributes_and_splits_and_a_part_is_no_object():
    draw_images(Path("voc/JPEGImages"), [f"{stem}.png" for stem in STEMS])
    box = "<bndbox><ymax>38</ymax><xmin>2.5</xmin><ymin>3</ymin><xmax>20</xmax></bndbox>"
    for number, stem in enumerate(STEMS):
        values = {"hat": number % 2 == 1, "rotation": 0.0, "keyframe": True}
        attributes = "".join(f"<attribute><name>{k}</name><value>{v}</value></attribute>" for k, v in values.items())
        write(
            f"voc/Annotations/{stem}.xml",
            f"<annotation verified='yes'><filename>old{stem}.jpg</filename><object><name>person</name>"
            f"<part><name>head</name>{box.replace('38', '9')}</part><difficult>{number % 2}</difficult>{box}"
            f"<actions><phoning>{int(number < 6)}</phoning></actions><attributes>{attributes}</attributes>"
            "</object></annotation>",
        )
    for split, stems in {"train": STEMS[:8], "val": STEMS[8:10], "test": STEMS[10:], "trainval": STEMS[:10]}.items():
        write(f"voc/ImageSets/Main/{split}.txt", "\n".join(stems))
    for folder, start in (("voc", ""), ("voc/Annotations", "../")):
        dataset = dataset_of(folder)
        assert by_image(dataset)[f"{start}JPEGImages/01.png"] == [[2.5, 3, 20, 38, "phoning", "hat"]]
        assert dataset.attributes == ["phoning", "hat"] and dataset.split.tolist() == [0] * 8 + [1, 1, 2, 2]


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
@pytest.mark.parametrize(
    "names",
    [("classes.txt", "person\nno\n"), ("data.yaml", "names: [person, no]"), ("data.yaml", "names: {1: no, 0: person}")],
)
def test_yolos_classes_are_learnt_by_their_names(layout, names):
    write(f"set/{names[0]}", names[1].replace("no", "off duty"))
    for number, stem in enumerate(STEMS):
        split = "train" if number < 9 else "val"
        draw_images(Path("set", layout.format(kind="images", split=split)), [f"{stem}.png"])
        write(f"set/{layout.format(kind='labels', split=split)}/{stem}.txt", f"{number % 2} 0.5 0.5 0.5 0.9\r\n")
    dataset = dataset_of("set")
    expected = [[6, 2, 18, 38, "label::off duty"]]
    assert by_image(dataset)[layout.format(kind="images", split="val") + "/09.png"] == expected
    assert (dataset.split == 1).sum() == 3
    assert [len(crops([], "set", box_classes=[kind])) for kind in ("person", "1", "all")] == [6, 6, 12]
    with pytest.raises(AttrbankError, match="several classes"):  # or cars would be asked about their hats
        dataset_of("set", describe=["hat"])
    assert len(dataset_of("set", describe=["hat"], settings={"data.box_classes": "person"})) == 6


@pytest.mark.parametrize(
    ("ends", "tracks", "confidences"),
    [
        (["", ""], None, None),
        ([" 0.9", " 1"], None, ["0.9", "1"]),
        ([" 1", " 1"], None, ["1", "1"]),
        ([" 1", " 12"], ["1", "12"], None),
        ([" 0.9 3", " 0.2"], ["3", ""], ["0.9", "0.2"]),
    ],
)
def test_yolos_further_numbers_are_a_confidence_or_a_track(ends, tracks, confidences):
    write("labels/a.txt", "".join(f"0 0.5 0.5 0.25 0.5{end}\n" for end in ends))
    rows = read_box_rows(Path("labels"))
    assert (rows.tracks, rows.columns.get("confidence")) == (tracks, confidences)


def test_yolos_shares_are_of_the_upright_picture():
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (200, 100)).save("a.jpg", exif=exif)
    write("labels/a.txt", "0 0.5 0.5 0.2 0.5")
    write("labels/b.txt", "")
    assert crops(["a.jpg"], "labels") == [("a.jpg", 40, 50, 60, 150)]
    write("labels/a.txt", "0 0.5 0.5 0.2 0.5\n0 10 10 50 50")
    with pytest.raises(AttrbankError, match=r"a\.txt cannot be read as YOLO's boxes: line 2"):
        crops(["a.jpg"], "labels")


def test_yolos_files_of_a_video_are_its_frames(hub):
    write_street_video(Path("gate_2.mp4"), Path("tracks.txt"))
    for name in ("run/labels/gate_2_{}", "cvat/obj_train_data/frame_00000{}"):
        for frame in (1, 8):
            write(f"{name.format(frame)}.txt", "".join(f"0 0.{n} 0.5 0.1 0.5 {n}\n" for n in range(1, 9)))
    assert crops(["gate_2.mp4"], "run")[::8] == [(frame, 16, 32, 48, 96) for frame in (0, 7)]
    assert [crop[0] for crop in crops(["gate_2.mp4"], "cvat")[::8]] == [1, 8]
    found = attrbank.run_all(dataset="gate_2.mp4", boxes="run", describe=["hat"], settings=SMALL_WORDS)
    assert len(reader_of(found["stage2"]["path"]).split) == 16


def test_two_kinds_of_file_for_the_same_images_are_refused_and_a_table_comes_first():
    draw_images(Path("set"), [f"{stem}.png" for stem in STEMS])
    write("set/yolo/00.txt", "0 0.5 0.5 0.2 0.5")
    write("set/voc/00.xml", "<annotation></annotation>")
    with pytest.raises(AttrbankError, match="Name the folder of one kind"):
        dataset_of("set")
    write("set/labels.csv", "image,hat\n" + "".join(f"{stem}.png,{n % 2}\n" for n, stem in enumerate(STEMS)))
    assert dataset_of("set").attributes == ["hat"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", {"categories": {"label": {}}, "items": [{"id": "a.jpg"}]}, "Datumaro.*Export CVAT for images"),
        ("a.json", {"a.jpg123": {"regions": [{"shape_attributes": {}}]}}, "VIA.*Export COCO"),
        ("a.jpg.json", {"objects": [{"classTitle": "person"}]}, "Supervisely"),
        ("a.json", [{"image": "a.jpg", "annotations": [{"coordinates": {"x": 1}}]}], "Create ML"),
        ("a.xml", "<annotation><imagesize/></annotation>", "LabelMe 3"),
        ("a.txt", "Pedestrian 0.00 0 -0.20 712.40 143.00 810.73 307.92 1.89 0.48 1.2 1.8 1.4 8.4 0.01", "KITTI"),
        ("a.txt", "0 0.5 0.5 0.2 0.8 0.5 0.2 2 0.45 0.4 1 0 0 0", "YOLO's key points.*upright boxes"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, content, words):
    write(f"set/{name}", content)
    for path in ("set", f"set/{name}"):
        for read in (dataset_of, read_box_rows):
            with pytest.raises(AttrbankError, match=words):
                read(Path(path))
