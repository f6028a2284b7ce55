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
    base: str
    model: str
    bank: str
    head: str
    metrics: dict


class Oracle:
    """What `run` returns with a copy of the answers file, on a cache that has nothing else."""

    def __init__(self):
        self.known, self.untouched = {}, {}

    def answer(self, table, flat):
        flat = without(flat, "run", "decorrelate") | {"data.name": "labels"}
        del flat["data.file"]
        answers = Path("cache.answers.sqlite").read_bytes()
        stages = table, Path(table).read_text(), repr(sorted(flat.items()))
        if (stages, answers) not in self.known:
            cache = Path(f"alone-{len(self.known)}")
            Path(f"{cache}.answers.sqlite").write_bytes(answers)
            for stage in ("features", "stage1", "stage2") if stages in self.untouched else ():  # only to save time
                if (self.untouched[stages] / stage).exists():
                    shutil.copytree(self.untouched[stages] / stage, cache / stage)
            head = attrbank.run_all(dataset=table, settings=flat, cache=cache, workers=1)
            self.untouched.setdefault(stages, cache)
            keys = head["stage2"]["key"], head["stage1"]["key"], head["bank"], head["key"]
            self.known[stages, answers] = Expected(*keys, head["metrics"])
        return self.known[stages, answers]


class History:
    def __init__(self, seed, oracle, answered):
        self.random, self.oracle, self.answered = random.Random(seed), oracle, answered
        shutil.rmtree("cache", ignore_errors=True)
        Path("cache.answers.sqlite").unlink(missing_ok=True)
        self.original = Path("labels.csv").read_text()
        self.edited = self.original.replace(",0\n", ",1\n", 1)
        Path(TABLES[0]).write_text(self.original)
        Path(TABLES[1]).write_text(self.edited)
        self.edited_tables = set()
        self.finished = []  # the questions that `run` has answered, which no later command may refuse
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
            assert name not in ("run", "stage1"), error
            return None, flat
        taken = answer.get("resolved", {}).get("settings", {})
        assert not taken.keys() & (RECIPES.get(recipe, {}) | ablation).keys() and not (is_finished and taken)
        assert not (is_forced and answer["reused"] and answer["key"] != answer.get("parent"))
        flat |= taken
        self.answered.update([name, flat["stage1.method"], flat["refit.head"], *["force"] * is_forced])
        return answer, flat

    def expected(self, table, flat):
        expected = self.oracle.answer(table, flat)
        self.answered.update(["corrected bank"] * (expected.bank != expected.base))
        return expected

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
        assert answer is None or answer["key"] == self.oracle.answer(table, flat).base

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
        if answer:
            self.finished.clear()  # the answers have changed, so the heads are to be fitted again
            # With an edited label file, the bank to correct is one that `run` would no longer give.
            assert table in self.edited_tables or answer["key"] == self.expected(table, flat).bank

    def clean(self, *_):
        keys = [result["key"] for result in attrbank.cache_status()["results"]]
        one = {"keys": [self.random.choice(sorted(keys))], "dependents": True}
        plan = attrbank.clean_cache(**self.random.choice([{}, one, one, {"everything": True}]), confirm=True)
        removed = {result["key"] for result in plan["remove"]} & set(keys)
        assert {result["key"] for result in attrbank.cache_status()["results"]} == set(keys) - removed
        if removed:
            self.answered.update(["clean"])
            self.finished.clear()
            self.run(*self.last_run)

    def edit_a_label(self, table, *_):
        Path(table).write_text(self.edited if Path(table).read_text() == self.original else self.original)
        self.edited_tables.add(table)


@pytest.mark.slow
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
