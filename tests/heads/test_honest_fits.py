"""A fit follows its settings or refuses them, and what is shown of it is so."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.heads.extend import honoured_settings
from attrbank.heads.head import TrainingBank
from attrbank.heads.logistic import LogisticLoss, fit_logistic
from attrbank.settings.schema import RefitSettings
from helpers import SPECIMENS, head_of, separable, write_rows


def test_a_heads_batches_are_drawn_by_its_settings_unless_it_says_otherwise(trained):
    draws = {"seed": 3, "sampling": "natural", "steps": 7, "batch_size": 12, "rows": "plain"}
    rows = replace(TrainingBank.of(trained.reader, [0]), settings=RefitSettings(**draws)).rows
    name, opened = rows.attributes[0], attrbank.open_bank(trained.bank)
    for keywords in ({}, {"seed": 4}):
        found, expected = rows.batches(name, **keywords), opened.batches(name, **draws | keywords)
        np.testing.assert_equal(list(found), list(expected))


def test_a_sweep_over_seeds_and_sampling_gives_a_users_head_other_batches(trained):
    drawn = set()

    def fit(bank, settings):
        drawn.add(next(bank.rows.batches(bank.attributes[0]))[1].tobytes())
        return bank.linear()

    grid = {"refit.seed": [0, 1], "refit.sampling": ["balanced", "natural"]}
    attrbank.run_sweep(grid, bank=trained.bank, heads={"mine": fit}, settings={"refit.head": "mine"}, workers=1)
    assert len(drawn) == 4


def test_the_words_head_has_a_name_of_its_own(trained):
    bank = shutil.copytree(SPECIMENS / "3/words-bank", "bank")
    words, blend = (attrbank.run_refit(bank=bank, settings={"refit.head": name}) for name in ("words", "blend"))
    assert head_of(words).meta.kind == "words" and words["metrics"] == blend["metrics"]
    with pytest.raises(attrbank.AttrbankError, match="these attributes have none"):
        attrbank.run_refit(bank=trained.bank, settings={"refit.head": "words"})


def test_a_failed_line_search_is_no_convergence():
    class Uphill(LogisticLoss):
        def gradient(self, logits):
            return -super().gradient(logits)

    data = separable()
    assert fit_logistic(LogisticLoss(data["features"], data["labels"], balanced=True), 0.01)[1]
    assert not fit_logistic(Uphill(data["features"], data["labels"], balanced=True), 0.01)[1]


@pytest.mark.parametrize(
    "stated", [{"loss": "bce"}, {"seed": 0}, {"operating_point": "best-F1"}, {"head": "memory", "frame_discount": 1.0}]
)
def test_extend_refuses_a_setting_that_its_fit_does_not_read(stated):
    flat = {f"refit.{name}": value for name, value in stated.items()}
    with pytest.raises(attrbank.AttrbankError, match=f"on which {list(flat)[-1]} would have no effect"):
        honoured_settings(RefitSettings(**stated), flat)


def test_extend_is_keyed_by_the_settings_that_its_head_reads():
    stated = {"refit.head": "blend", "refit.frame_discount": 0.5, "refit.least_labels": 10}
    others = {"run.device": "cpu", "refit.operating_point": "default"}
    assert honoured_settings(RefitSettings(head="blend", frame_discount=0.5), stated | others) == stated
    assert honoured_settings(RefitSettings(frame_discount=0.5), {}) == {"refit.head": "linear"}


def test_the_card_and_the_report_give_the_rate_of_the_held_out_labels_and_its_own_headline(quick):
    bank = quick.reader
    hats, is_test = bank.labels[:, bank.index("hat")], bank.split == 2
    # As many yes as no in train, as where the unsure images were asked about.
    asked = [np.flatnonzero((bank.split == 0) & (hats == label))[:15] for label in (0, 1)]
    rows = np.concatenate([*asked, np.flatnonzero(is_test)])
    table = write_rows("new.csv", ["image", "cap"], zip(bank.names[rows], hats[rows], strict=True))
    head = attrbank.run_extend(table, bank=quick.bank)
    attrbank.export_model("model", from_key=head["key"])
    attrbank.write_report(from_key=head["key"])
    positives, rate = hats[is_test].sum(), 100 * hats[is_test].mean()
    card, page = (Path(name).read_text("utf-8") for name in ("model/README.md", "report.html"))
    assert f"| cap | {positives} | {rate:.2f} |" in card and f"<td>{positives}</td><td>{rate:.2f}</td>" in page
    found = attrbank.evaluate(head["key"], resamples=200)
    recall, (low, high) = found["attributes"]["cap"]["recall"], found["intervals"]["extended"]["test"]["recall"]
    assert head["metrics"]["extended"]["test"]["recall"] == pytest.approx(recall) and low <= recall <= high
    assert all("count all known labels together" in text for text in (card, page, "".join(head["remarks"])))
