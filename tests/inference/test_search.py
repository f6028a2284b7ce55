import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import attrbank
from helpers import cli, cli_json, read_csv, refusal, without_torch, write_rows

ROWS = [
    ["image", "hat", "carryingBackpack", "p(hat)", "p(carryingBackpack)", "track", "score"],
    ["a.png", "1", "1", "0.9", "0.8", "007", "x"],
    ["b.png", "1", "0", "0.6", "0.1", "-1", "=1+1"],
    ["c.png", "0", "0", "0.0", "0.2", "3", "<b>"],
    ["d.png", "0", "0", "0.0", "0.1", "4", ""],
]
QUERY = "hat, not carryingBackpack"


def written(rows=ROWS, separator=",", above="", encoding="utf-8"):
    Path("p.csv").write_text(above + "".join(separator.join(row) + "\r\n" for row in rows), encoding, newline="")
    return "p.csv"


def ranked(file, where=QUERY, **options):
    return [
        (match["image"], match["score"]) for match in attrbank.search_predictions(file, where, **options)["matches"]
    ]


def test_matches_are_counted_beyond_the_top_and_none_is_said_so():
    assert cli_json("search", written(), "--where", "hat", "--top", 1)["matched"] == 2
    assert "over 0.5: 2." in cli("search", "p.csv", "--where", "hat", "--top", 1).stdout
    absent = ["search", "p.csv", "--where", "not hat, carryingBackpack"]  # at best 1 × 0.2
    assert cli_json(*absent)["matched"] == 0 and "Nothing matches" in cli(*absent).stdout
    assert "Nothing matches" in cli(*absent, "--out", "found.html").stdout
    assert "Nothing matches among 4 rows" in Path("found.html").read_text("utf-8")


def test_rows_are_ranked_by_the_likelihood_of_the_query():
    found = cli_json("search", written(), "--where", "HAT,NOT carrying backpack", "--top", 3, "--out", "found.csv")
    assert found["query"] == {"hat": True, "carryingBackpack": False} and found["searched"] == 4
    assert [(match["image"], match["score"]) for match in found["matches"]] == [
        ("b.png", 0.54),
        ("a.png", 0.18),
        ("d.png", 4.5e-7),  # a probability of 0 still lets the other terms count
    ]
    assert (found["matches"][1]["track"], found["matches"][1]["p(hat)"]) == ("007", 0.9)
    first = read_csv("found.csv")[0]
    assert (first["score"], first["track"], first["input(score)"]) == ("0.54", "-1", "'=1+1")
    assert without_torch("search", "p.csv", "--where", QUERY).stdout.splitlines()[1].split()[:2] == ["0.54", "b.png"]


def test_the_best_of_many_rows_are_those_of_a_full_sort():
    values = np.random.default_rng(0).integers(1, 20, size=2000) / 20
    file = written([["image", "p(hat)"], *([str(row), str(value)] for row, value in enumerate(values))])
    assert [int(name) for name, _ in ranked(file, "hat", top=300)] == np.argsort(-values, kind="stable")[:300].tolist()


@pytest.mark.parametrize(("separator", "point"), [(",", "0."), (";", "0,"), ("\t", ".")])
def test_a_query_of_many_attributes_takes_its_own_columns(separator, point):
    values = np.random.default_rng(0).integers(1, 100, size=(50, 20))
    names, asked = [f"a{number}" for number in range(20)], [17, *range(2, 15)]
    rows = ([str(number), *(f"{point}{value:02}" for value in row), "note"] for number, row in enumerate(values))
    file = written([["image", *(f"p({name})" for name in names), "notes"], *rows], separator)
    found = ranked(file, ", ".join(names[column] for column in asked), top=50)
    assert [int(name) for name, _ in found] == np.argsort(-np.log(values[:, asked]).sum(axis=1)).tolist()


