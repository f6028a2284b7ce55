"""Seeded histories of commands, settings and label edits, each answer held to that of a cache with nothing else.

ATTRBANK_HISTORIES=300 runs more of them.
"""

import os
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import attrbank
from attrbank import AttrbankError
from attrbank.resolve.request import Request
from attrbank.settings.values import to_flat, without
from helpers import SMALL_NETWORK, labelled_folder, write_recipe

BASE = SMALL_NETWORK | {"model.feature_dim": 4, "stage1.batch_size": 8, "refit.steps": 5}
EARLY = {name: value for name, value in BASE.items() if not name.startswith("refit.")}
RECIPES = {"early.toml": EARLY, "base.toml": BASE, "bce.toml": BASE | {"refit.loss": "bce", "refit.lr": 1.0}}
ABLATIONS = [
    {},
    {},
    {"stage1.seed": 1},
    {"stage2.method": "control"},
    {"refit.steps": 7},
    {"stage2.passes": 0, "refit.seed": 1},
]
TABLES = ["a/labels.csv", "b/labels.txt"]

ABLATION = st.sampled_from(ABLATIONS)
TABLE = st.sampled_from([TABLES[0], *TABLES])
ANY_RECIPE = st.sampled_from(sorted(RECIPES))
alone = {}  # by table's content and settings: what `run` gives on an empty cache


def run_alone(table, flat):
    """The model's key, the bank's, the head's and its figures."""
    flat = without(flat, "run", "decorrelate") | {"data.name": "labels", "data.file": None}
    question = Path(table).read_text(), repr(sorted(flat.items()))
    if question not in alone:
        del flat["data.file"]
        with TemporaryDirectory() as cache:
            answer = attrbank.run_all(dataset=table, settings=flat, cache=cache, workers=1)
        alone[question] = answer["stage1"]["key"], answer["bank"], answer["key"], answer["metrics"]
    return alone[question]


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        shutil.rmtree("cache", ignore_errors=True)
        self.original = Path("labels.csv").read_text()
        self.edited = self.original.replace(",0\n", ",1\n", 1)
        Path(TABLES[0]).write_text(self.original)
        Path(TABLES[1]).write_text(self.edited)
        self.finished = []  # the questions that `run` has answered, which no later command may refuse

    def asked(self, table, recipe, ablation):
        options = {"dataset": table, "config": recipe, "settings": ablation, "workers": 1}
        return options, to_flat(Request.parse(options).settings())

    def later(self, command, table, recipe, ablation):
        """The command's answer, and that of a run alone with what was stated and what it says that it took."""
        options, flat = self.asked(table, recipe, ablation)
        is_finished = (Path(table).read_text(), without(flat, "data")) in self.finished
        try:
            answer = command(**options)
        except AttrbankError as error:
            assert not is_finished and ("`attrbank " in str(error) or "--from" in str(error)), error
            event("refused")
            return None, None
        taken = answer["resolved"]["settings"]
        assert not taken.keys() & (RECIPES.get(recipe, {}) | ablation).keys() and not (is_finished and taken)
        event("took settings" if taken else "exact")
        return answer, run_alone(table, flat | taken)

    @initialize(recipe=ANY_RECIPE, ablation=ABLATION)
    def first_run(self, recipe, ablation):
        self.run(TABLES[0], recipe, ablation)

    @rule(table=TABLE, recipe=ANY_RECIPE, ablation=ABLATION)
    def run(self, table, recipe, ablation):
        options, flat = self.asked(table, recipe, ablation)
        answer = attrbank.run_all(**options)
        assert (answer["stage1"]["key"], answer["bank"], answer["key"], answer["metrics"]) == run_alone(table, flat)
        self.finished.append((Path(table).read_text(), without(flat, "data")))

    @rule(table=TABLE, recipe=ANY_RECIPE, ablation=ABLATION)
    def stage1(self, table, recipe, ablation):
        options, flat = self.asked(table, recipe, ablation)
        assert attrbank.run_stage1(**options)["key"] == run_alone(table, flat)[0]

    @rule(table=TABLE, recipe=ANY_RECIPE, ablation=ABLATION)
    def stage2(self, table, recipe, ablation):
        answer, expected = self.later(attrbank.run_stage2, table, recipe, ablation)
        assert answer is None or answer["key"] == expected[1]

    @rule(table=TABLE, recipe=st.none() | ANY_RECIPE, ablation=ABLATION)
    def refit(self, table, recipe, ablation):
        answer, expected = self.later(attrbank.run_refit, table, recipe, ablation)
        assert answer is None or (answer["bank"], answer["key"], answer["metrics"]) == expected[1:]

    @rule(table=TABLE, recipe=st.none() | ANY_RECIPE, ablation=ABLATION)
    def export(self, table, recipe, ablation):
        answer, expected = self.later(partial(attrbank.export_model, "model"), table, recipe, ablation)
        assert answer is None or answer["heads"] == [expected[2]]

    @rule(table=TABLE, recipe=st.none() | ANY_RECIPE, ablation=ABLATION)
    def evaluate(self, table, recipe, ablation):
        answer, expected = self.later(partial(attrbank.evaluate, resamples=0), table, recipe, ablation)
        assert answer is None or answer["key"] == expected[2]

    @rule(table=st.sampled_from(TABLES))
    def edit_a_label(self, table):
        Path(table).write_text(self.edited if Path(table).read_text() == self.original else self.original)


def test_every_answer_is_that_of_a_cache_with_nothing_else_or_a_refusal():
    for folder in ("a", "b"):
        labelled_folder(Path(folder), count=24)
    Path("b/labels.csv").rename("labels.csv")
    for name, recipe in RECIPES.items():
        write_recipe(name, recipe)
    seeded = settings(
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
        max_examples=int(os.environ.get("ATTRBANK_HISTORIES", "4")),
        stateful_step_count=12,
    )
    run_state_machine_as_test(History, settings=seeded)
