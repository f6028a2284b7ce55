"""Boxes held against their pictures: the size that a file states, the meaning of the numbers, and whose they are."""

import json
from pathlib import Path

import pytest

from attrbank import AttrbankError
from attrbank.data.sources.inputs import open_inputs
from attrbank.settings.schema import DataSettings
from helpers import cli, dataset_of, draw_images, read_csv, refusal, write_street_video

NAMES = [f"{number:02}.png" for number in range(12)]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def crops(inputs, boxes, first_frame=None, **settings):
    frames = open_inputs([Path(inputs)], Path(boxes), DataSettings(**settings), first_frame).frames
    return [list(crop.box) for frame in frames for crop in frame.crops]


def cvat(width, height):
    box = '<box label="person" xtl="4" ytl="2" xbr="14" ybr="18"><attribute name="hat">{}</attribute></box>'
    images = (
        f'<image name="{n}" width="{width}" height="{height}">{box.format(k % 2)}</image>' for k, n in enumerate(NAMES)
    )
    return write("set/a.xml", f"<annotations>{''.join(images)}</annotations>")


def coco(width, height, bbox=(4, 2, 10, 16)):
    images = [{"id": k, "file_name": name, "width": width, "height": height} for k, name in enumerate(NAMES)]
    boxes = [{"image_id": k, "bbox": bbox, "attributes": {"hat": k % 2}} for k in range(12)]
    return write("set/a.json", {"images": images, "annotations": boxes})


def voc(width, height):
    box = "<bndbox><xmin>4</xmin><ymin>2</ymin><xmax>14</xmax><ymax>18</ymax></bndbox>"
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    for k in range(12):
        write(
            f"set/{k:02}.xml", f"<annotation>{size}<object><name>p</name>{box}<hat>{k % 2}</hat></object></annotation>"
        )
    return "set"


def labelme(width, height):
    for k, name in enumerate(NAMES):
        shape = {"label": "p", "shape_type": "rectangle", "points": [[4, 2], [14, 18]], "flags": {"hat": k % 2 == 1}}
        write(f"set/{k:02}.json", {"shapes": [shape], "imagePath": name, "imageWidth": width, "imageHeight": height})
    return "set"


def table(width, height):
    rows = "".join(f"{name},{width},{height},{k % 2},4,2,14,18\n" for k, name in enumerate(NAMES))
    return write("set/a.csv", f"filename,width,height,hat,xmin,ymin,xmax,ymax\n{rows}")


@pytest.mark.parametrize("form", [cvat, coco, voc, labelme, table])
def test_boxes_are_scaled_from_the_stated_size_unless_the_shapes_differ(form):
    draw_images(Path("set"), NAMES, size=(120, 60))
    file = form(40, 20)
    assert dataset_of(file).boxes.tolist() == crops("set", file) == [[12, 6, 42, 54]] * 12
    assert dataset_of(file).attributes == ["hat"]
    for read in (dataset_of, lambda file: crops("set", file)):
        with pytest.raises(AttrbankError, match=r"of 40 × 30, but .*00\.png is 120 × 60"):
            read(form(40, 30))
    assert dataset_of(form(0, 0)).boxes[0].tolist() == [4, 2, 14, 18]  # which tools write for an unknown size


@pytest.mark.parametrize("meta", ["<task>{}</task>", "<job/>{}", "<project><tasks><task>{}</task></tasks></project>"])
def test_tracks_that_were_drawn_on_a_smaller_stream_are_scaled(meta):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    size = meta.format("<original_size><width>160</width><height>64</height></original_size>")
    track = '<track id="0" label="person"><box frame="0" xtl="5" ytl="8" xbr="21.5" ybr="40"/></track>'
    write("a.xml", f"<annotations><meta>{size}</meta>{track}</annotations>")
    assert crops("street.mp4", "a.xml") == [[10, 16, 43, 80]]


def test_a_width_and_height_that_are_the_boxs_own_scale_nothing():
    draw_images(Path("set"), NAMES, size=(120, 60))
    rows = "".join(f"{name},0,0,14,18,14,18\n" for name in NAMES)
    assert crops("set", write("a.csv", f"image,x1,y1,x2,y2,width,height\n{rows}"))[0] == [0, 0, 14, 18]


