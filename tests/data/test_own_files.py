"""One set of synthetic labels in the files and folders that people have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from attrbank import AttrbankError
from helpers import SMALL_NETWORK, cli_json, dataset_of, draw_images, reader_of, refusal, sets

THINGS = ["bag", "coat", "hat"]
BITS = {f"p{n:02}": [n % 2, int(n % 3 == 0), int(n % 4 < 2)] for n in range(12)}
SPLITS = {"train": list(BITS)[:8], "valid": list(BITS)[8:10], "test": list(BITS)[10:]}


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def rows(path="{}.jpg", stems=BITS, header="image,bag,coat,hat", separator=","):
    lines = [separator.join([path.format(stem), *map(str, BITS[stem])]) for stem in stems]
    return "\n".join([header, *lines])


def tags(stem):
    return [thing for thing, bit in zip(THINGS, BITS[stem], strict=True) if bit]


def draw(folder, stems=BITS):
    draw_images(Path(folder), [f"{stem}.jpg" for stem in stems], (4, 4))


def load(dataset, **settings):
    return dataset_of(dataset, settings={f"data.{name}": value for name, value in settings.items()})


def check(dataset, with_splits=False):
    assert dataset.attributes == THINGS and all(dataset.path(row).is_file() for row in range(len(dataset)))
    assert dict(zip((Path(name).stem for name in dataset.images), dataset.labels.tolist(), strict=True)) == BITS
    if with_splits:
        assert [Path(name).stem for name in dataset.images] == list(BITS)
        assert np.bincount(dataset.split).tolist() == [8, 2, 2]


def choices(stem):
    result = {"from_name": "choice", "type": "choices", "value": {"choices": tags(stem)}}
    return {"data": {"image": f"/data/upload/1/0a1b2c3d-{stem}.jpg"}, "annotations": [{"result": [result]}]}


FILES = {
    "no extension.csv": rows("{}"),
    "windows.csv": rows("D:\\work\\crops\\{}.jpg"),
    "leading folder.csv": rows("dataset/images/{}.jpg"),
    "url.csv": rows("https://example.org/a%20b/{}.jpg?size=1"),
    "upload.csv": rows("/data/upload/3/1a2b3c4d-{}.jpg"),
    "local files.csv": rows("/data/local-files/?d=images%2F{}.jpg"),
    "annotations/beside.csv": rows(),
    "counted.txt": rows(header="12\nbag coat hat ", separator="  "),
    "spaces.txt": rows("{}", header="image bag coat hat", separator=" "),
    "records.json": [{"file": f"{s}.jpg", "attributes": dict(zip(THINGS, BITS[s], strict=True))} for s in BITS],
    "by image.json": {f"{stem}.jpg": tags(stem) for stem in BITS},
    "label studio.json": list(map(choices, BITS)),
    "mmpretrain.json": {
        "metainfo": {"classes": THINGS},
        "data_list": [{"img_path": f"{s}.jpg", "gt_label": list(map(THINGS.index, tags(s)))} for s in BITS],
    },
    "cvat tags.xml": "<annotations>"
    + "".join(f'<image name="{s}.jpg">' + "".join(f'<tag label="{t}"/>' for t in tags(s)) + "</image>" for s in BITS)
    + "</annotations>",
}


@pytest.mark.parametrize("name", FILES)
def test_one_file_by_its_name_or_its_folder(name):
    draw("set/images")
    write(f"set/{name}", FILES[name])
    write("set/README.txt", "Images such as p00.jpg")
    write("set/config.json", {"images": 12})
    check(load(f"set/{name}"))
    check(load("set"))


def roboflow(folder, stems):
    write(f"set/{folder}/_classes.csv", rows(stems=stems, header="filename, bag, coat, hat", separator=", "))
    draw(f"set/{folder}", stems)


def imagefolder(folder, stems):
    lines = [json.dumps({"file_name": f"{stem}.jpg", "labels": tags(stem)}) for stem in stems]
    write(f"set/{folder}/metadata.jsonl", "\n".join(lines))
    draw(f"set/{folder}", stems)


def siblings(folder, stems):
    lines = [f"{row},{' '.join(tags(stem))},{stem}.jpg" for row, stem in enumerate(stems)]
    write(f"set/{folder.title()}Labels.csv", "\n".join(["id,tags,image", *lines]))
    draw("set/images", stems)


def image_folders(folder, stems):
    write("set/labels.csv", rows("{}"))
    draw(f"set/{folder}_images", stems)


def name_lists(folder, stems):
    write("set/labels.csv", rows())
    write(f"set/{folder}.txt", "\n".join(stems))
    draw("set/images", stems)


def partition_list(_folder, stems):
    write("set/list_attr.txt", FILES["counted.txt"])
    lines = [f"{stem}.jpg {code}" for code, members in enumerate(SPLITS.values()) for stem in members]
    write("set/list_eval_partition.txt", "\n".join(lines))
    draw("set/images", stems)


@pytest.mark.parametrize("layout", [roboflow, imagefolder, siblings, image_folders, name_lists, partition_list])
def test_splits_that_the_user_made_are_kept(layout):
    for folder, stems in SPLITS.items():
        layout(folder, stems)
    dataset = load("set")
    check(dataset, with_splits=True)
    assert dataset.identities is None and load(dataset.label_files[0]).fingerprint == dataset.fingerprint
    assert load("set", find_splits=False).split_is_drawn


def test_an_unlabelled_test_file_is_left_out_and_a_partly_labelled_one_refused(caplog):
    draw("images")
    write("train.csv", rows())
    write("test.csv", "image\nq.jpg")
    write("sample_submission.csv", rows())
    check(load("."))
    assert "Leaving out" in caplog.text
    write("test.csv", "image,hat\nq.jpg,1")
    with pytest.raises(AttrbankError, match="lacks these columns of the other splits: bag, coat"):
        load(".")
    write("test.csv", "image,bag,coat,hat\nq.jpg,1,1,3")
    with pytest.raises(AttrbankError, match=r"test\.csv, row 2, column 'hat'"):
        load(".")


def test_splits_whose_images_have_the_same_names():
    for split, stems in (("train", ["1", "2", "3"]), ("val", ["1", "2"])):
        draw(split, stems)
        write(f"{split}.csv", "id,hat\n" + "".join(f"{stem},1\n" for stem in stems))
    assert load(".").images == ["train/1.jpg", "train/2.jpg", "train/3.jpg", "val/1.jpg", "val/2.jpg"]
    Path("val.csv").unlink()
    assert sorted(load(".").images) == ["train/1.jpg", "train/2.jpg", "train/3.jpg"]


def test_a_folder_lists_its_candidates():
    Path("set").mkdir()
    assert "no label file in" in refusal("data", "check", "--dataset", "set")
    write("set/a.csv", rows())
    write("set/old/b.csv", rows())
    message = refusal("data", "check", "--dataset", "set")
    assert "--dataset set/a.csv" in message and "--dataset set/old/b.csv" in message


def test_no_other_image_stands_in_for_a_missing_one():
    draw("cam1", ["a", "b"])
    draw("cam2", ["c"])
    write("labels.csv", "image,hat\n/old/cam1/a.jpg,1\n/old/cam2/b.jpg,0\n/old/cam2/c.jpg,0\n/old/cam3/a.jpg,1")
    assert sorted(load("labels.csv").images) == ["/old/cam2/b.jpg", "/old/cam3/a.jpg", "cam1/a.jpg", "cam2/c.jpg"]
    draw("thumbnails", ["a", "b"])
    write("labels.csv", "image,hat\na,1\nb,0")
    with pytest.raises(AttrbankError, match="in both"):
        load("labels.csv")


def test_a_row_for_each_image_and_tag():
    draw(".", ["a", "b"])
    write("labels.csv", "image,split,label\na.jpg,train,hat\na.jpg,train,bag\nb.jpg,val,bag")
    with pytest.raises(AttrbankError, match=r"data\.tags"):
        load("labels.csv")
    assert load("labels.csv", tags="label").labels.tolist() == [[1, 1], [1, 0]]


def test_a_list_with_numbered_categories():
    write("train.txt", "a.jpg,3,1\nb.jpg,-1,0")
    write("val.txt", "c.jpg,5,-1")
    dataset = load("train.txt", coding="0/1/-1", categorical="attribute_0")
    assert dataset.labels.tolist() == [[1, 0, 1], [-1, -1, 0], [0, 1, -1]]


def test_an_identity_takes_no_file_by_its_bare_stem():
    draw_images(Path(), ["crops/0007_c1.jpg", "crops/0012_c1.jpg", "crops/7.jpg", "frames/0012.jpg"])
    write("labels.csv", "identity,split,hat\n7,train,1\n12,val,0")
    assert load("labels.csv").images == ["crops/0007_c1.jpg", "crops/0012_c1.jpg"]
    shutil.rmtree("crops")
    assert load("labels.csv").images == ["frames/0012.jpg"]


def people():
    """Each person's stem, frame and box. A frame has two."""
    return [(stem, n // 2, [2 + 12 * (n % 2), 4, 12 + 10 * (n % 2), 36]) for n, stem in enumerate(BITS)]


def cvat_box(stem, box, frame):
    edges = " ".join(f'{name}="{edge}.00"' for name, edge in zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True))
    values = "".join(f'<attribute name="{t}">{str(t in tags(stem)).lower()}</attribute>' for t in THINGS)
    return f'<box frame="{frame}" label="person" occluded="1" {edges}>{values}</box>'


def coco(labels, **more):
    annotations = [
        {"image_id": 9 - frame, "category_id": 1, "bbox": [left, top, right - left, bottom - top], **labels(stem)}
        for stem, frame, (left, top, right, bottom) in people()
    ]
    return {
        "images": [{"id": 9 - frame, "file_name": f"frame_{frame:06}.png"} for frame in range(6)],
        "annotations": [*annotations, {"image_id": 9, "category_id": 2, "bbox": [0, 0, 5, 5]}],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "car"}],
        **more,
    }


