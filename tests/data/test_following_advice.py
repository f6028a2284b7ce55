"""The way out that a refusal names works, in the command that printed it."""

import shlex
from pathlib import Path

import pytest
from openpyxl import Workbook

from helpers import cli, cli_json, draw_images, read_csv, refusal, write_street_video

NAMES = [f"{number:02}.png" for number in range(24)]


def table(header, *cycle, encoding="utf-8", name="a.csv"):
    """Write a row for each image, with the cells of `cycle` in turn. {} is the image's name, and {n} its number."""
    rows = [cycle[n % len(cycle)].format(image, n=n) for n, image in enumerate(NAMES)]
    Path(name).write_text("\n".join([header, *rows]), encoding)


def two_sheets(header, row):
    book = Workbook()
    for sheet in (book.active, book.create_sheet("Second")):
        for cells in (header, *([name, *row(n)] for n, name in enumerate(NAMES))):
            sheet.append(cells)
    book.save("a.xlsx")


def follow(command, *ways_out):
    """Check that the refusal names each way out, and return the command's result under each."""
    message = refusal(*command)
    for way in ways_out:
        for word in shlex.split(way):
            assert word.partition("=")[0] in message or not word.startswith(("--", "data.")) or word == "--set"
    return [cli_json(*command, *shlex.split(way)) for way in ways_out]


def setting(*assignments):
    return [f"--set data.{each}" for each in assignments]


@pytest.fixture(autouse=True)
def _images(_own_directory):
    draw_images(Path(), NAMES)


BOXES = {
    "two columns of images": (
        ["image,file,x1,y1,x2,y2,hat", "{0},{0},2,2,9,30,0", "{0},{0},2,2,9,30,1"],
        "image_column=file",
    ),
    "a box in one column": (["image,bbox,hat", "{},2 2 9 30,0", "{},2 2 9 30,1"], "box_format=corners"),
    "sizes called corners": (["image,x1,y1,x2,y2,hat", "{},12,2,9,30,0", "{},12,2,9,30,1"], "box_format=size"),
    "centres called corners": (["image,x,y,w,h,hat", "{},12,20,20,36,0", "{},12,20,20,36,1"], "box_format=centre"),
}
LABELS = {
    "minus one": (["image,hat", "{},1", "{},-1"], setting("coding=-1/1", "coding=-1/1/0")),
    "two": (["image,hat", "{},1", "{},2"], setting("coding=1/2", "coding=2/1")),
    "two identities": (["image,hat,pid,person_id", "{},0,{n},1{n}", "{},1,{n},1{n}"], setting("identity_column=pid")),
    "numbered categories": (
        ["image,hat,age", "{},0,3", "{},1,4", "{},1,5"],
        setting("categorical=age", "tags=age", "metadata=age", "ignore_columns=age"),
    ),
    "a text for each row": (
        ["image,hat,who", "{},0,p{n}", "{},1,q{n}"],
        setting("categorical=who", "tags=who", "metadata=who", "ignore_columns=who"),
    ),
    "tags or categories": (
        ["image,top", "{},red+long", "{},long+red", "{},red", "{},long"],
        ["--set data.tags=top --set data.tag_separator=+", "--set data.categorical=top"],
    ),
    "two separators": (["image,tags", "{},hat|bag", "{},hat bag", "{},coat"], setting("tag_separator='|'")),
    "nested lists": (["image,hat,more", "{},0,[[1]]", "{},1,[[a]]"], setting("ignore_columns=more")),
    "only a class": (["image,class", "{},hat", "{},bare"], setting("attribute_columns=class")),
    "a flag or an attribute": (
        ["image,hat,valid", "{},0,1", "{},1,0", "{},0,0", "{},1,0", "{},1,0"],
        setting("split_column=valid", "attribute_columns=valid", "ignore_columns=valid"),
    ),
    "folds": (
        ["image,hat,split", "{},0,0", "{},1,0", "{},0,1", "{},1,1", "{},0,2", "{},1,2"],
        setting("split_column=split", "ignore_columns=split"),
    ),
    "an odd split": (["image,hat,split", "{},0,train", "{},1,later"], setting("ignore_columns=split")),
    "no image column": (["shot,hat", "{n},0", "{n},1"], setting("image_column=shot")),
    "a row for each tag": (["image,kind", "{0},hat\n{0},bag", "{},coat"], setting("tags=kind", "categorical=kind")),
    "only yes": (["image,hat", "{},1", "{},"], setting("empty=no")),
}


@pytest.mark.parametrize("case", LABELS)
def test_advice_on_labels(case):
    lines, ways_out = LABELS[case]
    table(*lines)
    for found in follow(["data", "check", "--dataset", "a.csv"], *ways_out):
        assert any(found["positives"].values())


@pytest.mark.parametrize("case", BOXES)
def test_advice_on_boxes_holds_for_each_command_that_reads_them(exported, case):
    lines, assignment = BOXES[case]
    table(*lines)
    assert follow(["data", "check", "--dataset", "a.csv"], *setting(assignment))[0]["positives"] == {"hat": 12}
    assert follow(["predict", exported, "--boxes", "a.csv"], *setting(assignment))[0]["predicted"] == 24
    follow(["evaluate", exported, "--dataset", "a.csv", "--split", "all", "--resamples", 0], *setting(assignment))


