"""From words alone to a model with labels. The tiny encoder's phrases mean nothing, so labels must do the teaching."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError
from attrbank.core.regions import REGIONS, region_rows
from attrbank.evaluation.metrics import sigmoid
from attrbank.extraction.frozen_pass import FrozenPass
from attrbank.workflow import text_search
from helpers import (
    cli,
    cli_json,
    draw_images,
    head_of,
    read_csv,
    reader_of,
    refusal,
    sets,
    without_torch,
    write_rows,
    write_street_video,
)
from tiny_hub import SMALL_WORDS, use_hub

PHRASES = ["backpack", "red_top=a person in a red top"]


def run(dataset="crops", describe=PHRASES, settings=None, **options):
    return attrbank.run_all(dataset=dataset, describe=describe, settings=SMALL_WORDS | (settings or {}), **options)


@pytest.fixture(scope="module")
def first_run(trained, hub_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    shutil.copytree(trained.dataset.root / "images", folder / "crops")
    with pytest.MonkeyPatch.context() as patch:
        use_hub(patch, hub_folder)
        return folder, run(folder / "crops", cache=folder / "cache")


@pytest.fixture
def first(first_run, hub):
    """The answer of a run on the demo's pictures with no label, whose cache and crops are copied here."""
    shutil.copytree(first_run[0], ".", dirs_exist_ok=True)
    return first_run[1]


@pytest.fixture(scope="module")
def truth(trained):
    demo = trained.dataset
    return {
        Path(name).name: dict(zip(demo.attributes, row, strict=True))
        for name, row in zip(demo.images, demo.labels.tolist(), strict=True)
    }


def answer_all(truth):
    rows = [[name, labels["backpack"], labels["red_top"]] for name, labels in truth.items()]
    attrbank.relabel_bank(write_rows("all.csv", ["image", "backpack", "red_top"], rows), dataset="crops")
    return attrbank.run_refit(dataset="crops")


def assert_predicts_as(head, bank, engine):
    attrbank.export_model("first", dataset="crops", onnx=engine == "onnx")
    shutil.rmtree("cache")
    fitted, model = head, attrbank.load_model(shutil.move("first", "moved"), engine=engine)
    found = model.predict([Path("crops", name) for name in bank[fitted.scores.images]], heat_maps=True)
    expected = sigmoid(fitted.scores.logits + np.array(fitted.meta.calibration)[:, 1])
    assert np.abs(found.probabilities - expected).max() < 0.02
    assert (found.decisions == (fitted.scores.logits > 0)).mean() > 0.99
    return found


@pytest.mark.slow
def test_with_no_labels_nothing_is_scored_and_each_attribute_is_called_unchecked(first):
    assert first["unchecked"] == ["backpack", "red_top"]
    assert {value for summary in first["metrics"]["refit"].values() for value in summary.values()} == {None}
    printed = cli("refit", "--dataset", "crops").stdout
    assert "Unchecked" in printed and "mAP" not in printed
    assert cli_json("export", "--dataset", "crops", "--out", "model")["unchecked"] == first["unchecked"]
    card = Path("model/README.md").read_text("utf-8")
    assert "Unchecked" in card and "mAP" not in card and "a person in a red top" in card
    assert cli("predict", "model", "crops/00000.jpg").stdout.count("unchecked") == 2
    assert "too few labels to tell" in cli("evaluate", "--dataset", "crops").stdout


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_a_moved_export_with_no_labels_predicts_as_its_bank_did(first, engine):
    found = assert_predicts_as(head_of(first), reader_of(first["stage2"]["path"]).names, engine)
    assert np.ptp(found.probabilities, axis=0).min() > 0.1
    for maps, facts in zip(found.heat_maps.swapaxes(0, 1), first["words"].values(), strict=True):
        rows = region_rows(maps.shape[1])[REGIONS.index(facts["region"])]
        assert maps.sum(axis=(1, 2)) == pytest.approx(1) and maps[:, rows].min() > maps.mean() * 0.999


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_queries_join_once_there_are_labels_enough_and_export_too(first, truth, engine):
    answer = answer_all(truth)
    assert all(each["query"] > 0 for each in answer["words"].values()) and not answer["unchecked"]
    assert answer["metrics"]["refit"]["test"]["mAP"] > 55
    head = head_of(answer)
    assert {len(tensor) for tensor in head.tensors.values()} == {2}  # no row of a training image
    bank = reader_of(attrbank.bank_info(dataset="crops")["path"])
    said, true = (head.logits_in(bank, np.arange(len(bank.split))) > 0).sum(axis=0), bank.labels.sum(axis=0)
    assert np.abs(said / true - 1).max() < 0.4
    found = assert_predicts_as(head, reader_of(first["stage2"]["path"]).names, engine)
    assert np.ptp(found.heat_maps, axis=(2, 3)).min() > 0


