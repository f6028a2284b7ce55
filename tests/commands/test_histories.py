"""Seeded histories of commands, settings and label edits, each answer held to that of a cache with nothing else.

Every history has each kind of step, in a random order. ATTRBANK_HISTORIES=300 runs more of them.
"""

import os
import random
import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

import attrbank
from attrbank import AttrbankError
from attrbank.resolve.request import Request
from attrbank.settings.values import to_flat, without
from helpers import SMALL_NETWORK, draw_images, labelled_folder, write_recipe, write_rows

BASE = SMALL_NETWORK | {"model.feature_dim": 4, "stage1.batch_size": 8, "refit.steps": 5}
RECIPES = {
    "base.toml": BASE,
    "frozen.toml": BASE | {"stage1.method": "frozen", "stage2.passes": 0, "refit.head": "memory"},
    "early.toml": without(BASE, "refit"),
    "bce.toml": BASE | {"refit.loss": "bce", "refit.lr": 1.0},
}
ABLATIONS = [
    {},
    {},
    {"stage1.seed": 1},
    {"stage2.method": "control"},
    {"refit.steps": 7},
    {"refit.head": "memory"},
    {"stage2.passes": 0, "refit.seed": 1},
]
TABLES = ["a/labels.csv", "b/labels.txt"]
CORRECTIONS = {
    "hat.csv": attrbank.relabel_bank,
    "bag.csv": attrbank.relabel_bank,
    "new": attrbank.add_to_bank,
}


class Expected(NamedTuple):
    cache: Path
    model: str
    bank: str
    head: str
    metrics: dict


class Oracle:
    """What `run`, and then some corrections and a refit, return on a cache of their own."""

    def __init__(self):
        self.known = {}

    def answer(self, table, flat, corrections=()):
        flat = without(flat, "run", "decorrelate") | {"data.name": "labels"}
        del flat["data.file"]
        return self._answer(table, flat, corrections)

    def _answer(self, table, flat, corrections):
        question = table, Path(table).read_text(), repr(sorted(flat.items())), corrections
        if question not in self.known:
            before = self._answer(table, flat, corrections[:-1]) if corrections else None
            cache = Path(f"alone/{len(self.known)}")
            if before:
                shutil.copytree(before.cache, cache)
                bank = CORRECTIONS[corrections[-1]](corrections[-1], from_key=before.bank, cache=cache)["key"]
                refit = {name: value for name, value in flat.items() if name.startswith("refit.")}
                head = attrbank.run_refit(from_key=bank, settings=refit, cache=cache, workers=1)
                model = before.model
            else:
                head = attrbank.run_all(dataset=table, settings=flat, cache=cache, workers=1)
                model = head["stage1"]["key"]
            self.known[question] = Expected(cache, model, head["bank"], head["key"], head["metrics"])
        return self.known[question]


