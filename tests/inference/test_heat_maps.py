import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import attrbank
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.queries import heat_codes
from attrbank.report.pictures import heated
from helpers import cli, dataset_of, head_of, reader_of, refusal, siglip_options, write_rows


@pytest.fixture(scope="module")
def moved(queried, tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    attrbank.export_model(folder / "first", onnx=True, calibrate=False, **siglip_options(queried.cache))
    return shutil.move(folder / "first", folder / "model")


def held_out_paths(queried):
    dataset = dataset_of(**siglip_options(queried.cache))
    return [dataset.path(row) for row in queried.reader.held_out]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_a_moved_export_predicts_and_looks_as_its_bank_did(queried, moved, engine):
    found = attrbank.load_model(moved, engine=engine).predict(held_out_paths(queried), heat_maps=True)
    logits, bank = head_of(queried.result).scores.logits, queried.reader
    assert np.abs(found.probabilities - sigmoid(logits)).max() < 0.03
    assert (found.decisions == (logits > 0)).mean() > 0.995
    assert np.allclose(found.heat_maps.sum(axis=(2, 3)), 1, atol=1e-5)
    stored = bank.array("images/heat_maps").take(bank.held_out)
    assert np.abs(heat_codes(found.heat_maps).astype(int) - stored).mean() < 1


def test_predict_writes_a_heat_map_for_each_yes(queried, moved):
    paths = held_out_paths(queried)[:7]
    cli("predict", moved, *paths, "--heat-maps", "looked.html", "--batch-size", 3, "--out", "answers.csv")
    page, answers = Path("looked.html").read_text(), attrbank.load_model(moved).predict(paths)
    expected = [answers.attributes[column] for column in np.nonzero(answers.decisions)[1]]
    assert re.findall(r'alt="Where (\w+) looked"', page) == expected != []
    assert Image.open(io.BytesIO(base64.b64decode(re.findall(r'base64,([^"]+)', page)[1]))).size == (48, 96)


def test_a_picture_is_brightest_where_the_map_peaks():
    picture = np.asarray(heated(Image.new("RGB", (20, 40), "grey"), np.array([[0, 0], [0, 0], [0, 9], [0, 1]])))
    row, column = np.unravel_index(picture.sum(axis=2).argmax(), picture.shape[:2])
    assert 20 <= row < 30 and column >= 10


def test_a_model_without_queries_says_so(exported):
    assert "no queries" in refusal("predict", exported, "any.png", "--heat-maps", "looked.html")
    with pytest.raises(AttrbankError, match="no queries"):
        attrbank.load_model(exported).predict([], heat_maps=True)


def test_the_report_and_the_review_page_show_them(siglip):
    attrbank.write_report("report.html", **siglip_options(siglip.cache))
    assert Path("report.html").read_text().count('alt="Where hat looked"') == 3
    attrbank.audit_labels(top=5, out="review.html", **siglip_options(siglip.cache))
    assert re.search(r'"heated": \["data:image/jpeg', Path("review.html").read_text())


def test_added_images_get_the_rows_and_maps_that_stage_2_gives(siglip):
    Path("more").mkdir()
    Image.open(held_out_paths(siglip)[0]).save("more/again.png")
    bank = reader_of(attrbank.add_to_bank("more", **siglip_options(siglip.cache))["path"])
    first = bank.held_out[0]
    assert np.abs(bank.stage1_logits[-1] - bank.stage1_logits[first]).max() < 0.05
    assert np.abs(bank.heat_map(600, "hat").astype(int) - bank.heat_map(first, "hat")).max() <= 5
    assert attrbank.verify_bank(bank=bank.result.location)["ok"]


def test_an_extended_attribute_exports_beside_the_rest_with_no_map(siglip):
    bank, options = siglip.reader, siglip_options(siglip.cache)
    table = write_rows("new.csv", ["image", "red"], zip(bank.names, bank.labels[:, bank.index("red_top")], strict=True))
    head = attrbank.run_extend(table, bank=bank.result.location, cache=siglip.cache)
    attrbank.export_model("model", add=[head["key"]], calibrate=False, **options)
    found = attrbank.load_model("model").predict(held_out_paths(siglip), heat_maps=True)
    assert np.abs(found.probabilities[:, -1] - sigmoid(head_of(head).scores.logits[:, 0])).max() < 0.02
    assert found.heat_maps[:, :-1].any() and not found.heat_maps[:, -1].any()