@pytest.mark.parametrize("inputs", ["street.mp4", "frames"])
@pytest.mark.parametrize(
    ("header", "numbers", "form", "box"),
    [
        ("", "150,10,200,120,0.9,-1,-1,-1", "corners", [150, 10, 200, 120]),
        ("frame,track,x,y,w,h\n", "160,80,40,90", "centre", [140, 35, 180, 125]),
    ],
)
def test_boxes_that_fit_only_under_another_reading_are_refused(inputs, header, numbers, form, box):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    draw_images(Path("frames"), NAMES, size=(320, 128))
    write("a.csv", header + "".join(f"{frame},1,{numbers}\n" for frame in range(4)))
    with pytest.raises(AttrbankError, match=f"4 of 4 boxes .* --set data.box_format={form} or"):
        crops(inputs, "a.csv")
    assert crops(inputs, "a.csv", box_format=form) == [box] * 4
    assert len(crops(inputs, "a.csv", box_format="size")) == 4


def test_labels_whose_boxes_fit_only_under_another_reading_are_refused():
    draw_images(Path("set"), NAMES, size=(120, 60))
    file = coco(120, 60, bbox=(70, 5, 100, 58))
    with pytest.raises(AttrbankError, match="box_format=corners"):
        dataset_of(file)
    assert dataset_of(file, settings={"data.box_format": "corners"}).boxes[0].tolist() == [70, 5, 100, 58]


def test_a_person_who_walks_out_of_the_frame_is_no_sign_of_a_misreading():
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    write("a.txt", "".join(f"{frame},1,{280 + 4 * frame},10,30,100\n" for frame in range(1, 9)))
    assert crops("street.mp4", "a.txt")[-1] == [312, 10, 342, 110]


@pytest.mark.parametrize(
    ("person", "car", "chosen"),
    [
        ("0.9,0,-1", "0.8,2,-1", "0"),
        ("0.9,0.0", "0.8,2.0", "0"),
        ("1,1,0.7", "1,3,1", "1"),
        ("0.9,-1,-1,0", "0.8,-1,-1,2", "0"),
        ("0,0.9", "1,0.8", "0"),
        ("0.9,person", "0.8,car", "person"),
    ],
)
def test_a_trackers_cars_get_no_answers(exported, person, car, chosen):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    write("a.txt", f"1,1,20,10,30,100,{person}\n1,2,150,60,120,50,{car}\n")
    command = ("predict", exported, "street.mp4", "--boxes", "a.txt", "--out", "out.csv")
    assert f"--set data.box_classes={chosen}," in refusal(*command)
    cli(*command, "--set", f"data.box_classes={chosen}")
    assert [row["track"] for row in read_csv("out.csv")] == ["1"]


def test_world_coordinates_are_no_classes():
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    assert len(crops("street.mp4", write("a.txt", "1,1,20,10,30,100,1,-4.2,3,0\n1,2,150,6,20,50,1,7,2.5,0"))) == 2


@pytest.mark.parametrize("columns", ["class,name", "cls,label"])
def test_a_class_is_chosen_by_the_name_beside_its_number(columns):
    draw_images(Path("set"), NAMES)
    write("a.csv", f"image,x1,y1,x2,y2,{columns}\n00.png,2,2,9,30,0,person\n00.png,5,5,20,20,2,car")
    assert crops("set", "a.csv", box_classes=["person"]) == crops("set", "a.csv", box_classes=["0"]) == [[2, 2, 9, 30]]


def test_predict_drops_unsure_boxes(exported):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    write("a.txt", "1,-1,20,10,30,100,0.9,-1,-1,-1\n1,-1,150,6,20,50,0.2,-1,-1,-1")
    cli("predict", exported, "street.mp4", "--boxes", "a.txt", "--out", "out.csv", "--set", "data.least_confidence=0.5")
    assert [float(row["left"]) for row in read_csv("out.csv")] == [20]


@pytest.mark.parametrize("stride", [2, 3])
def test_yolos_files_for_a_fraction_of_a_video_may_have_skipped_frames(stride):
    write_street_video(Path("gate.mp4"), Path("tracks.txt"))
    for number in range(1, 20 // stride + 1):
        write(f"labels/gate_{number}.txt", "0 0.5 0.5 0.1 0.5")
    with pytest.raises(AttrbankError, match=r"vid_stride.*--first-frame 1"):
        crops("gate.mp4", "labels")
    assert len(crops("gate.mp4", "labels", first_frame=1)) == 20 // stride
