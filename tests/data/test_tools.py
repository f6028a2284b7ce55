"""Files in the shapes that labelling tools, detectors and trackers write."""

import io
import json
import struct
from pathlib import Path

import pytest
from PIL import Image

from attrbank import AttrbankError
from attrbank.data.images import open_rgb
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.tables.box_rows import read_box_rows
from attrbank.settings.schema import DataSettings
from helpers import dataset_of, draw_images, write_rows, write_street_video

NAMES = [f"images/{number}.png" for number in range(12)]
BOX = 'xtl="2" ytl="2" xbr="20" ybr="38"'


def rows_of(name, text, **settings):
    Path(name).write_text(text)
    return read_box_rows(Path(name), DataSettings(**settings))


def labels_of(name, text):
    draw_images(Path(), NAMES)
    Path(name).write_text(text)
    dataset = dataset_of(name)
    rows = sorted(range(len(dataset)), key=lambda row: NAMES.index(dataset.images[row]))
    return dict(zip(dataset.attributes, dataset.labels[rows].T.tolist(), strict=True))


def test_mot_leaves_out_what_ground_truth_marks_and_keeps_a_trackers_low_scores():
    assert rows_of("gt.txt", "1,1,90,5,9,30,1,1,0.9\n1,2,50,5,9,30,0,12,1").tracks == ["1"]
    assert rows_of("found.txt", "1,1,90,5,9,30,0.8,-1,-1,-1\n1,2,50,5,9,30,0,-1,-1,-1").tracks == ["1", "2"]


def test_mot_counts_from_zero_if_it_has_that_frame():
    assert rows_of("a.txt", "0,1,90,5,9,30\n2,1,90,5,9,30").frames.tolist() == [0, 2]
    assert rows_of("a.txt", "1,1,90,5,9,30\n3,1,90,5,9,30").frames.tolist() == [0, 2]


def test_numbers_that_may_not_be_mots_are_refused():
    corners = "".join(f"{n} 1 {60 * n} 15 {35 + 60 * n} 150\n" for n in (1, 2, 3))
    with pytest.raises(AttrbankError, match="box_format"):
        rows_of("a.txt", corners)
    assert rows_of("a.txt", corners, box_format="corners").boxes.edges[0].tolist() == [60, 15, 95, 150]
    assert rows_of("a.txt", corners, box_format="size").boxes.edges[0].tolist() == [60, 15, 155, 165]
    with pytest.raises(AttrbankError, match="a track's number"):
        rows_of("a.txt", "1,20.25,15.5,55.25,80.5,2,0.5,0,-1.5,4")


def test_a_detectors_classes_must_be_chosen_among():
    text = "frame,x1,y1,x2,y2,class_id,class_name,confidence\n"
    text += "0,1,1,9,9,0,Person,0.9\n0,2,2,9,9,2,car,0.8\n1,3,3,9,9,0,person,0.3"
    with pytest.raises(AttrbankError, match="several classes: car, person"):
        rows_of("a.csv", text)
    with pytest.raises(AttrbankError, match="Its classes are: car, person"):
        rows_of("a.csv", text, box_classes=["walker"])
    assert rows_of("a.csv", text, box_classes=["person"]).boxes.edges[:, 0].tolist() == [1, 3]
    assert rows_of("a.csv", text, box_classes=["all"], least_confidence=0.5).boxes.edges[:, 0].tolist() == [1, 2]


def test_a_cvat_project_lays_no_box_on_another_tasks_picture():
    tracks = "".join(f'<track task_id="{n}" label="p"><box frame="{n}" {BOX}/></track>' for n in (1, 2))
    with pytest.raises(AttrbankError, match="tracks of 2 tasks"):
        rows_of("a.xml", f"<annotations>{tracks}</annotations>")
    assert len(set(rows_of("a.xml", f"<annotations>{tracks.replace('task_id', 'z')}</annotations>").tracks)) == 2
    places = [(subset, number) for subset in ("Train", "Validation", "Test") for number in range(4)]
    draw_images(Path(), [f"images/{subset}/{number}.png" for subset, number in places])
    images = "".join(
        f'<image name="{number}.png" subset="{subset}" task_id="{subset}">'
        f'<box {BOX}><attribute name="hat">{number % 2}</attribute></box></image>'
        for subset, number in places
    )
    Path("a.xml").write_text(f"<annotations>{images}</annotations>")
    assert dataset_of("a.xml").images == [f"images/{subset}/{number}.png" for subset, number in places]