class History:
    def __init__(self, seed, oracle, answered):
        self.random, self.oracle, self.answered = random.Random(seed), oracle, answered
        shutil.rmtree("cache", ignore_errors=True)
        self.original = Path("labels.csv").read_text()
        self.edited = self.original.replace(",0\n", ",1\n", 1)
        Path(TABLES[0]).write_text(self.original)
        Path(TABLES[1]).write_text(self.edited)
        self.edited_tables = set()
        self.finished = []  # the questions that `run` has answered, which no later command may refuse
        self.corrected = {}  # by a corrected bank's key: that of its first bank, and the corrections since
        self.last_run = TABLES[0], list(RECIPES)[seed % len(RECIPES)], self.random.choice(ABLATIONS)

    def play(self):
        steps = [self.run, self.stage1, self.stage2, self.refit, self.refit, self.export, self.evaluate]
        steps += [self.relabel, self.bank_add, self.clean, self.edit_a_label]
        self.random.shuffle(steps)
        self.run(*self.last_run)
        for step in steps:
            question = self.question()
            print(step.__name__, *question)  # shown if the test fails
            step(*question)

    def question(self):
        """Mostly what was last run, since questions drawn from nothing are mostly refused."""
        drawn = map(self.random.choice, (TABLES, list(RECIPES), ABLATIONS))
        return [old if self.random.random() < 0.8 else new for old, new in zip(self.last_run, drawn, strict=True)]

    def ask(self, name, command, table, recipe, ablation, can_force=True):
        """Return the command's answer, or None if it may refuse and does, and the settings that it went by."""
        options = {"dataset": table, "config": recipe, "settings": ablation}
        flat = to_flat(Request.parse(options).settings())
        is_finished = (Path(table).read_text(), without(flat, "data")) in self.finished
        is_forced = can_force and self.random.random() < 0.25
        try:
            answer = command(**options, **{"force": True} if is_forced else {})
        except AttrbankError as error:
            assert not is_finished and ("`attrbank " in str(error) or "--from" in str(error)), error
            assert self.corrected or name not in ("run", "stage1"), error
            return None, flat
        taken = answer.get("resolved", {}).get("settings", {})
        assert not taken.keys() & (RECIPES.get(recipe, {}) | ablation).keys() and not (is_finished and taken)
        assert not (is_forced and answer["reused"] and answer["key"] != answer.get("parent"))
        flat |= taken
        self.answered.update([name, flat["stage1.method"], flat["refit.head"], *["force"] * is_forced])
        return answer, flat

    def corrections_of(self, first_bank):
        return max((made for first, made in self.corrected.values() if first == first_bank), key=len, default=())

    def expected(self, table, flat):
        corrections = self.corrections_of(self.oracle.answer(table, flat).bank)
        self.answered.update(["corrected bank"] * bool(corrections))
        return self.oracle.answer(table, flat, corrections)

    def run(self, table, recipe, ablation):
        answer, flat = self.ask("run", partial(attrbank.run_all, workers=1), table, recipe, ablation)
        if answer:
            found = answer["stage1"]["key"], answer["bank"], answer["key"], answer["metrics"]
            assert found == self.expected(table, flat)[1:]
            self.finished.append((Path(table).read_text(), without(flat, "data")))
            self.last_run = table, recipe, ablation
            use = self.export if self.answered["export"] <= self.answered["evaluate"] else self.evaluate
            use(*self.last_run)  # later on, these two are mostly refused

    def stage1(self, table, *question):
        answer, flat = self.ask("stage1", attrbank.run_stage1, table, *question)
        assert answer is None or answer["key"] == self.oracle.answer(table, flat).model

    def stage2(self, table, *question):
        answer, flat = self.ask("stage2", partial(attrbank.run_stage2, workers=1), table, *question)
        assert answer is None or answer["key"] == self.oracle.answer(table, flat).bank

    def refit(self, table, recipe, ablation):
        refit = partial(attrbank.run_refit, workers=1)
        answer, flat = self.ask("refit", refit, table, self.random.choice([recipe, None]), ablation)
        assert answer is None or (answer["bank"], answer["key"], answer["metrics"]) == self.expected(table, flat)[2:]

    def export(self, table, recipe, ablation):
        export = partial(attrbank.export_model, "model", with_memory=True, overwrite=True)
        answer, flat = self.ask("export", export, table, self.random.choice([recipe, None]), ablation, False)
        assert answer is None or answer["heads"] == [self.expected(table, flat).head]

    def evaluate(self, table, recipe, ablation):
        evaluate = partial(attrbank.evaluate, resamples=0)
        answer, flat = self.ask("evaluate", evaluate, table, self.random.choice([recipe, None]), ablation, False)
        assert answer is None or answer["key"] == self.expected(table, flat).head

    def relabel(self, *_):
        self.correct("relabel", self.random.choice(["hat.csv", "bag.csv"]), *self.last_run)

    def bank_add(self, *_):
        self.correct("bank add", "new", *self.last_run)

    def correct(self, name, source, table, *question):
        answer, flat = self.ask(name, partial(CORRECTIONS[source], source), table, *question)
        if answer is None:
            return
        first, made = self.corrected.get(answer["parent"], (answer["parent"], ()))
        assert made == self.corrections_of(first), "the latest bank was passed over"
        self.corrected[answer["key"]] = first, (*made, source)
        self.finished.clear()
        if first == self.oracle.answer(table, flat).bank:
            assert answer["key"] == self.expected(table, flat).bank
        else:  # the labels of the data set's own file may be the very ones to correct
            assert table in self.edited_tables

    def clean(self, *_):
        keys = [result["key"] for result in attrbank.cache_status()["results"]]
        one = {"keys": [self.random.choice(sorted(keys))], "dependents": True}
        plan = attrbank.clean_cache(**self.random.choice([{}, one, one, {"everything": True}]), confirm=True)
        removed = {result["key"] for result in plan["remove"]} & set(keys)
        assert {result["key"] for result in attrbank.cache_status()["results"]} == set(keys) - removed
        self.corrected = {key: made for key, made in self.corrected.items() if key not in removed}
        if removed:
            self.answered.update(["clean"])
            self.finished.clear()
            self.run(*self.last_run)

    def edit_a_label(self, table, *_):
        Path(table).write_text(self.edited if Path(table).read_text() == self.original else self.original)
        self.edited_tables.add(table)


def test_every_answer_is_that_of_a_cache_with_nothing_else_or_a_refusal():
    for folder in ("a", "b"):
        labelled_folder(Path(folder), count=24)
    Path("b/labels.csv").rename("labels.csv")
    for name, recipe in RECIPES.items():
        write_recipe(name, recipe)
    write_rows("hat.csv", ["image", "hat"], [["images/4.png", 1], ["images/5.png", 0]])
    write_rows("bag.csv", ["image", "bag"], [["images/7.png", 1], ["images/9.png", "unknown"]])
    draw_images(Path("new"), ["x.png", "y.png"])
    write_rows("new/labels.csv", ["image", "hat", "bag"], [["x.png", 1, 0], ["y.png", 0, 1]])

    oracle, answered = Oracle(), Counter()
    for seed in range(int(os.environ.get("ATTRBANK_HISTORIES", "4"))):
        print("history", seed)
        History(seed, oracle, answered).play()
    commands = {"run", "stage1", "stage2", "refit", "export", "evaluate", "relabel", "bank add", "clean"}
    assert set(answered) == commands | {"force", "frozen", "finetune", "memory", "linear", "corrected bank"}


def test_a_correction_does_not_go_to_another_data_set_with_the_same_file_names():
    for folder in ("a", "b"):
        labelled_folder(Path(folder), count=24)
    attrbank.run_all(dataset="a/labels.csv", settings=RECIPES["frozen.toml"], workers=1)
    with pytest.raises(AttrbankError):
        attrbank.relabel_bank(write_rows("hat.csv", ["image", "hat"], [["images/4.png", 1]]), dataset="b/labels.csv")