def test_advice_on_a_category_that_may_be_unknown():
    table("image,age", "{},old", "{},young", "{},-1")
    command = ["data", "check", "--dataset", "a.csv"]
    assert "data.categorical" in refusal(*command)
    found = follow([*command, "--set", "data.categorical=age"], *setting("coding=0/1/-1"))
    assert found[0]["unknown"] == {"age::old": 8, "age::young": 8}


def test_advice_on_which_columns_are_the_box(exported):
    command = ["predict", exported, "--boxes", "a.csv"]
    table("image,x1,y1,x2,y2,x,y,w,h", "{},2,2,9,30,3,3,5,20")
    assert follow(command, *setting("box_columns=x,y,w,h"))[0]["predictions"][0]["box"] == [3, 3, 8, 23]
    table("image,a,b,c,d", "{},2,2,9,30")
    assert "data.box_columns" in refusal(*command)
    assert follow([*command, "--set", "data.box_columns=a,b,c,d"], *setting("box_format=size"))[0]["predicted"] == 24


def test_advice_on_a_table_with_boxes_among_the_inputs(exported):
    table("image,x,y,w,h,class", "{},2,2,9,30,person", "{},2,2,9,30,car")
    assert follow(["predict", exported, "a.csv"], *setting("metadata=x,y,w,h"))[0]["predicted"] == 24
    found = follow(["predict", exported, "--boxes", "a.csv"], *setting("box_classes=person", "box_classes=all"))
    assert [each["predicted"] for each in found] == [12, 24]
    chosen = shlex.split(" ".join(setting("metadata=x,y,w,h", "box_classes=person")))
    assert cli_json("predict", exported, "a.csv", *chosen)["predicted"] == 12
    assert "there is neither" in refusal("predict", exported, NAMES[0], "--set", "data.least_confidence=0.5")


def test_advice_on_sheets_and_encodings_holds_for_each_command_that_reads_tables(exported):
    def commands(file):
        yield ["data", "check", "--dataset", file, "--set", "data.ignore_columns=p(hat)"]
        yield ["predict", exported, file]
        yield ["search", file, "--where", "hat"]

    two_sheets(["image", "hat", "p(hat)"], lambda n: [n % 2, n / 24])
    table("image,hat,p(hat),notes", "{},0,0.2,丄", "{},1,0.9,丄", encoding="gbk")
    for file, assignment in (("a.xlsx", "sheet=Second"), ("a.csv", "encoding=gbk")):
        found = [follow(command, *setting(assignment))[0] for command in commands(file)]
        assert (found[0]["positives"], found[1]["predicted"], found[2]["searched"]) == ({"hat": 12}, 24, 24)
    assert found[2]["matches"][0]["notes"] == "丄"
    assert "takes only" in refusal("search", "a.csv", "--where", "hat", "--set", "data.coding=1/2")


def test_advice_on_a_videos_boxes(exported):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    command = ["predict", exported, "street.mp4", "--boxes", "a.csv"]
    Path("a.csv").write_text("frame,track,x1,y1,x2,y2\n3,-1,10,10,40,90")
    found = follow(command, "--first-frame 0", "--first-frame 1")
    assert [each["predictions"][0]["seconds"] for each in found] == [0.3, 0.2]
    assert "drop --by" in refusal(*command, "--first-frame", 0, "--by", "track")
    Path("a.csv").write_text("".join(f"{n},1,{10 * n},10,{10 * n + 20},50\n" for n in range(1, 5)))
    found = follow(command, *setting("box_format=corners", "box_format=size"))
    assert [each["predictions"][0]["box"] for each in found] == [[10, 10, 30, 50], [10, 10, 40, 60]]


def test_advice_on_files_and_folders():
    check = ["data", "check", "--dataset"]
    for folder in ("set/a", "set/b"):
        draw_images(Path(folder), NAMES)
    table("image,hat", "{},0", "{},1", name="set/a.csv")
    assert follow([*check, "set/a.csv"], "--data set/b")[0]["missing"]["count"] == 0
    table("image,hat", "a/{},0", "a/{},1", name="set/a.csv")
    table("image,bag", "b/{},0", "b/{},1", name="set/b.csv")
    choices = [shlex.split(line) for line in refusal(*check, "set").splitlines()[1:]]
    assert [list(cli_json("data", "check", *choice)["positives"]) for choice in choices] == [["hat"], ["bag"]]
    Path("set/train.txt").write_text("a/00.png\na/01.png")
    assert sum(follow([*check, "set/a.csv"], *setting("find_splits=false"))[0]["splits"].values()) == 24


def test_advice_on_splits_and_identities():
    check = ["data", "check", "--dataset"]
    table("image,hat,bag", "{},0,1", "{},1,0", name="train.csv")
    draw_images(Path(), ["held.png"])
    Path("test.csv").write_text("image,hat\nheld.png,1")
    assert follow([*check, "train.csv"], *setting("ignore_columns=bag"))[0]["positives"] == {"hat": 13}
    table("identity,hat", "p{n},0", "p{n},1", name="people.csv")
    table("image,identity", "{},p{n}", name="list.csv")
    assert follow([*check, "people.csv"], *setting("image_list=list.csv"))[0]["positives"] == {"hat": 12}


def test_advice_on_a_search(exported):
    cli("predict", exported, *NAMES, "--out", "a.csv")
    assert len(read_csv("a.csv")) == 24
    Path("a.csv").write_text(Path("a.csv").read_text()[:-40])
    command = ["search", "a.csv", "--where", "hat, not backpack"]
    assert follow(command, "--allow-cut-short")[0]["searched"] == 23
