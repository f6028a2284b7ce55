"""What each column is taken for, and the tags in one."""

import zipfile
from pathlib import Path

import openpyxl
import pytest

import attrbank
from attrbank import AttrbankError
from attrbank.api.data import KNOWN_WIDTHS
from attrbank.data.tables import reader as table
from attrbank.settings.schema import DataSettings, ModelSettings
from helpers import cli, cli_json, labelled_folder, refusal, sets, without_torch


def read(text, name="labels.csv", **settings):
    Path(name).write_text(text, encoding="utf-8")
    return table.read_file(Path(name), Path(), DataSettings(**settings), needs_images=False)


def column_of(name, cells, **settings):
    """A table with this one column beside its images and a plain attribute."""
    rows = "".join(f'{row}.jpg,{row % 2},"{cell.replace(chr(34), 2 * chr(34))}"\n' for row, cell in enumerate(cells))
    return read(f"image,plain,{name}\n{rows}", **settings)


def labels_of(dataset):
    return dict(zip(dataset.attributes[1:], dataset.labels[:, 1:].T.tolist(), strict=True))


def roles_of(dataset):
    return {column.name: column.role for column in dataset.columns}


HAS = [["hat"], ["hat", "bag"], ["bag", "coat"], [], ["coat"]]


@pytest.mark.parametrize(
    "written",
    [
        " ".join,
        "|".join,
        ", ".join,
        ";".join,
        str,
        lambda tags: str(tuple(tags)),
        lambda tags: str(tags).replace(",", ""),
        lambda tags: str(tags).replace("'", '"'),
        lambda tags: str(tags).replace("'", ""),
        lambda tags: str({"choices": tags}).replace("'", '"') if len(tags) > 1 else "".join(tags),
    ],
)
def test_tags_however_they_are_written(written):
    dataset = column_of("labels", [*map(written, HAS), "?"])
    assert labels_of(dataset) == {"bag": [0, 1, 1, 0, 0, -1], "coat": [0, 0, 1, 0, 1, -1], "hat": [1, 1, 0, 0, 0, -1]}
    assert dataset.exclusive == []


@pytest.mark.parametrize(
    ("name", "cells", "settings", "expected"),
    [
        ("wears", ["hat", "bag", "Hat bag", "hat"], {}, {"wears::bag": [0, 1, 1, 0], "wears::hat": [1, 0, 1, 1]}),
        ("Finding Labels", ["No Finding", "Mass|No Finding"], {}, {"Mass": [0, 1], "No Finding": [1, 1]}),
        ("Target", ["16 0", "7", "0"], {}, {"Target::0": [1, 0, 1], "Target::7": [0, 1, 0], "Target::16": [1, 0, 0]}),
        ("labels", ["[0, 1]", "[1, 1]"], {}, {"labels_0": [0, 1], "labels_1": [1, 1]}),
        ("tags", ["a+b", "b"], {"tag_separator": "+"}, {"a": [1, 0], "b": [1, 1]}),
        ("tags", ["a", ""], {"tags": ["tags"]}, {"a": [1, 0]}),
    ],
)
def test_tags_of_other_kinds(name, cells, settings, expected):
    assert labels_of(column_of(name, cells, **settings)) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["long sleeve", "short sleeve", "no sleeve"],
        ["blue", "red", "dark blue", "dark red", "light blue", "light red"],
        ["young adult", "adult", "child"],
        ["n/a", "t-shirt", "shirt/blouse"],
    ],
)
def test_categories_of_several_words_are_no_tags(cells):
    assert column_of("kind", cells * 2).exclusive == ["kind"]


def test_one_label_of_several_words_is_a_category():
    assert column_of("label", ["man", "woman", "young man"]).exclusive == ["label"]


