"""`run.log`: stage 1's curves, and every head's settings and metrics, sent to a tracker."""

import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from attrbank.core.messages import log, needs_extra
from attrbank.core.text import redacted
from attrbank.heads.head import read_meta
from attrbank.settings.values import assignment, within
from attrbank.store.keys import settings_of
from attrbank.store.kinds import sections_of
from attrbank.store.records import HISTORY, Epoch, read_metrics
from attrbank.store.result import Result, without_paths

LOGS = "logs"


@dataclass(frozen=True)
class _Record:
    name: str  # such as refit-3c101c2f9ab0
    settings: dict[str, str]
    metrics: dict[str, float] = field(default_factory=dict)  # by such names as refit/test/mA
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # steps and values


def _to_mlflow(record: _Record, folder: Path) -> None:
    """Log to the store that MLFLOW_TRACKING_URI names, or else to a database in `folder`."""
    # Its own limits would hold a run for minutes while a server is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    with needs_extra("run.log=mlflow", "mlflow"):
        from mlflow import MlflowClient
        from mlflow.entities import Metric, Param
    local = f"sqlite:///{folder.absolute().as_posix()}/mlflow.db"
    client = MlflowClient(os.environ.get("MLFLOW_TRACKING_URI") or local)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "attrbank")
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    for earlier in client.search_runs([experiment], f"attributes.run_name = '{record.name}'"):
        client.delete_run(earlier.info.run_id)  # a result that is logged again must not show twice
    run, now = client.create_run(experiment, run_name=record.name).info.run_id, int(1000 * time.time())
    curves = {name: [(0, value)] for name, value in record.metrics.items()} | record.curves
    points = [Metric(name, value, now, step) for name, curve in curves.items() for step, value in curve]
    client.log_batch(run, points, [Param(*setting) for setting in record.settings.items()])
    client.set_terminated(run)


def _to_tensorboard(record: _Record, folder: Path) -> None:
    """Write TensorBoard's event files with tensorboardX, which needs no torch."""
    with needs_extra("run.log=tensorboard", "tensorboard"):
        from tensorboardX import SummaryWriter
        from tensorboardX.summary import hparams
    run = folder / "tensorboard" / record.name
    shutil.rmtree(run, ignore_errors=True)  # a result that is logged again must not show twice
    with SummaryWriter(str(run)) as writer:
        for summary in hparams(record.settings, record.metrics):
            writer.file_writer.add_summary(summary)
        for name, value in record.metrics.items():
            writer.add_scalar(name, value, 0)
        for name, points in record.curves.items():
            for step, value in points:
                writer.add_scalar(name, value, step)


SENDERS = {"tensorboard": _to_tensorboard, "mlflow": _to_mlflow}


def track(results: Iterable[Result], logger: str, cache: Path) -> None:
    """Send results to the tracker that `run.log` names. One that fails is reported, and never ends a run."""
    if logger == "none":
        return
    try:
        (cache / LOGS).mkdir(parents=True, exist_ok=True)
        for result in results:
            SENDERS[logger](_record(result), cache / LOGS)
    except Exception as error:  # each tracker and its server fail in their own ways
        log.warning(
            redacted(f"run.log={logger} failed ({str(error).strip()[:300]} ). ")
            + "The results are in the cache, and the same command logs them again."
        )


def _record(result: Result) -> _Record:
    manifest = result.manifest
    own = within(without_paths(settings_of(manifest)), *sections_of(manifest.stage))
    settings = {name: assignment(name, value).partition("=")[2] for name, value in own.items()}
    name = f"{manifest.stage}-{result.key}"
    if manifest.kind == "model":
        epochs = list(enumerate(result.read_json(HISTORY, list[Epoch]), 1))
        curves = {
            "stage1/train_loss": [(number, epoch.train_loss) for number, epoch in epochs],
            "stage1/val_loss": [(number, epoch.val_loss) for number, epoch in epochs if epoch.val_loss is not None],
        }
        return _Record(name, settings, curves=curves)
    metrics = {
        f"{head}/{split}/{metric}": value
        for head, splits in read_metrics(result).metrics.items()
        for split, values in splits.items()
        for metric, value in values.items()
        if value is not None
    }
    return _Record(name, settings, metrics, {"refit/loss": read_meta(result).curve})
