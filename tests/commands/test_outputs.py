"""What commands write replaces nobody's work, gives nothing away, and means what it says."""

import base64
import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import attrbank
from helpers import TINY, cli, head_of, people_table, read_csv, reader_of, refusal, run_quick, sets, write_rows


@pytest.mark.slow
@pytest.mark.parametrize("command", ["predict", "search", "audit", "suggest", "sweep", "report", "bank labels"])
def test_only_a_commands_own_unedited_output_is_replaced(tiny, exported, command):
    demo = ["--from", tiny.bank.name, "--cache", tiny.cache]
    Path("few.csv").write_text("image,odd\n00000.jpg,0\n00001.jpg,1\n")
    Path("found.csv").write_text("image,hat,p(hat)\na.jpg,1,0.7\n")
    out = Path("mine.html" if command == "report" else "mine.csv")
    arguments = {
        "predict": [exported, tiny.dataset.path(0)],
        "search": ["found.csv", "--where", "hat"],
        "suggest": ["few.csv", *demo],
        "sweep": ["--grid", "refit.steps=5", *demo],
    }.get(command, demo)
    words = [*command.split(), *arguments, "--out", out]
    out.write_text("image,hat\na.jpg,1\n")
    assert "--overwrite" in refusal(*words) and out.read_text() == "image,hat\na.jpg,1\n"
    cli(*words, "--overwrite")
    if command != "report":
        cli(*words)
        out.write_bytes(out.read_bytes() + b"an edit")
        assert "--overwrite" in refusal(*words) and out.read_bytes().endswith(b"an edit")


def test_another_commands_output_and_a_studys_edited_table_stay(tiny, exported):
    cli("audit", "--from", tiny.bank.name, "--cache", tiny.cache, "--out", "list.csv")
    assert "--overwrite" in refusal("predict", exported, tiny.dataset.path(0), "--out", "list.csv")
    Path("one.toml").write_text('title = "One"\nseeds = 1\n[[rows]]\nname = "refit"\n')
    study = ["study", "one.toml", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY)]
    cli(*study)
    cli(*study)
    Path("studies/one-demo.tex").write_text("my caption")
    assert "--overwrite" in refusal(*study) and Path("studies/one-demo.tex").read_text() == "my caption"


def test_an_export_replaces_no_other_model(tiny):
    other = attrbank.run_refit(**tiny.with_settings({"refit.steps": 5}))["key"]
    export = ["export", "--cache", tiny.cache, "--out", "model", "--from"]
    cli(*export, tiny.result["key"])
    cli(*export, tiny.result["key"], "--operating-point", "best-F1")
    before = Path("model/heads.safetensors").read_bytes()
    assert "holds another model" in refusal(*export, other)
    assert Path("model/heads.safetensors").read_bytes() == before
    cli(*export, other, "--overwrite")
    Path("model/README.md").write_text("my own card")
    assert "has been edited" in refusal(*export, other)


@pytest.mark.slow
def test_the_same_export_command_follows_corrections(tiny):
    first = attrbank.export_model("model", **tiny.options)
    attrbank.relabel_bank(write_rows("fix.csv", ["image", "hat"], [["00000.jpg", "unknown"]]), **tiny.options)
    corrected = attrbank.run_refit(**tiny.options)
    assert first["heads"] != attrbank.export_model("model", **tiny.options)["heads"] == [corrected["key"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("sweep --from {bank} --grid refit.seed=0 --out x.tex", 1, "must end in .csv"),
        ("report --from {head} --out x.pdf", 1, "must end in .html"),
        ("evaluate {head} --from nonsense", 1, "--from nonsense"),
        ("evaluate {head} --bank nonsense", 1, "nonsense is no bank"),
        ("evaluate {head} --set refit.loss=bce", 1, "refit.loss=eq4"),
        ("refit --bank {path} --from nonsense", 1, "nonsense is no key"),
        ("refit --dataset other.csv --dataset demo", 2, "--dataset is given more than once"),
        ("bank info --from nonsense --from {bank}", 2, "--from is given more than once"),
    ],
)
def test_no_option_is_passed_over(tiny, words, status, message):
    words = words.format(bank=tiny.bank.name, head=tiny.result["key"], path=tiny.bank)
    assert message in cli(*words.split(), "--cache", tiny.cache, status=status).stderr


