"""Which parts of a tool's export are labels, and what they say."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from attrbank import AttrbankError
from helpers import SMALL_QUICK, cli, dataset_of, draw_images, read_csv, refusal, sets, write_rows

NAMES = [f"{number:02}.png" for number in range(12)]
BOX = 'xtl="2" ytl="2" xbr="20" ybr="38"'
ODD, THIRD = [0, 1] * 6, [1, 0, 0] * 4


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def labels_of(name, **settings):
    draw_images(Path("set"), NAMES)
    dataset = in_order(dataset_of(name, settings={f"data.{key}": value for key, value in settings.items()}))
    return dict(zip(dataset.attributes, dataset.labels.T.tolist(), strict=True))


def in_order(dataset):
    """The rows by their image and their box's left edge, since drawing splits sorts them anew."""
    lefts = np.zeros(len(dataset)) if dataset.boxes is None else dataset.boxes[:, 0]
    return dataset.take_images(np.lexsort((lefts, dataset.images)))


def ticked(*choices, question="wears"):
    return [{"type": "choices", "from_name": question, "value": {"choices": list(choices)}}] * bool(choices)


def task(number, result, data=(), **annotation):
    return {"data": {"image": NAMES[number], **dict(data)}, "annotations": [{"result": result, **annotation}]}


