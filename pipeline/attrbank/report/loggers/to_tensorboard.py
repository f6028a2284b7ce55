"""TensorBoard's event files, in the cache's logs/tensorboard. tensorboardX writes them without torch."""

import shutil
from pathlib import Path

from attrbank.core.errors import needs_extra
from attrbank.report.loggers.record import Record


def send(record: Record, folder: Path) -> None:
    with needs_extra("run.log=tensorboard", "tensorboard"):
        from tensorboardX import SummaryWriter
        from tensorboardX.summary import hparams
    run = folder / "tensorboard" / record.name
    shutil.rmtree(run, ignore_errors=True)  # a result that is logged again must not show twice
    with SummaryWriter(str(run)) as writer:
        for summary in hparams(record.settings, record.figures):
            writer.file_writer.add_summary(summary)
        for name, value in record.figures.items():
            writer.add_scalar(name, value, 0)
        for name, points in record.curves.items():
            for step, value in points:
                writer.add_scalar(name, value, step)
