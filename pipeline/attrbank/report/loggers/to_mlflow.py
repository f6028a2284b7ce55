"""MLflow: the server or store that MLFLOW_TRACKING_URI names, or else a database in the cache's logs."""

import os
import time
from pathlib import Path

from attrbank.core.errors import needs_extra
from attrbank.report.loggers.record import Record

EXPERIMENT = "attrbank"


def send(record: Record, folder: Path) -> None:
    # Its own limits would hold a run for minutes while a server is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    with needs_extra("run.log=mlflow", "mlflow"):
        from mlflow import MlflowClient
        from mlflow.entities import Metric, Param
    client = MlflowClient(
        os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder.absolute().as_posix()}/mlflow.db"
    )
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    for earlier in client.search_runs([experiment], f"attributes.run_name = '{record.name}'"):
        client.delete_run(earlier.info.run_id)  # a result that is logged again must not show twice
    run, now = client.create_run(experiment, run_name=record.name).info.run_id, int(1000 * time.time())
    curves = {name: [(0, value)] for name, value in record.figures.items()} | record.curves
    metrics = [Metric(name, value, now, step) for name, points in curves.items() for step, value in points]
    client.log_batch(run, metrics, [Param(*setting) for setting in record.settings.items()])
    client.set_terminated(run)
