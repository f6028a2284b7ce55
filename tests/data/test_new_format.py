import runpy
import sys
from pathlib import Path

import pytest

import attrbank
from attrbank.data.tables import formats
from attrbank.data.tables.box_rows import read_box_rows
from attrbank.data.tables.formats import registry
from helpers import SMALL_NETWORK, dataset_of, draw_images, reader_of, refusal

INI_FORMAT = '''
import configparser

from attrbank.data.tables.formats.registry import LabelFile, register, sheet_of_records
from attrbank.data.tables.sheets import Sheet


@register("INI", ".ini")
def read(file: LabelFile) -> Sheet:
    """Read a section for each image, such as [images/1.png], with lines such as hat = yes."""
    parser = configparser.ConfigParser()
    parser.read(file.path, file.encoding)
    records = ({"image": name, **parser[name]} for name in parser.sections())
    return sheet_of_records(file.path, records, "section", roles={"image": "image"})
'''


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_FORMATS", list(registry._FORMATS))


@pytest.fixture
def ini_format(monkeypatch):
    """The one new file, in a folder that counts as part of the package of formats."""
    Path("added").mkdir()
    Path("added/ini.py").write_text(INI_FORMAT)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(Path("added").absolute())])
    runpy.run_path(formats.__file__, {"__path__": formats.__path__}, formats.__name__)
    yield
    del sys.modules[f"{formats.__name__}.ini"]


def test_a_format_in_one_file_is_checked_and_trained_on(ini_format):
    draw_images(Path("set"), [f"images/{number}.png" for number in range(60)])
    sections = (f"[images/{n}.png]\nhat = {'yes' if n % 2 else 'no'}\nbag = {int(n % 3 == 0)}\n" for n in range(60))
    Path("set/people.ini").write_text("".join(sections))
    for dataset in ("set/people.ini", "set"):
        found = attrbank.check_data(dataset=dataset, settings=SMALL_NETWORK)
        assert (found["positives"], found["blockers"]) == ({"hat": 30, "bag": 20}, [])
    result = attrbank.run_all(dataset="set/people.ini", settings=SMALL_NETWORK, cache="cache")
    bank = reader_of(Path("cache/stage2") / result["stage2"]["key"])
    assert (bank.meta.attributes, bank.labels.sum(axis=0).tolist()) == (["hat", "bag"], [30, 20])


def test_a_new_format_serves_boxes_too(ini_format):
    Path("boxes.ini").write_text("[a.png]\nx = 2\ny = 4\nwidth = 10\nheight = 20\n")
    rows = read_box_rows(Path("boxes.ini"))
    assert (rows.images, rows.boxes.edges.tolist()) == (["a.png"], [[2, 4, 12, 24]])


@pytest.mark.parametrize("suffix", [".txt", ".xml", ".csv"])
def test_a_new_format_shares_a_suffix_with_built_in_ones(suffix):
    @registry.register("hats", suffix, fits=lambda file: file.path.read_text().startswith("#hats"), marker="#hats")
    def read(file):
        rows = map(str.split, file.path.read_text().splitlines()[1:])
        return registry.sheet_of_records(file.path, ({"image": row[0], "hat": int(row[1])} for row in rows), "line")

    names = [f"{number}.png" for number in range(20)]
    draw_images(Path("set"), names)
    file = Path(f"set/labels{suffix}")
    file.write_text("#hats\n" + "".join(f"{name} {index % 2}\n" for index, name in enumerate(names)))
    dataset = dataset_of("set")
    assert (dataset.attributes, dataset.labels.sum()) == (["hat"], 10)
    file.write_text("#hats\n0.png maybe\n")
    assert "cannot be read as hats: invalid literal" in refusal("data", "check", "--dataset", file)
