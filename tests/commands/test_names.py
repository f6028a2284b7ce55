import pytest

import attrbank
from helpers import cli, refusal


def test_a_name_serves_wherever_a_key_does_until_its_result_goes(tiny):
    key = tiny.result["key"]
    cli("name", key[:6], "baseline")
    cli("name", tiny.bank.name, "my-bank")
    other = attrbank.run_refit(bank="my-bank", settings={"refit.steps": 3})
    assert other["bank"] == tiny.bank.name == attrbank.run_refit(from_key="my-bank")["bank"]
    assert attrbank.evaluate(other["key"], against="baseline", resamples=0) == attrbank.evaluate(
        other["key"], against=key, resamples=0
    )
    assert "--force" in refusal("name", other["key"], "baseline")
    assert all("cannot be a name" in refusal("name", key, name) for name in ("../up", "beef"))
    shown = attrbank.show_result("baseline")
    assert (shown["key"], shown["metrics"], shown["changed"]["refit.steps"]) == (key, tiny.result["metrics"], 60)
    assert [each["key"] for each in shown["lineage"]] == [tiny.bank.name, tiny.model.name]
    assert "refit.steps=60" in cli("show", "baseline").stdout
    cli("clean", "baseline", "--yes")
    assert attrbank.name_result(other["key"], "baseline")["was"] is None


@pytest.mark.slow
def test_status_says_how_heads_differ_and_sorts_and_filters_them(tiny):
    heads = {steps: attrbank.run_refit(**tiny.with_settings({"refit.steps": steps})) for steps in (1, 9, 60)}
    figures = {steps: head["metrics"]["refit"]["val"]["mA"] for steps, head in heads.items()}
    rows = attrbank.cache_status(sort="mA", where=["stage=refit"])["results"]
    best_first = sorted(figures, key=figures.get, reverse=True)
    assert [(row["differs"], row["val"]["mA"]) for row in rows] == [
        ({"refit.steps": n}, figures[n]) for n in best_first
    ]
    assert [row["key"] for row in attrbank.cache_status(where=["refit.steps<5"])["results"]] == [heads[1]["key"]]
    assert "refit.steps" in refusal("status", "--sort", "refit.step")