def test_a_new_phrase_passes_no_image_and_moves_no_other_score(first, monkeypatch):
    monkeypatch.setattr(FrozenPass, "features", None)
    more = run(describe=["hat", PHRASES[1], "boots=a person wearing boots"])
    assert np.allclose(head_of(more).scores.logits[:, 1], head_of(first).scores.logits[:, 1], atol=1e-3)
    assert attrbank.run_refit(dataset="crops", describe=PHRASES, settings=SMALL_WORDS)["bank"] == first["bank"]


@pytest.mark.parametrize("setting", ["refit.steps=7", "refit.loss=bce"])
def test_a_setting_that_the_head_of_phrases_would_not_read_is_refused(first, setting):
    message = refusal("refit", "--dataset", "crops", "--set", setting)
    assert setting.partition("=")[0] in message and "refit.head=linear" in message


@pytest.mark.slow
def test_a_round_needs_no_torch_and_measures_on_a_random_sample(first, truth):
    held_out = []
    for _ in range(2):
        assert without_torch("suggest", "--dataset", "crops", "--count", 80, "--out", "next.csv").returncode == 0
        rows = [[row["image"], row["attribute"], truth[row["image"]][row["attribute"]]] for row in read_csv("next.csv")]
        asked = attrbank.suggest_labels(dataset="crops", count=80)  # the same questions, since none is answered
        held_out += [(*row[:2],) for row, is_held_out in zip(rows, asked["held_out"], strict=True) if is_held_out]
        write_rows("crops/answers.csv", ["image", "attribute", "label"], rows)  # where it must not pass for the labels
        changed = attrbank.relabel_bank("crops/answers.csv", dataset="crops")["changed"]
        assert changed == {"train": 120, "val": 0, "test": 40}
    for command in (["refit"], ["export", "--out", "model"]):
        assert without_torch(*command, "--dataset", "crops").returncode == 0
    blind = {image for image, name in held_out if name == "backpack"}
    found = attrbank.evaluate(dataset="crops", resamples=0)
    assert len(blind) == 40
    assert found["attributes"]["backpack"]["positives"] == sum(truth[image]["backpack"] for image in blind)
    assert not any("flatter" in remark for remark in found["remarks"])


@pytest.mark.slow
def test_blind_answers_have_their_weights_in_a_copied_bank_and_in_an_export(first, truth):
    def answer(images):
        rows = [[image, truth[image]["backpack"]] for image in images]
        return attrbank.relabel_bank(write_rows("answers.csv", ["image", "backpack"], rows), dataset="crops")

    bank = reader_of(first["stage2"]["path"])
    test = bank.names[bank.split == 2].tolist()
    chosen = [image for image in test if truth[image]["backpack"]]
    answer(chosen[:6])
    assert "backpack" in attrbank.run_refit(dataset="crops")["unchecked"]
    asked = attrbank.suggest_labels(dataset="crops", measure="backpack", count=40, within=12)
    assert asked["held_out"] == [True] * 40 and set(asked["reasons"]) == {"backpack"}
    assert 20 < asked["needed"]["rate"] < len(test)
    answer(asked["images"])
    snapshot = answer(chosen)  # the rest of the positives, which must not raise the rate
    weights = head_of(attrbank.run_refit(dataset="crops")).scores.weights[:, 0]
    found = attrbank.evaluate(dataset="crops", resamples=20)["attributes"]["backpack"]
    assert found["positives"] == len({*chosen[:6], *asked["images"]} & set(chosen))
    assert found["intervals"]["rate"][0] < 100 * len(chosen) / len(test) < found["intervals"]["rate"][1]
    assert weights.max() > 3 * weights.min()

    copy = shutil.copytree(snapshot["path"], "copy")
    assert attrbank.verify_bank(bank=copy, cache="elsewhere")["ok"]
    attrbank.run_refit(bank=copy, cache="elsewhere")
    assert attrbank.evaluate(bank=copy, cache="elsewhere", resamples=0)["attributes"]["backpack"] == found
    attrbank.export_model("model", dataset="crops")
    exported = attrbank.evaluate("model", dataset="crops", resamples=0)["attributes"]["backpack"]
    assert exported["rate"] == pytest.approx(found["rate"])
    assert "rate: about" in cli("suggest", "--dataset", "crops", "--measure", "backpack", "--within", 12).stdout
    assert "backpack" in refusal("suggest", "--dataset", "crops", "--measure", "backpak")