@pytest.mark.parametrize(
    ("name", "cells", "words"),
    [
        ("colour", ["navy", "blue", "navy blue", "red"], "data.tags=colour.*data.categorical=colour"),
        ("wears", ["hat", "bag", "hat+bag"], "data.tag_separator"),
        ("labels", ["hat|bag", "hat,coat", "coat"], "Use one separator"),
        ("labels", ['[{"x": 1}]', "[]"], "no plain list"),
        ("labels", ["hat|bag", "hat."], "'hat.', which looks like a typo"),
        ("labels", ["['hat']", "['hat', 'ba"], "looks like a typo"),
        ("hat", ["Y", "N", "maybe"], "found 'maybe'"),
        ("hat", ["Y", "-", "Y"], "found '-', expected no or unknown"),
        ("person", ["yes", "no", "maybe"], "found 'maybe'"),
        ("person", ["1", "-1", "1"], "data.coding"),
        ("train", ["True", "True", "False"], "data.split_column, data.attribute_columns"),
        ("is_valid", ["1", "1", "0"], "data.split_column"),
        ("split", ["0", "1", "1"], "folds or flags"),
        ("split", ["0", "1", "2"] * 3, "folds or flags"),
    ],
)
def test_two_plausible_readings_are_refused(name, cells, words):
    with pytest.raises(AttrbankError, match=words):
        column_of(name, cells)


@pytest.mark.parametrize(
    ("name", "cells", "settings"),
    [
        ("person", ["yes", "no", "-"], {}),
        ("person", ["2", "1", ""], {"coding": "1/2", "ignore_columns": ["plain"]}),
        ("subject", ["Y", "N", "\u2013"], {}),
        ("camera", ["true", "false", "__undefined__"], {}),
        ("annotator", ["1", "0", ""], {"attribute_columns": ["annotator"]}),
    ],
)
def test_yes_and_no_is_an_attribute_under_any_name(name, cells, settings):
    dataset = column_of(name, cells, **settings)
    assert (dataset.attributes[-1], dataset.labels[:, -1].tolist(), dataset.identities) == (name, [1, 0, -1], None)


@pytest.mark.parametrize(
    ("name", "cells", "settings", "expected"),
    [
        ("partition", "0 0 1 2", {}, [0, 0, 1, 2]),
        ("is_valid", "False False True", {}, [0, 0, 1]),
        ("is_training_img", "1 1 0", {}, [0, 0, 2]),
        ("train", "True True False", {"split_column": "train"}, [0, 0, 2]),
    ],
)
def test_splits_as_numbers_and_flags(name, cells, settings, expected):
    dataset = column_of(name, cells.split(), **settings)
    assert (dataset.split.tolist(), dataset.attributes) == (expected, ["plain"])


def test_a_train_in_the_picture_is_an_attribute():
    assert column_of("train", ["0", "0", "1"]).attributes == ["plain", "train"]


def test_numbered_categories_with_an_unknown():
    with pytest.raises(AttrbankError, match="0/1/-1"):
        column_of("colour", ["1", "2", "-1"], categorical=["colour"])
    dataset = column_of("colour", ["1", "2", "-1"], categorical=["colour"], coding="0/1/-1")
    assert labels_of(dataset) == {"colour::1": [1, 0, -1], "colour::2": [0, 1, -1]}


def test_bookkeeping_is_not_learnt_and_metadata_travels():
    text = (
        "id,annotation_id,annotator,lead_time,image,camera,seen,height,site,hat\n"
        "7,1,1,2.5,a.jpg,front,2026-03-01 09:30,tall,north,1\n8,2,0,3.1,b.jpg,back,2026-03-02 10:00,short,south,0"
    )
    dataset = read(text, metadata=["site"])
    assert dataset.attributes == ["height::short", "height::tall", "hat"] and dataset.identities is None
    assert list(dataset.metadata) == ["annotator", "camera", "seen", "site"]
    assert dataset.metadata["site"].tolist() == ["north", "south"]
    assert [name for name, role in roles_of(dataset).items() if role == "ignored"] == [
        "id",
        "annotation_id",
        "lead_time",
    ]
    assert read(text, attributes=["hat"]).metadata == {}


def test_an_identity_that_is_metadata_too_keeps_its_role():
    dataset = column_of("track_id", ["5", "5", "-1", "-1"], metadata=["track_id"])
    assert dataset.identities.tolist() == [0, 0, -1, -1] and list(dataset.metadata) == ["track_id"]