def test_cvats_declarations_say_what_is_learnt():
    kinds = {
        "nickname": ("text", ""),
        "gesture": ("select", "__undefined__\nwaving"),
        "hat": ("radio", "yes\n__undefined__"),
    }
    meta = "".join(
        f"<attribute><name>{name}</name><input_type>{kind}</input_type><values>{values}</values></attribute>"
        for name, (kind, values) in kinds.items()
    )
    answers = [("ann", "waving", "__undefined__"), ("bo", "__undefined__", "yes")]
    cells = ["".join(map('<attribute name="{}">{}</attribute>'.format, kinds, each)) for each in answers]
    images = "".join(f'<image name="{name}"><box {BOX}>{cells[n % 2]}</box></image>' for n, name in enumerate(NAMES))
    found = labels_of("a.xml", f"<annotations><meta>{meta}</meta>{images}</annotations>")
    assert found == {"waving": [1, 0] * 6, "hat": [0, 1] * 6}


def test_cvats_names_of_frames_go_with_a_video():
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    images = "".join(f'<image name="frame_{number:06}"><box {BOX}/></image>' for number in (0, 7))
    Path("a.xml").write_text(f"<annotations>{images}</annotations>")
    frames = open_inputs([Path("street.mp4")], Path("a.xml"), DataSettings()).frames
    assert [frame.source.index for frame in frames] == [0, 7]


def test_label_studios_choices_go_with_their_boxes_and_a_remark_is_no_label():
    def region(name, left, choice):
        value = {"x": left, "y": 10, "width": 25, "height": 50}
        shared = {"id": name, "original_width": 24, "original_height": 40}
        chosen = shared | {"type": "choices", "from_name": "hat", "value": value | {"choices": [choice]}}
        return [shared | {"type": "rectanglelabels", "value": value | {"rectanglelabels": ["person"]}}, chosen]

    results = [*region("a", 0, "yes"), *region("b", 50, "no"), {"type": "textarea", "value": {"text": ["dark"]}}]
    tasks = [{"data": {"image": name}, "annotations": [{"result": results}]} for name in NAMES]
    assert labels_of("a.json", json.dumps(tasks)) == {"hat": [1, 0] * 12}
    assert dataset_of("a.json").boxes[:2].tolist() == [[0, 4, 6, 24], [12, 4, 18, 24]]


@pytest.mark.parametrize(
    ("meta", "labels"),
    [
        ({"categories": [{"category_name": "bag", "id": 1}, {"category_name": "hat", "id": 0}]}, [[0], [1]]),
        ({"tasks": ["hat", "bag"]}, [{"hat": 1, "bag": 0}, {"hat": 0, "bag": 1}]),
    ],
)
def test_mmpretrains_categories_and_tasks(meta, labels):
    items = [{"img_path": name, "gt_label": labels[number % 2]} for number, name in enumerate(NAMES)]
    found = labels_of("a.json", json.dumps({"metainfo": meta, "data_list": items}))
    assert found == {"hat": [1, 0] * 6, "bag": [0, 1] * 6}


def test_boxes_with_no_other_label_learn_their_class():
    rows = "".join(f"{name},{('hat', 'bare')[n % 2]},2,2,20,38\n" for n, name in enumerate(NAMES))
    assert labels_of("a.csv", f"filename,class,xmin,ymin,xmax,ymax\n{rows}")["class::hat"] == [1, 0] * 6


def test_splits_are_found_under_other_names():
    splits = ["train"] * 8 + ["valid", "valid", "Test", "Test"]
    rows = "".join(f"{name},{n % 2},{split}\n" for n, (name, split) in enumerate(zip(NAMES, splits, strict=True)))
    assert list(labels_of("a.csv", f"image,hat,folder\n{rows}")) == ["hat"]
    assert dataset_of("a.csv").split.tolist() == [0] * 8 + [1, 1, 2, 2]
    for folder, count in (("train", 8), ("valid", 3), ("test_data", 2)):
        draw_images(Path("set", folder), names := [f"{number}.png" for number in range(count)])
        write_rows(f"set/{folder}/_classes.csv", ["filename", "hat"], [[name, n % 2] for n, name in enumerate(names)])
    assert dataset_of("set").split.tolist() == [0] * 8 + [1] * 3 + [2] * 2


def test_a_rotated_photo_with_a_mistyped_tag_is_turned_upright():
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")  # a resolution as text
    file = io.BytesIO()
    Image.new("RGB", (40, 24)).save(file, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4))
    assert open_rgb(file.getvalue()).size == open_rgb(Image.open(file)).size == (24, 40)