def test_test_labels_change_nothing_in_the_head(first, truth):
    before = head_of(answer_all(truth))
    bank = reader_of(first["stage2"]["path"])
    rows = [[name, 1 - truth[name]["backpack"]] for name in bank.names[bank.split == 2]]
    attrbank.relabel_bank(write_rows("flipped.csv", ["image", "backpack"], rows), dataset="crops")
    after = head_of(attrbank.run_refit(dataset="crops"))
    assert all(np.array_equal(tensor, after.tensors[name]) for name, tensor in before.tensors.items())


@pytest.mark.slow
def test_answers_carry_over_to_more_phrases_and_more_images(first, truth):
    answer_all(truth)
    draw_images(Path("more"), ["a.png", "b.png"])
    assert attrbank.verify_bank(bank=attrbank.add_to_bank("more", dataset="crops")["path"])["ok"]
    assert attrbank.suggest_labels(dataset="crops", count=2)["reasons"] == ["backpack"] * 2 + ["red_top"] * 2
    assert run(describe=[*PHRASES, "hat"])["unchecked"] == ["hat"]
    attrbank.bank_labels("kept.csv", dataset="crops")
    assert run("kept.csv", [*PHRASES, "hat"])["unchecked"] == ["hat"]


def test_free_text_ranks_a_bank_as_its_phrase_does(first):
    found = cli_json(
        "search", "--dataset", "crops", "--text", "a person in a red top", "--top", 600, "--out", "found.html"
    )
    bank, scores = reader_of(first["stage2"]["path"]), head_of(first).scores
    by_name = {match["image"]: match["score"] for match in found["matches"]}
    ranked = np.array([by_name[name] for name in bank.names[scores.images]])[np.argsort(scores.logits[:, 1])]
    assert np.diff(ranked).min() > -1e-3 and np.ptp(ranked) > 0.3
    assert Path("found.html").read_text("utf-8").count("data:image/jpeg") == 600
    assert "--where" in refusal("search", "--dataset", "crops")


def test_free_text_matches_what_the_head_says_yes_to(first):
    found = attrbank.search_predictions(dataset="crops", text="a person in a red top", top=600)
    matched = {match["image"] for match in found["matches"] if match["score"] > 0.5}
    scores = head_of(first).scores
    names = reader_of(first["stage2"]["path"]).names[scores.images]
    assert [name in matched for name in names] == (scores.logits[:, 1] > 0).tolist()
    assert found["matched"] == len(matched) and 0 < len(matched) < 600


@pytest.mark.parametrize("has_plain_vector", [True, False])
def test_words_that_fit_no_better_than_the_plain_phrase_match_nothing(first, monkeypatch, has_plain_vector):
    if not has_plain_vector:  # as in a bank of 0.2.0
        monkeypatch.setattr(BankReader, "plain_vector", None, raising=False)
    found = attrbank.search_predictions(dataset="crops", text="a person", out="found.html")
    assert found["matched"] == 0 and found["matches"][0]["score"] <= 0.5
    assert "Nothing matches among 600 rows" in Path("found.html").read_text("utf-8")


@pytest.mark.parametrize(("matched", "is_doubted"), [(0, False), (1, True), (15, True), (16, False)])
def test_as_few_matches_as_absent_things_get_are_doubted(first, monkeypatch, matched, is_doubted):
    monkeypatch.setattr(text_search, "text_logits", lambda _bank, _text: np.where(np.arange(600) < matched, 6.0, -1.0))
    words = ["search", "--dataset", "crops", "--text", "a person riding an elephant", "--out", "found.html"]
    found = cli_json(*words)
    assert (found["matched"], found["may_be_chance"]) == (matched, is_doubted)
    for shown in (cli(*words).stdout, Path("found.html").read_text("utf-8")):
        assert ("perhaps none fits" in shown) == is_doubted