BOX_FILES = {
    "boxes.csv": "image,xmin,ymin,xmax,ymax,bag,coat,hat\n"
    + "\n".join(",".join(map(str, [f"frame_{frame:06}.png", *box, *BITS[stem]])) for stem, frame, box in people()),
    "images.xml": "<annotations>"
    + "".join(f'<image name="frame_{n:06}.png">{cvat_box(s, box, n)}</image>' for s, n, box in people())
    + "</annotations>",
    "video.xml": "<annotations>"
    + "".join(f'<track id="{s}" label="person">{cvat_box(s, box, n)}</track>' for s, n, box in people())
    + "</annotations>",
    "annotations/by name.json": coco(
        lambda stem: {"attributes": {t: t in tags(stem) for t in THINGS} | {"occluded": False, "rotation": 0.0}}
    ),
    "annotations/by id.json": coco(
        lambda stem: {"attribute_ids": [4 * THINGS.index(thing) for thing in tags(stem)]},
        attributes=[{"id": 4 * number, "name": thing} for number, thing in enumerate(THINGS)],
    ),
}


@pytest.mark.parametrize("name", BOX_FILES)
def test_boxes_are_cropped_and_a_frame_stays_in_one_split(name):
    draw_images(Path("images"), [f"frame_{frame:06}.png" for frame in range(6)])
    write(name, BOX_FILES[name])
    dataset = load(name)
    found = zip(dataset.images, dataset.boxes.tolist(), dataset.labels.tolist(), strict=True)
    assert sorted((int(image[-10:-4]), box, bits) for image, box, bits in found) == [
        (frame, box, BITS[stem]) for stem, frame, box in people()
    ]
    assert dataset.attributes == THINGS and {dataset.image(row).size for row in range(12)} == {(10, 32), (8, 32)}
    assert len(set(zip(dataset.images, dataset.split.tolist(), strict=True))) == 6 and len(set(dataset.split)) > 1