def test_probabilities_match_real_rates_by_default(tiny, exported):
    dataset = tiny.dataset
    test = dataset.indices("test")
    paths, rates = list(map(dataset.path, test)), dataset.labels[test].mean(axis=0)
    assert np.abs(attrbank.load_model(exported).predict(paths).probabilities.mean(axis=0) - rates).max() < 0.12
    cli("export", "--from", tiny.result["key"], "--cache", tiny.cache, "--out", "raw", "--no-calibrate")
    assert (attrbank.load_model("raw").predict(paths).probabilities.mean(axis=0) - rates).max() > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"data.train_on": "train+val"}, {"data.val_share": 0.01}])
def test_a_head_without_validation_images_is_calibrated_too(settings):
    rows = [[row["image"], int(n % 10 == 0)] for n, row in enumerate(read_csv(people_table(".", 300)))]
    result = run_quick(write_rows("labels.csv", ["image", "hat"], rows), settings=settings | {"refit.head": "linear"})
    attrbank.export_model("model", from_key=result["key"])
    assert attrbank.load_model("model").predict([row[0] for row in rows]).probabilities.mean() < 0.2


def test_an_export_holds_no_metadata_and_ties_no_digest_to_a_row():
    rows = [[*row.values(), f"ann{n % 2}@example.org"] for n, row in enumerate(read_csv(people_table(".")))]
    result = run_quick(write_rows("labels.csv", ["image", "hat", "bag", "annotator"], rows))
    assert "--with-memory" in refusal("export", "--dataset", "labels.csv", "--out", "model")
    assert not Path("model").exists()
    cli("export", "--dataset", "labels.csv", "--out", "model", "--with-memory")
    assert not [file for file in Path("model").iterdir() if b"example.org" in file.read_bytes()]
    known, heads = load_file("model/images.safetensors"), load_file("model/heads.safetensors")
    assert known.keys() == {"digests", "split"}
    digests = known["digests"][known["split"] == 0]
    assert len(digests) == len(heads["0/sides"]) and digests.tolist() == sorted(digests.tolist())
    assert not np.array_equal(heads["0/sides"], head_of(result).classifier.tensors["sides"])
    scored = attrbank.evaluate("model", dataset="labels.csv", resamples=0)["metrics"]["refit"]["test"]
    assert scored["mAP"] == pytest.approx(result["metrics"]["refit"]["test"]["mAP"], abs=1)


def test_the_card_of_a_linear_head_holds_no_metadata():
    rows = [[*row.values(), f"ann{n % 2}@example.org"] for n, row in enumerate(read_csv(people_table(".")))]
    run_quick(write_rows("labels.csv", ["image", "hat", "bag", "annotator"], rows), settings={"refit.head": "linear"})
    attrbank.export_model("model", dataset="labels.csv")
    assert "example.org" not in Path("model/README.md").read_text("utf-8")


@pytest.mark.parametrize("cache", ["cache", "."])
def test_git_ignores_the_cache_and_nothing_else(cache):
    subprocess.run(["git", "init", "-q"], check=True)
    run_quick(people_table("shop", 12), cache=cache)
    listed = subprocess.run(["git", "status", "--porcelain"], capture_output=True, text=True, check=True).stdout
    answers = ["?? cache.answers.sqlite"] * (cache == "cache")  # which holds no picture, and is worth keeping
    assert [line for line in listed.splitlines() if not line.startswith("?? .heads-of")] == [*answers, "?? shop/"]


def test_no_page_shows_another_picture_under_an_images_name():
    result = run_quick(people_table(".", 20))
    attrbank.export_model("model", dataset="labels.csv", with_memory=True)
    attrbank.predict_files("model", "images", out="found.csv")
    Image.new("RGB", (32, 64), "red").save("images/007.png")
    attrbank.audit_labels(from_key=result["bank"], out="review.html")
    attrbank.search_predictions("found.csv", "hat", out="gallery.html")
    for page in ("review.html", "gallery.html"):
        sources = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", Path(page).read_text("utf-8"))
        pictures = [np.asarray(Image.open(io.BytesIO(base64.b64decode(source)))) for source in sources]
        assert len(pictures) == 19 and min(picture.std(axis=(0, 1)).max() for picture in pictures) > 10
    questions = json.loads(re.search(r'id="data">(.*?)</script>', Path("review.html").read_text("utf-8"))[1])
    assert len(questions["names"]) == len(reader_of(result["stage2"]["path"]).names)