def test_an_exclusive_group_needs_every_phrase_and_gives_one_answer(hub):
    draw_images(Path("own"), [f"{number}.png" for number in range(40)])
    write_rows(
        "own/labels.csv", ["image", "top"], [[f"{n}.png", ("red", "blue", "green", "")[n % 4]] for n in range(40)]
    )
    phrases = ["top::red=a red top", "top::blue=a blue top"]
    with pytest.raises(AttrbankError, match="Describe top::green"):
        run("own", phrases)
    run("own", [*phrases, "top::green", "top::white"])
    attrbank.export_model("model", dataset="own")
    found = attrbank.load_model("model").predict(Path("own").glob("*.png"))
    assert found.decisions.sum(axis=1).tolist() == [1] * 40
    assert found.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(found.probabilities.argmax(axis=1), found.decisions.argmax(axis=1))
    attrbank.relabel_bank(write_rows("answers.csv", ["image", "top::red"], [["3.png", "no"]]), dataset="own")
    attrbank.bank_labels("kept.csv", dataset="own")
    assert [row["top::red"] for row in read_csv("kept.csv") if row["image"] == "own/3.png"] == ["0"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--describe", "bare=a person without a hat"], 'says "without"'),
        (["--describe", "no_hat"], '--where "not hat"'),
        (["--describe", "a=someone who isn't seated"], "ignore"),
        (["--describe", "a=?!"], "has no words"),
        (["--describe", "=a hat"], "has no name"),
        (["--describe", "a=hat", "--describe", "a=cap"], "two phrases"),
        (["--describe", "a=" + "hat " * 60], "limit is 200"),
        (["--describe", "hat", "--config", "quick"], "--config siglip"),
        (["--describe", "hat", "--set", "model.pretrained=false"], "pretrained weights"),
        (["--describe", "hat", "--boxes", "crops/0.png"], "goes with a video"),
        ([], "--describe backpack"),
    ],
)
def test_what_words_cannot_do_is_refused_before_any_pass(words, message):
    draw_images(Path("crops"), [f"{number}.png" for number in range(6)])
    assert message in refusal("run", "--dataset", "crops", *words)
    assert not Path("cache/features").exists()


def test_a_video_gives_a_few_crops_of_each_track_and_counts_go_by_track(hub):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    first = cli_json("run", "--dataset", "street.mp4", "--boxes", "tracks.txt", "--describe", "hat", *sets(SMALL_WORDS))
    bank = reader_of(first["stage2"]["path"])
    assert np.bincount(bank.identities).tolist() == [4, 4, 4]
    assert all(len(set(bank.split[bank.identities == track])) == 1 for track in range(3))
    assert len(list(Path("cache/video-crops").rglob("*.png"))) == 12
    shutil.rmtree("cache/video-crops")
    assert cli_json("suggest", "--dataset", "street.mp4", "--out", "next.html")["bank"] == bank.result.key
    attrbank.export_model("model", dataset="street.mp4")
    by_crop, by_track = (
        attrbank.predict_files("model", "street.mp4", boxes="tracks.txt", by=by) for by in (None, "track")
    )
    counts, expected = by_crop["counts"], sum(record["probabilities"]["hat"] for record in by_track["predictions"])
    assert counts == by_track["counts"] and (counts["unit"], counts["total"]) == ("tracks", 3)
    assert counts["expected"]["hat"] == pytest.approx(expected, abs=0.01)


def test_a_picture_that_cannot_tell_is_not_asked_about_again(first):
    asked = attrbank.suggest_labels(dataset="crops", count=8)
    rows = [[image, name, "unknown"] for image, name in zip(asked["images"], asked["reasons"], strict=True)]
    attrbank.relabel_bank(write_rows("answers.csv", ["image", "attribute", "label"], rows), dataset="crops")
    again = attrbank.suggest_labels(dataset="crops", count=8)
    assert set(zip(again["images"], again["reasons"], strict=True)).isdisjoint((*row[:2],) for row in rows)
    assert "`suggest` asks for some" in refusal("audit", "--dataset", "crops")


@pytest.mark.slow
def test_the_loop_goes_on_when_the_folder_grows_and_holds_its_outputs(first, truth):
    head = answer_all(truth)
    attrbank.search_predictions(dataset="crops", text="a hat", out="crops/found.csv")
    assert attrbank.evaluate(head["key"], dataset="crops", resamples=0)["metrics"] == head["metrics"]
    attrbank.write_report(dataset="crops")
    assert Path("report.html").read_text("utf-8").count('alt="Where red_top looked"') == 3
    counting = attrbank.run_refit(dataset="crops", settings={"refit.operating_point": "count"})
    assert counting["metrics"] == head["metrics"]
    draw_images(Path("crops"), [f"new{number}.png" for number in range(30)])
    added = attrbank.add_to_bank("crops", dataset="crops")
    assert added["added"] == sum(added["splits"].values()) == 30
    assert attrbank.suggest_labels(dataset="crops")["bank"] == added["key"]


def test_a_folder_for_each_track_stays_in_one_split(hub):
    draw_images(Path("tracks"), [f"{track}/{frame}.png" for track in range(15) for frame in range(4)])
    bank = reader_of(run("tracks")["stage2"]["path"])
    assert len({(name.partition("/")[0], split) for name, split in zip(bank.names, bank.split, strict=True)}) == 15
