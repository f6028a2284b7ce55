"""What the command line prints, and what it keeps for --verbose."""

import signal
import sys
from importlib import import_module

import attrbank
from helpers import cli, refusal


def test_the_users_model_comes_before_the_baselines(tiny):
    lines = cli("refit", "--from", tiny.result["key"]).stdout.splitlines()
    assert lines[0].startswith("your model")
    own, baselines = lines[1 : lines.index("baselines")], lines[lines.index("baselines") + 1 : lines.index("")]
    metrics = tiny.result["metrics"]["refit"]
    assert own[0].split() == ["refit", "val", *(f"{value:.2f}" for value in metrics["val"].values())]
    assert {line.split()[0] for line in own} == {"refit"}
    assert {line.split("  ")[1] for line in baselines if line.startswith("  ")} == {"stage 1", "prior shift"}


def test_details_are_logged_only_with_verbose(quick):
    command = "refit", "--from", quick.result["key"]
    assert "Blend:" in cli(*command, "--verbose").stderr
    assert "Blend:" not in cli(*command).output


def test_a_missing_module_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    monkeypatch.setitem(vars(attrbank), "cache_status", lambda **_: import_module("timm"))
    assert 'timm is needed and not installed. Run `pip install ".[train]"` in your clone' in refusal("status")


def test_a_command_restores_the_handler_of_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    cli("status")
    cli("show", "absent", status=1)
    assert signal.getsignal(signal.SIGTERM) == before
