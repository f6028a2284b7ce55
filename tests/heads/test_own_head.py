"""A head added in this one file, and run through the product: as a user's own, and as a built-in one."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import attrbank
from attrbank import AttrbankError
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads import registry
from attrbank.heads.refit.losses import Bce
from helpers import SPECIMENS, head_of, refusal, separable


class NearestMean(attrbank.Classifier):
    def logits(self, features, xp):
        offsets = features["pooled"][:, None, None] - self.tensors["means"]
        distances = xp.sqrt((offsets * offsets).sum(-1))  # (images, attributes, 2)
        return distances[..., 0] - distances[..., 1] + self.tensors["bias"]


def fit_nearest_mean(bank, settings):
    features, labels = bank.pooled("train")
    means = [[features[column == label].mean(axis=0) for label in (0, 1)] for column in labels.T]
    return NearestMean("pooled", {"means": np.array(means), "bias": np.zeros(len(means))})


HEADS, MEANS = {"means": fit_nearest_mean}, {"refit.head": "means"}
DATA = separable(count=3000)  # more held-out images than are scored at once
DATA["features"] = DATA["features"].astype(np.float16).astype(np.float32)  # as a bank stores them


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    np.savez(folder / "bank.npz", **DATA)
    return attrbank.import_bank(folder / "bank.npz", cache=folder / "cache")["path"]


def refit(bank, fit, **settings):
    settings = {f"refit.{name}": value for name, value in settings.items()}
    return attrbank.run_refit(bank=bank, heads={"mine": fit}, settings={"refit.head": "mine", **settings})


def expected_accuracy():
    """The test mA of nearest means, computed without attrbank."""
    train, test, rates = DATA["split"] == 0, DATA["split"] == 2, []
    for labels in DATA["labels"].T:
        means = [DATA["features"][train & (labels == label)].mean(axis=0) for label in (0, 1)]
        nearest = np.argmin([np.linalg.norm(DATA["features"] - mean, axis=1) for mean in means], axis=0)
        rates += [(nearest[test & (labels == label)] == label).mean() for label in (0, 1)]
    return pytest.approx(100 * np.mean(rates))


def test_it_runs_through_refit_sweep_study_and_evaluate(bank):
    class Plain(Bce):
        pass

    answer = attrbank.run_refit(bank=bank, heads=HEADS, settings=MEANS)
    bce = attrbank.run_refit(bank=bank, settings={"refit.loss": "bce"})
    assert answer["metrics"]["refit"]["test"]["mA"] == expected_accuracy()
    assert answer["metrics"]["prior_shift"] == bce["metrics"]["prior_shift"]

    own = {"bank": bank, "heads": HEADS, "losses": {"plain": Plain()}}
    linear, means = attrbank.run_sweep({"refit.head": ["linear", "means"]}, **own)["runs"]
    assert (means["key"], means["reused"]) == (answer["key"], True) and linear["metrics"] != means["metrics"]

    rows = '{ name = "means", settings.refit.head = "means" }, { name = "plain", settings.refit.loss = "plain" }'
    Path("mine.toml").write_text(f'title = "Mine"\nseeds = 1\nrows = [{rows}]')
    found = [row["mean"]["mA"] for row in attrbank.run_study("mine.toml", **own)["rows"]]
    assert found == [expected_accuracy(), bce["metrics"]["refit"]["test"]["mA"]]

    compared = attrbank.evaluate(answer["key"], against=bce["key"], resamples=20)
    assert compared["metrics"]["refit"] == answer["metrics"]["refit"]
    assert compared["difference"]["test"]["mA"]["value"] == pytest.approx(found[0] - found[1])


def test_a_study_of_all_stages_takes_it_too(tiny):
    Path("mine.toml").write_text(
        'title = "Mine"\nseeds = 1\nrows = [{ name = "means", settings.refit.head = "means" }]'
    )
    (row,) = attrbank.run_study("mine.toml", heads=HEADS, **tiny.options)["rows"]
    assert row["keys"] == [attrbank.run_refit(heads=HEADS, **tiny.with_settings(MEANS))["key"]]


def test_a_changed_head_is_never_served_from_the_cache(bank):
    def fit(bank, settings):
        classifier = fit_nearest_mean(bank, settings)
        classifier.tensors["bias"] += float(Path("lean.txt").read_text())  # which no digest of the source would see
        return classifier

    answers = []
    for lean in ("0", "1", "0"):
        Path("lean.txt").write_text(lean)
        answers.append(refit(bank, fit))
    assert [answer["reused"] for answer in answers] == [False, False, True]
    assert answers[0]["key"] == answers[2]["key"] != answers[1]["key"]
    assert head_of(answers[1]).scores.logits == pytest.approx(head_of(answers[0]).scores.logits + 1, abs=1e-5)


def test_no_code_is_stored_and_export_refuses(tiny):
    class Doubled(attrbank.Linear):
        def logits(self, features, xp):
            return 2 * super().logits(features, xp)

    for fit in (lambda bank, _: Doubled("attribute", bank.linear().classifier.tensors), fit_nearest_mean):
        answer = refit(tiny.bank, fit)
        assert "stores no code" in refusal("export", "--from", answer["key"], "--out", "model")
    assert {path.suffix for path in Path(answer["path"]).iterdir()} == {".json", ".csv", ".safetensors"}
    assert load_file(Path(answer["path"], "head.safetensors")).keys() == {"means", "bias"}
    assert not Path("model").exists()


@pytest.mark.parametrize("cache", ["tiny", "quick"])
def test_per_attribute_features_are_those_that_the_linear_head_reads(cache, request):
    bank, some = request.getfixturevalue(cache).bank, {"attributes": ["boots", "hat"], "decay_choices": []}
    whole, bare = (
        refit(bank, lambda bank, _: bank.linear(), **some),
        refit(bank, lambda bank, _: bank.linear().classifier, **some),
    )
    assert head_of(bare).scores.logits == pytest.approx(head_of(whole).scores.logits, abs=1e-3)


@pytest.mark.parametrize("kind", ["linear", "built-in"])
def test_a_linear_or_built_in_one_exports_with_its_thresholds(tiny, monkeypatch, kind):
    def fit_linear(bank, settings):
        negative, positive = fit_nearest_mean(bank, settings).tensors["means"].transpose(1, 0, 2)
        return attrbank.Linear(
            "pooled", {"weight": positive - negative, "bias": (negative**2 - positive**2).sum(1) / 2}
        )

    if kind == "built-in":
        monkeypatch.setitem(registry.HEADS, "means", fit_nearest_mean)
        monkeypatch.setitem(registry.CLASSIFIERS, "means", NearestMean)
    settings = MEANS | {"refit.operating_point": "best-F1"}
    answer = attrbank.run_refit(
        bank=tiny.bank, settings=settings, heads={"means": fit_linear} if kind == "linear" else {}
    )
    attrbank.export_model("model", from_key=answer["key"], calibrate=False)
    scores = head_of(answer).scores
    found = attrbank.load_model("model").predict(map(tiny.dataset.path, scores.images[:40])).probabilities
    assert answer["chosen"]["operating_point"] == "best-F1"
    assert found == pytest.approx(sigmoid(scores.logits[:40]), abs=0.01)


def test_its_choices_on_validation_are_handed_to_the_second_round():
    seen = []

    def fit(bank, settings):
        validation = len(bank.pooled("val")[0])
        seen.append((validation, bank.choose("count", lambda: validation)))
        return bank.linear()

    refit(SPECIMENS / "2/two-round-bank", fit, decay_choices=[], memory="auto")
    count = seen[0][0]
    assert count > 0 and seen == [(count, count), (0, count)]


def test_validation_chooses_its_decay(bank):
    def fit(bank, settings):
        linear = bank.linear().classifier
        sign = 1 if settings.weight_decay == 0.1 else -1
        return attrbank.Linear("pooled", {name: sign * tensor for name, tensor in linear.tensors.items()})

    assert refit(bank, fit, decay_choices=[0, 0.1, 1])["chosen"]["weight_decay"] == 0.1


def zeros(attributes=3, feature="pooled", **others):
    return attrbank.Linear(feature, {"weight": np.zeros((attributes, 8)), "bias": np.zeros(attributes), **others})


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        (3, "must be a function"),
        (lambda *_: None, "returned a NoneType"),
        (lambda *_: zeros(attributes=1), r"shape \(512, 1\), expected \(512, 3\)"),
        (lambda *_: zeros(feature="window"), 'expected "pooled" or "attribute"'),
        (lambda *_: zeros(model=len), "arrays of numbers"),
        (lambda *_: zeros(bias=np.full(3, np.nan)), "diverged"),
        (lambda bank, _: bank.pooled("test"), "not on 'test'"),
    ],
)
def test_a_faulty_head_is_refused(bank, fit, words):
    with pytest.raises(AttrbankError, match=words):
        refit(bank, fit)
    assert not list(Path("cache").glob("refit/*/manifest.json"))


def test_unknown_and_taken_names_are_refused(bank):
    Path("new.csv").write_text("image,odd\n")
    for command in (["refit", "--bank", bank], ["run", "--dataset", "demo"], ["extend", "new.csv", "--bank", bank]):
        assert "expected one of linear, memory" in refusal(*command, "--set", "refit.head=means")
    with pytest.raises(AttrbankError, match="memory is the name of a built-in head"):
        attrbank.run_refit(bank=bank, heads={"memory": fit_nearest_mean})
