import json
from pathlib import Path

import numpy as np
import pytest

from attrbank import AttrbankError
from attrbank.data.tables.box_rows import read_box_rows
from attrbank.settings.schema import DataSettings

BOXES = [[10, 20, 40, 80], [50, 5, 70, 65]]
FILES = {
    "corners.csv": "image,x1,y1,x2,y2,track\na.jpg,10,20,40,80,7\nb.jpg,50,5,70,65,-1",
    "size.csv": "file;width;height;bbox_x;bbox_y;bbox_width;bbox_height;Track ID\n"
    "a.jpg;640;480;10,0;20;30;60;7\nb.jpg;640;480;50;5;20;60;",
    "centre.csv": "image,cx,cy,w,h,track\na.jpg,25,50,30,60,7\nb.jpg,60,35,20,60,",
    "framed.csv": "image,width,height,xmin,ymin,xmax,ymax,track\na.jpg,99,99,10,20,40,80,7\nb.jpg,99,99,50,5,70,65,",
    "coco.json": json.dumps(
        {
            "images": [{"id": 5, "file_name": "b.jpg"}, {"id": 9, "file_name": "a.jpg"}],
            "annotations": [
                {"image_id": 9, "bbox": [10, 20, 30, 60], "attributes": {"track_id": 7}},
                {"image_id": 9, "bbox": [0, 0, 99, 99], "iscrowd": 1},
                {"image_id": 5, "bbox": [50, 5, 20, 60]},
            ],
        }
    ),
}


def rows_of(name, text, **settings):
    Path(name).write_text(text)
    return read_box_rows(Path(name), DataSettings(**settings))


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_boxes(name):
    rows = rows_of(name, FILES[name])
    assert (rows.images, rows.frames, rows.boxes.edges.tolist(), rows.tracks) == (
        ["a.jpg", "b.jpg"],
        None,
        BOXES,
        ["7", ""],
    )


def test_cvat_images_keep_their_attributes_and_a_turned_box_is_enclosed():
    rows = rows_of(
        "a.xml",
        """<annotations><image name="a.jpg"><box label="person" xtl="-5" ytl="35" xbr="55" ybr="65" rotation="90">
        <attribute name="top">red</attribute><attribute name="label">x</attribute></box></image></annotations>""",
    )
    assert rows.boxes.edges.tolist() == BOXES[:1]
    assert rows.columns == {"label": ["person"], "occluded": [""], "top": ["red"], "attribute label": ["x"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gt.txt", "1,7,10,20,30,60,0.9,-1,-1,-1\n3,7,50,5,20,60,0.8,-1,-1,-1\n"),
        ("boxes.csv", "frame,track_id,x,y,w,h\n0,7,10,20,30,60\n2,7,50,5,20,60\n"),
        (
            "video.xml",
            """<annotations><track id="7" label="person">
            <box frame="0" outside="0" xtl="10" ytl="20" xbr="40" ybr="80"/>
            <box frame="1" outside="1" xtl="1" ytl="1" xbr="9" ybr="9"/>
            <box frame="2" outside="0" xtl="50" ytl="5" xbr="70" ybr="65"/></track></annotations>""",
        ),
    ],
)
def test_frames_of_a_video_count_from_0(name, text):
    rows = rows_of(name, text)
    assert (rows.images, rows.frames.tolist(), rows.boxes.edges.tolist(), rows.tracks) == (
        None,
        [0, 2],
        BOXES,
        ["7", "7"],
    )


def test_four_numbers_in_one_column_need_their_meaning():
    text = 'image,bbox\na.jpg,"[10, 20, 30, 60]"\nb.jpg,'
    with pytest.raises(AttrbankError, match=r"data\.box_format"):
        rows_of("a.csv", text)
    assert np.array_equal(
        rows_of("a.csv", text, box_format="size").boxes.edges, [BOXES[0], [np.nan] * 4], equal_nan=True
    )


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", "image,x,y,w,h\na.jpg,0.1,0.2,0.5,0.5", "pixels, not shares"),
        ("a.csv", "image,x,y,w,h\na.jpg,10,20,,50", "row 2: found a part of a box"),
        ("a.csv", "image,x,y,w,h,x1,y1,x2,y2\na.jpg,5,5,5,5,6,6,9,9", "data.box_columns"),
        ("a.csv", "image,left,top,right,bottom\na.jpg,0,1,1,0", "needs the columns"),
        ("a.xml", "<annotation/>", "CVAT's"),
        ("a.xml", '<annotations><image name="a.jpg"><box xtl="1"/></image></annotations>', "no 'ytl'"),
        ("a.json", '{"images": [], "annotations": [{"image_id": 3, "bbox": [1, 2, 3, 4]}]}', "COCO: it has no entry 3"),
        ("a.json", '{"name": "x"}', "none of the forms"),
        ("a.jsonl", '{"image": "a.jpg"}\n{"image"', "record 2"),
    ],
)
def test_faults_name_their_cause(name, text, words):
    with pytest.raises(AttrbankError, match=words):
        rows_of(name, text)
