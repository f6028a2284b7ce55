import io
import struct
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from attrbank import AttrbankError
from attrbank.data import text as limits
from attrbank.data.images import UnreadableImage, open_rgb
from attrbank.data.splits import draw_split
from helpers import SMALL_NETWORK, cli, cli_json, dataset_of, draw_images, reader_of, refusal, sets

CLEAN = """image,split,identity,hat,écharpe,age
img/a.jpg,train,7,1,0,adult
img/b.jpg,train,7,0,,child
img/c.jpg,val,8,0,1,
img/d.jpg,test,9,1,1,senior
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
EXPECTED = (
    ["img/a.jpg", "img/b.jpg", "img/c.jpg", "img/d.jpg"],
    ["hat", "écharpe", "age::adult", "age::child", "age::senior"],
    [[1, 0, 1, 0, 0], [0, -1, 0, 1, 0], [0, 1, -1, -1, -1], [1, 1, 0, 0, 1]],
    [0, 0, 1, 2],
    [0, 0, 1, 2],
    ["age"],
)


def content(dataset):
    return (
        dataset.images,
        dataset.attributes,
        dataset.labels.tolist(),
        dataset.split.tolist(),
        dataset.identities.tolist(),
        dataset.exclusive,
    )


def table(text, **settings):
    Path("labels.csv").write_text(text, encoding="utf-8")
    return dataset_of("labels.csv", settings={f"data.{name}": value for name, value in settings.items()})


SAVED = {
    "clean": CLEAN.encode(),
    "Excel UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": FRAME.astype({"hat": float, "identity": float})
    .to_csv(sep=";", decimal=",", index=False)
    .encode(),
    "separator hint": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "quoted": FRAME.to_csv(quoting=1, index=False).encode(),
    "pandas index": FRAME.to_csv().encode(),
    "pandas twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv().encode(),
    "R": FRAME.to_csv(index_label=False, na_rep="NA").encode(),
    "title and gaps": ("Labels, March;,,,,,\n\n" + CLEAN.replace("\nimg/c", "\n,,,,,\n\nimg/c") + ",,,,,\n").encode(),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()).encode(),
    "full width": CLEAN.replace("7,1", "７,１").replace("adult", "ａｄｕｌｔ").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "words": FRAME.assign(hat=["YES", "no", "FALSCH", "True"]).to_csv(index=False).encode(),
    "letter case": CLEAN.replace("image,split,identity", "File Name,SPLIT,Person ID")
    .replace("val", "Validation")
    .replace("adult", "Adult")
    .encode(),
    "Windows paths": CLEAN.replace("img/", ".\\IMG\\").replace(".jpg", ".JPG").encode(),
    "image last": FRAME[[*FRAME.columns[1:], "image"]].rename(columns={"image": "Bild"}).to_csv(index=False).encode(),
    "joined files": CLEAN.replace("img/c", CLEAN.splitlines()[0] + "\nimg/c").encode(),
    "remarks": FRAME.assign(Notes=["blurred,\nsee a", "", "", "ok"]).to_csv(index=False).encode(),
}


@pytest.mark.parametrize("suffix", [".csv", ".TXT"])
@pytest.mark.parametrize("way", SAVED)
def test_one_table_however_it_was_saved(tmp_path, way, suffix):
    draw_images(tmp_path / "set", EXPECTED[0])
    (tmp_path / f"set/labels{suffix}").write_bytes(SAVED[way])
    assert content(dataset_of(f"set/labels{suffix}")) == EXPECTED


def test_workbooks_and_parquet():
    FRAME.astype({"hat": bool}).to_excel("a.xlsx", startrow=2, startcol=1)
    FRAME.astype({"hat": bool, "age": "category"}).set_index("image").to_parquet("a.parquet")
    book = openpyxl.load_workbook("a.xlsx")
    book.active["A1"] = "Our labels"
    book.create_sheet("Read me", 0)["A1"] = "See the next sheet"
    book.save("b.xlsx")
    for name in ("a.xlsx", "b.xlsx", "a.parquet"):
        assert content(dataset_of(name)) == EXPECTED
    book.copy_worksheet(book["Sheet1"])
    book.save("c.xlsx")
    assert "data.sheet" in refusal("data", "check", "--dataset", "c.xlsx")
    assert content(dataset_of("c.xlsx", settings={"data.sheet": "Sheet1"})) == EXPECTED
    Path("d.xlsx").write_text(CLEAN)
    assert "cannot be read as .xlsx" in refusal("data", "check", "--dataset", "d.xlsx")


def test_another_code_page_than_excels_western_one_must_be_named():
    Path("labels.csv").write_bytes(CLEAN.encode("cp1252"))
    assert content(dataset_of("labels.csv")) == EXPECTED
    Path("labels.csv").write_bytes("image,帽子亖\na.jpg,1\nb.jpg,0".encode("gbk"))
    assert "data.encoding=gbk" in refusal("data", "check", "--dataset", "labels.csv")
    assert dataset_of("labels.csv", settings={"data.encoding": "gbk"}).attributes == ["帽子亖"]


@pytest.mark.parametrize(
    ("values", "coding", "expected"),
    [
        ("-1 1", "-1/1", [0, 1]),
        ("-1 1", "0/1/-1", [-1, 1]),
        ("1 2", "1/2", [0, 1]),
        ("1 2", "2/1", [1, 0]),
        ("0 2", "0/1/2", [0, -1]),
    ],
)
def test_an_ambiguous_coding_is_never_guessed(values, coding, expected):
    text = "image,split,hat\na.jpg,train,{}\nb.jpg,val,{}".format(*values.split())
    with pytest.raises(AttrbankError, match=f"data.coding.*{coding}"):
        table(text)
    assert table(text, coding=coding, empty="unknown").labels[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        ("a.jpg,1,0\nb.jpg,0,1", "no header"),
        ("image,hat\n", "no rows"),
        ("image\na.jpg", "no column of labels"),
        ("hat,bag\n1,0", "no image column"),
        ("image,hat,hat\na.jpg,1,0", "twice: hat"),
        ("image,hat,bag\na.jpg,1,0\nb.jpg,1\nc.jpg,1,0,1", r"row 3: found 2 cells.*\n.*row 4: found 4 cells"),
        ("image,hat,bag\na.jpg,1,0,1\nb.jpg,1,0,1", "row 2: found 4 cells"),
        (
            "image,hat,bag\n\na.jpg,1,0.5\nb.jpg,l,1",
            r"row 4, column 'hat': found 'l', expected 0 or 1.*\n.*row 3, column 'bag'",
        ),
        ("image,hat\na.jpg,yes\nb.jpg,ye", "row 3, column 'hat': found 'ye'"),
        ("image,hat\na.jpg,x\nb.jpg,", "column 'hat': found 1 different"),
        ("image,age\na.jpg,23\nb.jpg,41", "data.categorical"),
        ("image,hat\n,1", "row 2, column 'image': found an empty cell"),
        ("image,split,hat\na.jpg,trian,1", "found 'trian', expected train, val or test"),
        ("image,,hat\na.jpg,1,1\nb.jpg,1,0", "column 2 has values, but no name"),
        ("file,path,hat\na.jpg,b.jpg,1", "data.image_column"),
    ],
)
def test_faults_name_their_place(text, words):
    with pytest.raises(AttrbankError, match=words):
        table(text)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.sampled_from([*',,,;\t\n\n"01x ', "image", "a.jpg", "split", "train", "id", "-1", "hat"]), max_size=24)
)
def test_any_text_is_read_or_refused_in_our_words(pieces):
    try:
        dataset = table("image,hat\n" * (len(pieces) % 2) + "".join(pieces))
    except AttrbankError as error:
        assert "cannot be read as .csv" not in str(error)
    else:
        assert dataset.labels.shape == (len(dataset), len(dataset.attributes)) and set(dataset.labels.flat) <= {
            -1,
            0,
            1,
        }


def test_columns_that_only_look_like_roles_or_labels():
    dataset = table("image,split,person,gender\na.jpg,train,1,F\nb.jpg,val,0,M")
    assert dataset.attributes == ["person", "gender::f", "gender::m"] and dataset.identities is None


def test_a_toml_file_describes_a_table(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/x.csv").write_text(
        "Foto,Teil,Größe,rot,blau,Hut,Kamera\n1.jpg,train,3,2,1,1,17\n2.jpg,val,5,1,2,2,4", "utf-8"
    )
    (tmp_path / "set/mine.toml").write_text(
        """[data]
        file = "x.csv"
        split_column = "Teil"
        coding = "1/2"
        categorical = ["Größe"]
        attributes = ["blau", "rot", "Größe::3", "Größe::5"]
        groups = { Farbe = ["rot", "blau"] }
        exclusive = ["Farbe"]""",
        "utf-8",
    )
    dataset = dataset_of("set/mine.toml")
    assert dataset.labels.tolist() == [[0, 1, 1, 0], [1, 0, 0, 1]] and dataset.exclusive == ["Größe", "Farbe"]
    assert dataset.path(0) == Path("set/1.jpg")


def test_labels_per_identity(tmp_path):
    draw_images(tmp_path, ["007/a.jpg", "007/b.PNG", "all/0012_c1.jpg", "all/stray.jpg"])
    text = "identity,split,hat\n7,train,1\n12,val,0"
    dataset = table(text)
    assert (dataset.images, dataset.labels.tolist()) == (["007/a.jpg", "007/b.PNG", "all/0012_c1.jpg"], [[1], [1], [0]])
    Path("images.csv").write_text("image,identity\nall/stray.jpg,12\n007/a.jpg,007")
    listed = table(text, image_list="images.csv")
    assert (listed.images, listed.labels.tolist()) == (["007/a.jpg", "all/stray.jpg"], [[1], [0]])
    with pytest.raises(AttrbankError, match=r"row 4.*repeats row 2"):
        table(text + "\n7,train,0")


@pytest.mark.parametrize("seed", range(5))
def test_a_drawn_split_keeps_identities_together_and_spreads_rare_positives(seed):
    people, labels = np.arange(600) // 3, np.zeros((600, 3), np.int8)
    labels[:9, 0], labels[30:39, 1], labels[::2, 2] = 1, 1, 1
    split = draw_split(labels, people, [0.7, 0.2, 0.1], seed)
    assert (np.ptp(split.reshape(-1, 3), axis=1) == 0).all()
    assert np.bincount(split) == pytest.approx([420, 120, 60], abs=3)
    assert all(labels[split == part].any(axis=0).all() for part in range(3))


def test_limits(monkeypatch):
    with pytest.raises(AttrbankError, match="limit is 4,096"):
        table("image," + ",".join(f"a{index}" for index in range(5000)) + "\na.jpg")
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(AttrbankError, match="rows or more"):
        table(CLEAN)
    Image.new("L", (1, 1)).save("huge.png")
    png = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png[24:29]
    Path("huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(UnreadableImage, match="over the limit"):
        open_rgb("huge.png")


GREYS = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "BMP"), ("P", "GIF"), ("RGBA", "PNG"), ("LA", "PNG"), ("CMYK", "TIFF"), ("I;16", "PNG"), ("I;16", "TIFF")],
)
def test_image_modes_under_another_extension(mode, kind):
    image = Image.fromarray(GREYS.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREYS).convert(mode)
    image.save("picture.JPG", kind)
    assert np.array_equal(open_rgb("picture.JPG"), np.dstack([GREYS] * 3))


def test_exif_rotation_and_transparency():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREYS)).save("turned.png", exif=exif)
    assert np.array_equal(np.asarray(open_rgb("turned.png"))[..., 0], GREYS)
    assert open_rgb(Image.new("RGBA", (1, 1), (9, 9, 9, 0))).getpixel((0, 0)) == (255, 255, 255)


def test_data_check_reports_findings(tmp_path):
    draw_images(tmp_path, ["a.jpg", "b.jpg"])
    Path("copy.jpg").write_bytes(Path("a.jpg").read_bytes())
    Path("bad.jpg").write_text("?")
    table("image,split,id,hat\na.jpg,train,p,1\nb.jpg,train,q,0\nbad.jpg,val,r,\ncopy.jpg,test,p,1\ngone.jpg,test,q,1")
    found = cli_json("data", "check", "--dataset", "labels.csv", status=1)
    assert found["splits"] == {"train": 2, "val": 1, "test": 1, "excluded": 1}
    assert found["seen_identity"] == {"val": 0, "test": 1}
    assert (found["positives"], found["rates"], found["too_rare_to_learn"]) == ({"hat": 3}, {"hat": 0.75}, ["hat"])
    assert found["missing"]["examples"] == ["gone.jpg"] and found["unreadable"]["examples"][0].startswith("bad.jpg")
    assert found["duplicates_across_splits"] == {"count": 1, "examples": [["a.jpg", "copy.jpg"]]}
    assert "1 images are missing" in cli("data", "check", "--dataset", "labels.csv", status=1).stdout


@pytest.mark.slow
def test_unknown_labels_reach_no_bank_side(tiny):
    file = tiny.dataset.root / "labels.csv"
    frame = pd.read_csv(file)
    frame.loc[::3, "backpack"] = None
    frame.to_csv(file)
    bank = reader_of(cli_json("run", "--dataset", file, *sets(SMALL_NETWORK))["stage2"]["path"])
    images = np.concatenate(
        [bank.read(f"attributes/{bank.index('backpack')}/{side}_image") for side in ("positive", "negative")]
    )
    assert set(images.tolist()) == {index for index in range(360) if index % 3}
