"""`run.log`: stage 1's curves, and every head's settings and figures, sent to a tracker."""

from collections.abc import Iterable
from pathlib import Path

from attrbank.core.log import log
from attrbank.core.text import redacted
from attrbank.heads.head import read_meta
from attrbank.report.loggers import to_mlflow, to_tensorboard
from attrbank.report.loggers.record import Record
from attrbank.settings.values import assignment, within
from attrbank.store.keys import settings_of
from attrbank.store.kinds import sections_of
from attrbank.store.manifest import without_paths
from attrbank.store.records import HISTORY, Epoch, read_figures
from attrbank.store.result import Result

SENDERS = {"tensorboard": to_tensorboard.send, "mlflow": to_mlflow.send}
LOGS = "logs"


def track(results: Iterable[Result], logger: str, cache: Path) -> None:
    """A tracker that fails is reported and given up. It never ends a run."""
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


def _record(result: Result) -> Record:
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
        return Record(name, settings, curves=curves)
    figures = {
        f"{head}/{split}/{metric}": value
        for head, splits in read_figures(result).metrics.items()
        for split, metrics in splits.items()
        for metric, value in metrics.items()
        if value is not None
    }
    return Record(name, settings, figures, {"refit/loss": read_meta(result).curve})
