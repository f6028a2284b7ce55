from pathlib import Path

import pytest

import attrbank
from attrbank.report import tracking
from attrbank.store.records import HISTORY, Epoch
from attrbank.store.result import Result
from helpers import cli


def logged(tiny, logger):
    """The head's answer, and stage 1's training losses."""
    head = attrbank.run_all(**tiny.with_settings({"run.log": logger}))
    return head, [epoch.train_loss for epoch in Result.open(tiny.model).read_json(HISTORY, list[Epoch])]


def test_tensorboard_reads_our_metrics_back(tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def values(run, tag):
        (folder,) = Path("cache/logs").glob(f"*/{run}")
        return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]

    for _ in range(2):  # a result that is logged again stands once
        head, losses = logged(tiny, "tensorboard")
    assert values(f"stage1-{tiny.model.name}", "stage1/train_loss") == pytest.approx(losses)
    assert values(f"refit-{head['key']}", "refit/test/mA") == pytest.approx([head["metrics"]["refit"]["test"]["mA"]])


@pytest.mark.slow
def test_mlflow_reads_our_metrics_back(tiny, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('runs.db').absolute()}")
    from mlflow import MlflowClient

    for _ in range(2):
        head, losses = logged(tiny, "mlflow")
    client = MlflowClient()
    found = client.search_runs([client.get_experiment_by_name("attrbank").experiment_id], order_by=["run_name"])
    refit, stage1 = found
    assert refit.data.metrics["refit/test/mA"] == head["metrics"]["refit"]["test"]["mA"]
    assert refit.data.params["refit.steps"] == "60"
    assert [each.value for each in client.get_metric_history(stage1.info.run_id, "stage1/train_loss")] == losses


def test_a_logger_that_fails_ends_no_run(tiny, monkeypatch):
    monkeypatch.setitem(tracking.SENDERS, "mlflow", lambda *_: 1 / 0)
    assert "run.log=mlflow failed" in cli("refit", "--bank", tiny.bank, "--set", "run.log=mlflow").stderr