def test_a_tasks_own_data_is_not_learnt_but_may_name_the_person():
    def data(number):
        return {"hint": ("door", "stairs")[number % 2], "flagged": number < 4, "person_id": number // 2, "hat": "yes"}

    tasks = [task(n, ticked(("no", "yes")[n % 2], question="hat"), data(n)) for n in range(12)]
    assert labels_of(write("set/a.json", tasks)) == {"hat": ODD}
    assert in_order(dataset_of("set/a.json")).people == [str(n // 2) for n in range(12)]
    flat = [
        {
            "image": NAMES[n],
            "hint": data(n)["hint"],
            "id": n,
            "hat": ("no", "yes")[n % 2],
            "annotator": 1,
            "annotation_id": n,
        }
        for n in range(12)
    ]
    assert labels_of(write("set/a.json", flat)) == {"hat": ODD}


@pytest.mark.parametrize(
    ("review", "stands"),
    [
        ({"last_action": "rejected"}, False),
        ({"last_action": "submitted", "reviews": [{"accepted": False}]}, False),
        ({"reviews": [{"id": 2, "accepted": False}, {"id": 1, "accepted": True}]}, False),
        ({"reviews": [{"id": 1, "accepted": False}, {"id": 2, "accepted": True}]}, True),
        ({"last_action": "updated", "reviews": [{"accepted": False}]}, True),
    ],
)
def test_an_annotation_that_was_rejected_and_not_corrected_is_left_out(review, stands):
    tasks = [task(n, ticked(("no", "yes")[n % 2], question="hat"), **(review if n > 9 else {})) for n in range(12)]
    assert labels_of(write("set/a.json", tasks)) == {"hat": ODD if stands else ODD[:10]}


@pytest.mark.parametrize(
    ("cycle", "expected"),
    [
        ([[], ["hard hat"]], {"wears::hard hat": ODD}),
        ([[], ["yes"]], {"wears": ODD}),
        ([["bag"], [], ["hat"]], {"wears::bag": THIRD, "wears::hat": [0, 0, 1] * 4}),
        ([["bag", "hat"], [], ["hat"]], {"wears::bag": THIRD, "wears::hat": [1, 0, 1] * 4}),
        ([["yes"], [], ["no"]], {"wears": [1, -1, 0] * 4}),
    ],
)
def test_an_answered_task_with_no_tick_means_no(cycle, expected):
    answers = cycle * (12 // len(cycle))
    assert labels_of(write("set/a.json", [task(n, ticked(*each)) for n, each in enumerate(answers)])) == expected
    assert dataset_of("set/a.json").exclusive == []
    cells = [json.dumps({"choices": each}) if len(each) > 1 else "".join(each) for each in answers]
    rows = [[n + 1, 1, n, NAMES[n], cell] for n, cell in enumerate(cells)] + [["", "", 12, "unanswered.png", ""]]
    assert labels_of(write_rows("set/a.csv", ["annotation_id", "annotator", "id", "image", "wears"], rows)) == expected


def test_a_tag_that_every_picture_has_is_not_learnt():
    def export(tags):
        images = "".join(f'<image name="{name}">{tags(n)}</image>' for n, name in enumerate(NAMES))
        return write("set/a.xml", f"<annotations>{images}</annotations>")

    carrier = '<tag label="{}"><attribute name="hat">{}</attribute></tag>'.format
    assert labels_of(export(lambda n: carrier("outfit", n % 2))) == {"hat": ODD}
    assert labels_of(export(lambda n: carrier("person", n % 2) * (n > 0))) == {"hat": [-1, *ODD[1:]]}
    assert labels_of(export(lambda n: '<tag label="checked"/>' + '<tag label="hat"/>' * (n % 2))) == {"hat": ODD}
    rows = [[name, "person|hat" if n % 2 else "person"] for n, name in enumerate(NAMES)]
    assert labels_of(write_rows("set/a.csv", ["image", "tags"], rows)) == {"hat": ODD}


@pytest.mark.parametrize(
    "names", [["ann", "bo", "cy", "di", "ed", "flo"], ["ann", "bo", "cy", "di", "ed", "ann"], range(7, 13)]
)
def test_a_name_for_each_track_is_not_learnt(names):
    def track(number, name):
        cells = {"who": name, "top": ("red", "blue")[number % 2]}
        attributes = "".join(f'<attribute name="{key}">{value}</attribute>' for key, value in cells.items())
        boxes = "".join(f'<box frame="{2 * number + step}" {BOX}>{attributes}</box>' for step in (0, 1))
        return f'<track id="{number}" label="person">{boxes}</track>'

    file = write("set/a.xml", f"<annotations>{''.join(map(track, range(6), names))}</annotations>")
    assert labels_of(file) == {"top::blue": [0, 0, 1, 1] * 3, "top::red": [1, 1, 0, 0] * 3}


def test_cocos_own_keys_are_attributes_unless_they_are_bookkeeping():
    def annotation(n):
        labels = {"hat": n % 2 == 1, "bag": THIRD[n], "age": ("adult", "child")[n % 2], "metadata": {"coat": ODD[n]}}
        others = {
            "color": f"#00000{n % 2}",
            "isbbox": True,
            "occluded": n % 2,
            "vis": n / 12,
            "uuid": f"u{n}",
            "obb": [1],
        }
        return {"id": n, "image_id": n, "bbox": [2, 2, 18, 30], "area": 540, "iscrowd": 0} | labels | others

    images = [{"id": n, "file_name": name} for n, name in enumerate(NAMES)]
    found = labels_of(write("set/a.json", {"images": images, "annotations": list(map(annotation, range(12)))}))
    assert found == {"hat": ODD, "bag": THIRD, "age::adult": [1, 0] * 6, "age::child": ODD, "coat": ODD}


def yolo(lines):
    for number in range(12):
        write(f"set/{number:02}.txt", lines(number))
    return "set"


@pytest.mark.parametrize(("text", "second"), [("cap\n\nhood\n", 2), ("cap\n\nhood\n\n", 1), ("\r\ncap\r\nhood", 1)])
def test_a_blank_line_among_the_names_shifts_no_class(text, second):
    write("set/classes.txt", text)
    found = labels_of(yolo(lambda n: f"{second * (n % 2)} 0.5 0.5 0.5 0.9"))
    assert found == {"label::cap": [1, 0] * 6, "label::hood": ODD}


def test_a_blank_line_that_may_or_may_not_count_is_refused():
    write("set/classes.txt", "cap\n\nhood\nhelmet")
    with pytest.raises(AttrbankError, match="blank line"):
        labels_of(yolo(lambda n: f"{2 * (n % 2)} 0.5 0.5 0.5 0.9"))


def test_yolos_names_may_be_in_any_yaml_file_and_an_outline_is_enclosed():
    write("set/site.yml", "nc: 2\nnames: [cap, hard hat]")
    write("set/args.yaml", "name: run\nlr: [")
    outlines = ["1 0.25 0.1 0.75 0.1 0.5 0.9", "1 0.25 0.1 0.75 0.1 0.75 0.9 0.3 0.8"]
    found = labels_of(yolo(lambda n: outlines[n // 6] if n % 2 else "0 0.5 0.5 0.5 0.8"))
    assert found == {"label::cap": [1, 0] * 6, "label::hard hat": ODD}
    assert dataset_of("set").boxes.tolist() == [[6, 4, 18, 36]] * 12


def test_yolos_key_points_are_no_outline():
    with pytest.raises(AttrbankError, match="key points"):
        labels_of(yolo(lambda n: f"{n % 2} 0.7 0.5 0.1 0.6 0.7 0.25 0.68 0.4 0.72 0.4 0 0 0.7 0.75"))


def gear(boxes_of):
    Path("set").mkdir()
    rows = [[name, *box] for number, name in enumerate(NAMES) for box in boxes_of(number)]
    return write_rows("set/a.csv", ["filename", "class", "xmin", "ymin", "xmax", "ymax"], rows)


@pytest.mark.parametrize(
    ("worn", "missing", "name"),
    [
        ("Hardhat", "NO-Hardhat", "Hardhat"),
        ("goggles", "no_goggle", "goggles"),
        ("with helmet", "without helmet", "helmet"),
        ("mask", "nomask", "mask"),
    ],
)
def test_things_inside_a_persons_box_are_that_persons_attributes(worn, missing, name):
    def boxes(n):
        head = [[(worn, missing)[n % 3], 4, 0, 9, 8]] if n % 3 < 2 else []  # which sticks out at the top
        return [["Worker", 2, 2, 12, 38], *head, *[["vest", 3, 12, 11, 24]] * (n % 2), ["cone", 15, 30, 20, 38]]

    assert labels_of(gear(boxes)) == {name: [1, 0, -1] * 4, "vest": ODD}
    assert dataset_of("set/a.csv").boxes.tolist() == [[2, 2, 12, 38]] * 12
    assert list(labels_of("set/a.csv", box_classes=["worker", "vest"])) == ["vest"]
    assert "class::cone" in labels_of("set/a.csv", box_classes=["all"])


def test_a_class_that_is_spelt_in_two_ways_is_one():
    def boxes(n):
        hat = ("Hat." if n == 1 else "hat") if n % 2 else "no hat"
        return [["Person." if n == 2 else "person", 2, 2, 12, 38], [hat, 4, 3, 9, 8]]

    assert labels_of(gear(boxes)) == labels_of("set/a.csv", box_classes=["person"]) == {"hat": ODD}


def test_a_thing_inside_two_people_is_neithers_for_sure():
    def boxes(n):
        return [["person", 2, 2, 12, 38], ["person", 6, 2, 20, 38], ["hat", *((7, 3, 11, 8), (14, 3, 19, 8))[n % 2]]]

    assert labels_of(gear(boxes)) == {"hat": [-1, -1, 0, 1] * 6}


def test_whether_a_set_boxes_missing_things_is_judged_over_all_its_splits():
    for split, kinds in {"train": ["hat", "no-hat"] * 4, "test": ["hat", None]}.items():
        draw_images(Path("set", split), NAMES[: len(kinds)])
        rows = [[name, "person", 2, 2, 20, 38] for name in NAMES[: len(kinds)]]
        rows += [[name, kind, 5, 3, 12, 9] for name, kind in zip(NAMES, kinds, strict=False) if kind]
        write_rows(f"set/{split}/_annotations.csv", ["filename", "class", "xmin", "ymin", "xmax", "ymax"], rows)
    assert in_order(dataset_of("set")).labels[:, 0].tolist() == [1, -1] + [1, 0] * 4


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}", "archive/{split}/{kind}/images"])
def test_a_folder_for_each_class_gives_an_exclusive_group(layout):
    kinds = ["hard hat", "no hard hat", "none"]
    for split, count in {"train": 4, "valid": 1, "test": 2}.items():
        for kind in kinds:
            draw_images(Path("set"), [f"{layout.format(split=split, kind=kind)}/{name}" for name in NAMES[:count]])
    dataset = dataset_of("set")
    assert dataset.attributes == dataset.groups["label"] == [f"label::{kind}" for kind in kinds]
    for name, labels, split in zip(dataset.images, dataset.labels.tolist(), dataset.split, strict=True):
        assert name.startswith(layout.format(split=("train", "valid", "test")[split], kind=kinds[labels.index(1)]))
    assert len(dataset) == 21 and dataset.exclusive == ["label"]


def test_a_class_may_be_called_train_and_unsorted_images_have_no_label():
    draw_images(Path("set"), [f"{kind}/{name}" for kind in ("bus", "train", "unlabeled") for name in NAMES])
    assert in_order(dataset_of("set")).labels.tolist() == [[1, 0]] * 12 + [[0, 1]] * 12 + [[-1, -1]] * 12


@pytest.mark.parametrize(
    "folders",
    [
        ("cam1", "cam2"),
        ("0001", "0002", "0003"),
        ("2026-03-01", "2026-03-02"),
        ("train", "test"),
        ("a/hat", "b/hat", "b/bag"),
    ],
)
def test_folders_of_cameras_people_or_days_are_no_classes(folders):
    draw_images(Path("set"), [f"{folder}/{name}" for folder in folders for name in NAMES])
    with pytest.raises(AttrbankError, match="no label file"):
        dataset_of("set")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep file names as Unicode")
@pytest.mark.parametrize("path", ["set/hat/{}.png", "set/{}/a.png", "{}/hat/a.png"])
def test_a_path_that_is_not_utf8_is_named_in_training_and_predicted_for(quick, exported, path):
    path = Path(path.format(os.fsdecode(b"caf\xe9")))
    folder = path.parts[0]
    draw_images(Path("drawn"), [f"{kind}/{name}" for kind in ("hat", "bare") for name in NAMES])
    Path("drawn").rename(folder)
    path.parent.mkdir(exist_ok=True)
    Path(folder, "hat", NAMES[0]).rename(path)
    for command in (
        ["run", "--dataset", folder, "--config", "quick", *sets(SMALL_QUICK)],
        ["data", "check", "--dataset", folder],
        ["bank", "add", folder, "--bank", quick.bank],
    ):
        message = refusal(*command)
        assert "not UTF-8" in message and r"caf\xe9" in message
    cli("predict", exported, folder, "--out", "out.csv")
    assert len(read_csv("out.csv")) == 24