@pytest.mark.parametrize("seed", range(3))
def test_frames_that_a_track_links_stay_in_one_split(seed):
    lines = [f"{(n + 1) // 2 + n // 4}.png,{n // 2},0,0,9,9,{n % 2}" for n in range(80)]
    write("boxes.csv", "\n".join(["image,track,x,y,w,h,hat", *lines]))
    dataset = load("boxes.csv", seed=seed)
    for unit in (dataset.images, dataset.identities.tolist()):
        assert len(set(zip(unit, dataset.split.tolist(), strict=True))) == len(set(unit))
    assert set(dataset.split) == {0, 1, 2}


def test_a_box_outside_its_frame_is_found_before_training():
    draw_images(Path(), ["a.png"])
    write("boxes.csv", "image,split,x,y,w,h,hat\na.png,train,0,0,9,9,1\na.png,train,0,9,9,9,1\na.png,val,99,0,9,9,0")
    assert "outside its frame" in cli_json("data", "check", "--dataset", ".", status=1)["unreadable"]["examples"][0]


def test_a_folder_goes_through_every_command_and_may_move():
    for folder, stems in SPLITS.items():
        write(f"set/{folder}/a.csv", rows("{}.jpg,north", stems, "image,site,bag,coat,hat"))
        draw(f"set/{folder}", stems)
    made = cli_json("run", "--dataset", "set", *sets(SMALL_NETWORK | {"data.metadata": "site"}))
    assert reader_of(made["stage2"]["path"]).metadata.tolist() == [["north"]] * 12
    assert cli_json("refit", "--dataset", "set")["resolved"]["bank"] == made["stage2"]["key"]
    Path("set").rename("moved")
    exported = cli_json("export", "--dataset", "moved", "--set", "data.metadata=site", "--out", "model")
    assert exported["resolved"]["data"] == "content"