def test_a_file_that_a_spreadsheet_saved_ranks_alike():
    expected = ranked(written())
    commas = [[re.sub(r"^0\.", "0,", cell) for cell in row] for row in ROWS]
    assert (
        ranked(written([*commas[:3], [""] * 7, commas[0], *commas[3:]], ";", "My export\n\n", "utf-8-sig")) == expected
    )
    assert ranked(written(separator="\t", encoding="utf-16")) == expected
    names = ROWS[0][1:3]
    records = [
        {
            "image": row[0],
            "labels": dict(zip(names, map(int, row[1:3]), strict=True)),
            "probabilities": dict(zip(names, map(float, row[3:5]), strict=True)),
        }
        for row in ROWS[1:]
    ]
    Path("p.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert ranked("p.jsonl") == expected


def test_a_file_of_many_pieces_keeps_its_rows_whole():
    rows = [[f"{row:0200}", "0.1", ""] for row in range(12000)]
    for row in range(5000, 5400):  # around the end of the first piece
        rows[row][2] = '"' + "a,\n" * 100 + '"'
    rows[5020][1], rows[-1][1] = "0.9", "0.8"
    found = attrbank.search_predictions(written([["image", "p(hat)", "note"], *rows]), "hat", top=2)
    assert found["searched"] == 12000 and [int(match["image"]) for match in found["matches"]] == [5020, 11999]
    assert [match["note"].count("a") for match in found["matches"]] == [100, 0]


def test_the_header_is_found_below_a_title_without_an_image_column():
    file = written([["who", "p(hat)"], ["ann", "0,25"], ["bob", "0,5"]], ";", "Gate 2, Monday\n")
    assert [match["who"] for match in attrbank.search_predictions(file, "hat")["matches"]] == ["bob", "ann"]


def test_names_may_hold_commas_and_start_with_not():
    file = written([["image", '"p(red, long)"', "p(not sure)", "p(no_hat)", "p(hat)"], ["a", ".5", ".25", ".1", ".2"]])
    assert ranked(file, "not red, long, not sure") == [("a", 0.125)]
    assert "could mean 'no_hat' or 'not hat'" in refusal("search", file, "--where", "no hat")


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("htt", "Did you mean hat?"),
        ("not backpack", "Did you mean carryingBackpack?"),
        ("hat, not hat", "both hat and not hat"),
        ("hat and carryingBackpack", "commas between"),
        ("not hat or carryingBackpack", "could mean neither"),
        ("-hat", "commas between"),
        (" , ", "empty"),
    ],
)
def test_a_query_that_is_not_understood_is_refused(where, words):
    assert words in refusal("search", written(), f"--where={where}")


def test_bad_files_are_refused_and_kept():
    assert "one of the inputs" in refusal("search", written(), "--where", "hat", "--out", "p.csv")
    assert "cut off" in refusal("search", written([*ROWS, ["e.png", "1", "0", "0.9"]]), "--where", "hat")
    assert "row 5 below" in refusal("search", written([*ROWS, ["e", "1", "0", "90", "1", "", ""]]), "--where", "hat")
    assert "no column such as p(hat)" in refusal("search", written([row[:3] for row in ROWS]), "--where", "hat")
    assert "no rows" in refusal("search", written(ROWS[:1]), "--where", "hat")


def gallery_pictures(page):
    found = re.findall(r'base64,([^"]+)"', Path(page).read_text("utf-8"))
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in found]


def test_the_gallery_shows_each_crop_and_keeps_text_as_text():
    Path("frames").mkdir()
    frame = Image.new("RGB", (100, 100), "red")
    frame.paste("blue", (50, 0, 100, 100))
    frame.save("frames/f.png")
    file = written(
        [
            ["image", "p(hat)", "left", "top", "right", "bottom", "<i>note"],
            ["f.png", "0.2", "0", "0", "40", "80", "<script>"],
            ["f.png", "0.9", "60", "0", "100", "80", ""],
            ["gone.png", "0.1", "0", "0", "9", "9", ""],
        ]
    )
    done = cli("search", file, "--where", "hat", "--out", "found.html", "--images", "frames")
    assert "1 matches have no picture" in done.stderr
    assert [picture.mean(axis=(0, 1)).argmax() for picture in gallery_pictures("found.html")] == [2, 0]
    page = Path("found.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script>" not in page and "<i>" not in page


def test_or_is_the_chance_of_either():
    rows = [["a", 0.9, 0.1, 0.5], ["b", 0.6, 0.8, 0.2], ["c", 0.1, 0.1, 0.0]]
    file = write_rows("p.csv", ["image", "p(hat)", "p(cap)", "p(skirt or dress)"], rows)
    found = attrbank.search_predictions(file, "Hat OR cap, not skirt or dress")["matches"]
    expected = {name: (1 - (1 - hat) * (1 - cap)) * (1 - skirt) for name, hat, cap, skirt in rows}
    assert {match["image"]: match["score"] for match in found} == pytest.approx(expected)


def test_an_unchanged_file_ranks_as_it_does_under_a_title():
    rows = [["image", "p(hat)", "note"], ["人.png", "0.5", '"a, ""b"""'], ["b.png", "0.75", "é"], ["c.png", "0.5", ""]]
    found = [attrbank.search_predictions(written(rows, above=above), "hat")["matches"] for above in ("", "Gate 2\n")]
    assert found[0] == found[1]
    assert [(match["image"], match["note"]) for match in found[0]] == [
        ("b.png", "é"),
        ("人.png", 'a, "b"'),
        ("c.png", ""),
    ]
    assert "cells have slipped" in refusal("search", written([*rows, ["d", "0.1", "0.2", "x"]]), "--where", "hat")