def test_a_table_for_relabelling_needs_no_image_or_full_column():
    dataset = read("identity,x1,y1,x2,y2,hat,bag\n7,0,0,9,9,1,\n8,1,1,9,9,,")
    assert dataset.labels.tolist() == [[1, -1], [-1, -1]] and dataset.boxes.shape == (2, 4)


@pytest.mark.parametrize(
    "rows",
    [
        'a.jpg,1,"tall\nb.jpg,0,\nc.jpg,1,',
        'a.jpg,1,"tall\nb.jpg,0,6"\nc.jpg,1,',
        '"a.jpg,1,\nb.jpg,0,\nc.jpg,1,',
        'a,1,"tall\nb,0,\nc,1,',
    ],
)
def test_a_stray_quote_swallows_no_rows(rows):
    with pytest.raises(AttrbankError, match="row 3: a quote"):
        read(f"image,hat,notes\nz.jpg,0,\n{rows}")


def test_a_remark_of_several_lines_is_no_stray_quote():
    assert read('image,hat,notes\na.jpg,1,"blurred\nsee a, b, and c"\nb.jpg,0,').images == ["a.jpg", "b.jpg"]


LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10 if n else "ha"}">' for n in range(10))
CELL = '<c r="{}" t="inlineStr"><is><t>{}</t></is></c>'
HEADER = f'<row r="1">{CELL.format("A1", "image")}{CELL.format("B1", "hat")}</row>'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("doctype", "rows", "words"),
    [
        ("", " " * 11_000_000, "100 times its size"),
        ("", f'<row r="9000000000">{CELL.format("A9000000000", "a.jpg")}</row>', "more cells than the limit"),
        ("", "".join(f'<row r="{n}"><c r="XFD{n}"/></row>' for n in range(2, 9000)), "more cells than the limit"),
        (f"<!DOCTYPE worksheet [{LAUGHS}]>", f'<row r="2">{CELL.format("A2", "&e9;")}</row>', "cannot be read"),
    ],
    ids=["packed", "far row", "far columns", "entities"],
)
def test_a_workbook_that_expands_is_refused(doctype, rows, words):
    openpyxl.Workbook().save("empty.xlsx")
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    sheet = f'{doctype}<worksheet xmlns="{space}"><sheetData>{HEADER}{rows}</sheetData></worksheet>'
    with zipfile.ZipFile("empty.xlsx") as empty, zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        for name in empty.namelist():
            book.writestr(name, sheet if name.endswith("sheet1.xml") else empty.read(name))
    assert words in refusal("data", "check", "--dataset", "a.xlsx")


def test_xml_that_expands_is_refused():
    with pytest.raises(AttrbankError, match="entities"):
        read(f"<!DOCTYPE annotations [{LAUGHS}]><annotations>&e9;</annotations>", "a.xml")


def test_data_check_prints_roles_and_fails_where_training_would(tmp_path):
    labelled_folder(tmp_path, 10)
    check = ["data", "check", "--dataset", "labels.csv"]
    assert "hat     attribute  yes and no" in cli(*check).stdout
    assert "no such file" in refusal(*check, "--set", "model.weights=gone.pt")
    Path("images").rename(".hidden")
    assert f"10 images are missing from {tmp_path}" in refusal(*check)
    assert attrbank.check_data(dataset="labels.csv")["missing"]["count"] == 10


def test_data_check_has_its_widths_from_timm(tmp_path):
    from attrbank.network.factory import describe_network

    for backbone, width in KNOWN_WIDTHS.items():
        assert describe_network(ModelSettings(backbone=backbone, height=224, width=224), []).pooled_dim == width
    labelled_folder(tmp_path, 10)
    check = ["data", "check", "--dataset", "labels.csv", *sets({"model.backbone": "efficientnet_b0"})]
    assert cli_json(*check)["disk"]["feature_dim"] == 1280
    done = without_torch(*check)
    assert done.returncode == 0 and "is assumed to have 1,024" in done.stderr
