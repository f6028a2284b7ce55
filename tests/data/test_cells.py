"""Cells as people leave them: empty for no, in Excel's code page, or with a stray full stop."""

import csv
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import attrbank
from attrbank.store.files import from_text, write_csv
from helpers import cli, dataset_of, draw_images, people_table, read_csv, refusal, run_quick, write_rows


def table_of(header, *cells):
    draw_images(Path(), [f"{number}.png" for number in range(len(cells))])
    return write_rows("labels.csv", ["image", *header], [[f"{n}.png", *row] for n, row in enumerate(cells)])


def labels_of(table, **settings):
    dataset = dataset_of(table, settings=settings)
    return [dataset.labels[dataset.images.index(f"{number}.png")].tolist() for number in range(len(dataset))]


@pytest.mark.parametrize("command", [["data", "check"], ["run"]])
def test_ones_and_empty_cells_are_refused(command):
    table = table_of(["hat", "bag"], [1, 0], ["", 1], [1, "?"], ["", 0])
    message = refusal(*command, "--dataset", table)
    assert "say yes to every image: hat." in message and "--set data.empty=no" in message
    assert labels_of(table, **{"data.empty": "no"}) == [[1, 0], [0, 1], [1, -1], [0, 0]]


def test_a_lone_choice_is_a_tick():
    draw_images(Path(), ["0.png", "1.png", "2.png"])
    Path("labels.json").write_text('[{"image": "0.png", "head": "hat"}, {"image": "1.png"}, {"image": "2.png"}]')
    assert "data.empty=no" in refusal("data", "check", "--dataset", "labels.json")
    assert labels_of("labels.json", **{"data.empty": "no"}) == [[1], [0], [0]]


@pytest.mark.parametrize("command", [["data", "check"], ["run", "--config", "quick"]])
def test_a_table_with_no_label_is_refused(command):
    assert "has no label" in refusal(*command, "--dataset", table_of(["hat"], *[[""]] * 12))


def test_stray_punctuation_makes_no_category():
    table = table_of(["top"], ["red"], ["red."], ["dark blue"], ["Dark-blue"], ["b+"], ["b"])
    assert dataset_of(table).attributes == ["top::b", "top::b+", "top::dark blue", "top::red"]
    assert [row.index(1) for row in labels_of(table)] == [3, 3, 2, 2, 1, 0]


def test_every_command_reads_excels_windows_csv():
    def as_excel_saves(name, header, rows):
        lines = [";".join(map(str, row)) for row in [header, *rows]]
        Path(name).write_bytes("\r\n".join(lines).encode("windows-1252"))
        return name

    rows = [[*row.values(), "vérifié – 5 €"] for row in read_csv(people_table(".", 40))]
    table = as_excel_saves("labels.csv", ["image", "écharpe", "bag", "notes"], rows)
    assert list(attrbank.check_data(dataset=table)["positives"]) == ["écharpe", "bag"]
    run_quick(table)
    attrbank.export_model("model", dataset=table, with_memory=True)
    attrbank.predict_files("model", table, out="found.csv")
    found = read_csv("found.csv")
    assert found[0]["notes"] == "vérifié – 5 €"
    saved = as_excel_saves("saved.csv", found[0], [row.values() for row in found])
    assert attrbank.search_predictions(saved, "écharpe")["searched"] == 40
    fix = as_excel_saves("fix.csv", ["image", "écharpe"], [["images/000.png", 1]])
    assert sum(attrbank.relabel_bank(fix, dataset=table)["changed"].values()) == 1


@pytest.mark.parametrize("name", ["person's $(echo RAN) kit's", "hats, caps", "2024"])
def test_printed_options_stay_text_in_a_shell(name):
    table = table_of([name], ["hat+bag"], ["hat"], ["bag"], ["bag+hat"], ["hat"], ["bag"])
    options = re.search(r"Say which: (.*), or --set", refusal("data", "check", "--dataset", table))[1]
    echoed = subprocess.run(["sh", "-c", f"printf '%s\\n' {options}"], capture_output=True, text=True, check=True)
    assert echoed.stdout.splitlines() == shlex.split(options)
    assert f"{name}::hat" in cli("data", "check", "--dataset", table, *shlex.split(options)).stdout


@pytest.mark.parametrize("separator", ",;\t")
def test_no_separator_gives_a_spreadsheet_a_formula(separator):
    cells = ["a;=2+2", "x; @SUM(1);y", "b\t-1+2", 'c;"=3', "=4", "it's;'fine"]
    write_csv(Path("out.csv"), cells, [cells[::-1]])
    with Path("out.csv").open(newline="") as file:
        seen = [cell.strip() for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not [cell for cell in seen if cell.startswith(("=", "+", "-", "@"))]
    assert list(map(from_text, read_csv("out.csv")[0])) == cells
