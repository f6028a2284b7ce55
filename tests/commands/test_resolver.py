"""What else is in the cache never changes an answer in silence."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace as with_fields

import layouts
from attrbank.store.kinds import STAGES
from attrbank.store.result import IMAGE_DIGESTS, Result, write_manifest
from helpers import (
    SMALL_NETWORK,
    SPECIMENS,
    cli,
    cli_json,
    dataset_of,
    labelled_folder,
    refusal,
    separable,
    write_recipe,
)

RECIPE = ["--config", "small.toml"]
TABLE = ["--dataset", "a/labels.csv", *RECIPE]


@pytest.fixture(autouse=True)
def _table(_own_directory):
    write_recipe("small.toml", SMALL_NETWORK)
    labelled_folder(Path("a"))


def flip_a_label(file):
    file = Path(file)
    file.write_text(file.read_text().replace(",0\n", ",1\n", 1))


def essence(answer):
    return answer["key"], answer["bank"], answer["metrics"]


@pytest.mark.slow
def test_a_plain_run_after_an_ablation_is_the_plain_run():
    cli("run", *TABLE, "--set", "stage2.method=control", "--set", "refit.loss=bce")
    plain = cli_json("run", *TABLE)
    assert not plain["stage2"]["reused"] and essence(plain) == essence(cli_json("run", *TABLE, "--cache", "empty"))


@pytest.mark.slow
def test_a_set_for_a_later_stage_does_not_stick_and_a_recipe_travels_aloud():
    seven = cli_json("run", *TABLE, "--set", "refit.steps=7")
    only = cli("export", *TABLE[:2], "--out", "model", "--json", "--verbose")
    assert "refit.steps=7" in only.stderr and json.loads(only.stdout)["resolved"]["settings"]["refit.steps"] == 7
    assert "no head for these settings" in refusal("export", *TABLE, "--out", "model")
    plain = cli_json("run", *TABLE, "--cache", "empty")
    for named in (TABLE[:2], ["--bank", seven["stage2"]["path"]], ["--from", seven["bank"]]):
        done = cli("refit", *named, "--json", "--verbose")
        answer = json.loads(done.stdout)
        assert essence(answer) == essence(plain)
        assert "refit.steps=20" in done.stderr and answer["resolved"]["settings"]["refit.steps"] == 20
    assert cli_json("refit", *TABLE)["resolved"] == {"bank": seven["bank"], "data": "content", "settings": {}}
    assert cli_json("export", *TABLE, "--out", "model", "--overwrite")["heads"] == [plain["key"]]


def test_export_lists_heads_when_none_is_the_plain_one():
    keys = [cli_json("run", *TABLE, "--set", f"refit.steps={steps}")["key"] for steps in (7, 9)]
    message = refusal("export", *TABLE[:2], "--out", "model")
    assert all(words in message for words in (*keys, "--from", "refit.steps=9"))


def test_a_bank_of_the_first_release_prints_all_that_it_passes_on():
    manifest = Result.open(shutil.copytree(SPECIMENS / "1/bank", "bank")).manifest
    stuck = {"refit.steps": 7, "refit.loss": "bce"}
    write_manifest(Path("bank"), with_fields(manifest, settings=manifest.settings | stuck))
    done = cli("refit", "--bank", "bank", "--json", "--verbose")
    assert json.loads(done.stdout)["resolved"]["settings"] == stuck | {
        "refit.least_labels": 0,
        "refit.choose_on": "all",
    }
    assert "refit.loss=bce, refit.steps=7" in done.stderr


def outside_the_data_folder():
    Path("a/labels.csv").rename("labels.csv")
    return "labels.csv", ["--dataset", "labels.csv", "--data", "a"]


def through_a_link():
    Path("a/labels.csv").rename("real.csv")
    Path("a/labels.csv").symlink_to(Path("real.csv").absolute())
    return "real.csv", TABLE[:2]


def by_a_setting():
    Path("a/labels.csv").rename("mine.csv")
    Path("set.toml").write_text("[data]\nformat = 'table'")
    return "mine.csv", ["--dataset", "set.toml", "--data", "a", "--set", f"data.file={Path('mine.csv').absolute()}"]


def by_an_image_list():
    Path("a/people.csv").write_text("identity,hat\n0,0\n1,1\n2,0\n3,1\n4,0\n5,1\n")
    Path("list.csv").write_text("image,identity\n" + "".join(f"images/{n}.png,{(n + 1) % 6}\n" for n in range(40)))
    return "list.csv", ["--dataset", "a/people.csv", "--set", f"data.image_list={Path('list.csv').absolute()}"]


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [outside_the_data_folder, through_a_link, by_a_setting, by_an_image_list])
def test_edited_or_absent_labels_are_noticed_wherever_they_lie(arrange):
    file, options = arrange()
    first = cli_json("run", *options, *RECIPE)
    assert cli_json("refit", *options)["key"] == first["key"]
    flip_a_label(file)
    for command in (["refit"], ["export", "--out", "model"], ["refit", "--bank", first["stage2"]["path"]]):
        message = refusal(*command, *options)
        assert "have changed" in message and "`attrbank run --dataset" in message
    Path(file).unlink()
    assert re.search("there is no file|neither a file nor", refusal("refit", *options))


@pytest.mark.slow
def test_a_data_file_that_does_not_exist_is_refused():
    layouts.rap_v1(Path("RAP"))
    rap = ["--dataset", "rap", "--data", "RAP", *RECIPE]
    cli("run", *rap)
    for name in ("absent.mat", "old/RAP_annotation.mat"):
        assert name in refusal("refit", *rap, "--set", f"data.file={name}")
    shutil.rmtree("RAP")
    done = cli("refit", *rap, "--json")
    assert "by its name alone" in done.stderr and json.loads(done.stdout)["resolved"]["data"] == "name"


def test_a_data_set_is_its_content_and_not_its_name():
    first = cli_json("run", *TABLE)
    shutil.copytree("a", "b")
    Path("b/labels.csv").rename("b/renamed.csv")
    for command in ("stage2", "refit"):
        assert cli_json(command, "--dataset", "b/renamed.csv", *RECIPE)["reused"]
    Path("b/renamed.csv").rename("b/labels.txt")
    shutil.copy("b/images/1.png", "b/images/0.png")
    assert "another data set" in refusal("refit", "--dataset", "b/labels.txt", *RECIPE)
    shutil.rmtree("b/images")
    labels_alone = cli_json("refit", "--dataset", "b/labels.txt", *RECIPE)
    assert (labels_alone["key"], labels_alone["resolved"]["data"]) == (first["key"], "labels")
    flip_a_label("b/labels.txt")
    assert "another data set" in refusal("refit", "--dataset", "b/labels.txt", *RECIPE)


def test_an_imported_bank_notices_edited_labels():
    np.savez("f.npz", features=separable(30)["features"], images=[f"images/{n}.png" for n in range(30)])
    bank = cli_json("bank", "import", "--features", "f.npz", *TABLE[:2])["key"]
    assert cli_json("refit", *TABLE[:2])["bank"] == bank
    flip_a_label("a/labels.csv")
    assert "have changed" in refusal("refit", *TABLE[:2])


@pytest.mark.slow
def test_no_figure_includes_training_images_unless_asked():
    run = cli_json("run", *TABLE)
    cli("export", *TABLE, "--out", "model")

    def scored(dataset, *options, model="model"):
        return cli_json("evaluate", model, "--dataset", dataset, "--resamples", 0, *options)["metrics"]["stage1"]

    expected = {"test": pytest.approx(run["metrics"]["stage1"]["test"])}
    assert scored("a/labels.csv") == expected
    header, *rows = Path("a/labels.csv").read_text().splitlines()
    shutil.copytree("a/images", "b/copies")
    Path("b/other.csv").write_text("\n".join([header, *reversed(rows)]).replace("images/", "copies/"))
    assert scored("b/other.csv") == scored("b/other.csv", model=run["key"]) == expected
    assert scored("b/other.csv", "--split", "all")["all"] != expected["test"]
    train = [dataset_of("a/labels.csv").images[index] for index in range(8)]
    Path("a/seen.csv").write_text("image,split,hat\n" + "".join(f"{name},test,{len(name) % 2}\n" for name in train))
    assert "--split all" in refusal("evaluate", "model", "--dataset", "a/seen.csv")
    Path("model", IMAGE_DIGESTS).unlink()  # as the first release exported
    write_manifest(Path("model"), Result.open("model").manifest)
    for split in ([], ["--split", "test"]):
        assert "does not know its training images" in refusal("evaluate", "model", "--dataset", "a/labels.csv", *split)
    assert scored("a/labels.csv", "--split", "all")


@pytest.mark.slow
def test_a_model_made_again_leaves_no_bank_in_use(monkeypatch):
    with monkeypatch.context() as patch:  # so that the first model differs, as one from another machine would
        patch.setattr("attrbank.training.fit.flip_and_crop", lambda pixels, *_: pixels)
        old = cli_json("run", *TABLE)
    assert old["bank"] in cli("stage1", *TABLE, "--force").stderr
    for command in (["refit"], ["export", "--out", "model"]):
        message = refusal(*command, *TABLE)
        assert "has been made again" in message and "`attrbank run --dataset" in message
    status = cli("status").stdout
    assert f"Outdated: {old['bank']}" in status and "Next: attrbank stage2" in status
    assert "outdated" in cli("refit", "--from", old["bank"]).stderr
    cli("stage2", *TABLE)
    assert essence(cli_json("refit", *TABLE)) == essence(cli_json("run", *TABLE, "--cache", "empty"))


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["stage1", "stage2", "refit"])
def test_a_raised_revision_rebuilds(stage, monkeypatch):
    old = cli_json("run", *TABLE)
    monkeypatch.setitem(STAGES, stage, replace(STAGES[stage], revision=9))
    assert "`attrbank r" in refusal("export", *TABLE, "--out", "model")
    new = cli_json("run", *TABLE)
    before, after = old.get(stage, old), new.get(stage, new)
    assert after["key"] != before["key"] and not after["reused"]
    assert cli_json("stage2", *TABLE)["key"] == new["bank"] == cli_json("refit", *TABLE)["bank"]
    assert cli_json("export", *TABLE, "--out", "model")["heads"] == [new["key"]]


@pytest.mark.slow
def test_no_output_replaces_an_input():
    bank = cli_json("run", *TABLE)["stage2"]["path"]
    Path("link.csv").symlink_to("a/labels.csv")
    Path("study.toml").write_text('title = "One"\n[[rows]]\nname = "refit"\n')
    shutil.copy("a/labels.csv", "a/study-study-x.csv")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    sweep = ["sweep", "--grid", "refit.seed=0"]
    for out in ("a/labels.csv", "link.csv", "small.toml", "a/images/0.png", f"{bank}/zarr.json"):
        for command in (sweep, ["report"]):
            assert "The output" in refusal(*command, *TABLE, "--out", out)
    assert "one of the inputs" in refusal(*sweep, "--bank", bank, "--out", "a/labels.csv")
    study = ["study", "study.toml", "--dataset", "a/study-study-x.csv", "--set", "data.name=study-x", "--out", "a"]
    assert "one of the inputs" in refusal(*study)
    assert "The output" in refusal("export", *TABLE, "--out", f"{bank}/model")
    assert all(path.read_bytes() == content for path, content in before.items())
