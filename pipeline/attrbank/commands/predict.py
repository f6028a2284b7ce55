"""`predict`: run an export on files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrbank.commands.options import PathLike
from attrbank.commands.outputs import check_output
from attrbank.core.errors import AttrbankError
from attrbank.inference.bundle import Bundle
from attrbank.inference.model import BATCH_SIZE, Runner, open_export, run_settings
from attrbank.inference.predict import Record, Stream
from attrbank.inference.sources import frames_of


def predict_files(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    boxes: PathLike | None = None,
    batch_size: int = BATCH_SIZE,
    device: str = "auto",
    precision: str = "auto",
    on_record: Callable[[Record], None] | None = None,
) -> dict[str, Any]:
    """Predict for files, folders and list files. Unreadable images are logged and skipped.

    Records go to `out` (.csv or .jsonl), or else to `on_record`, or else into the result's `predictions`.
    Gives the numbers `predicted` and `failed`, and the first 100 `failures`.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(item) for item in inputs]
    if out and Path(out).suffix.lower() not in (".csv", ".jsonl"):
        raise AttrbankError(f"The output {out} must end in .csv or .jsonl.")
    if out:
        check_output(out, [*paths, boxes])
    bundle = Bundle.of_export(open_export(model))
    frames = frames_of(paths, Path(boxes) if boxes else None)
    return Stream(Runner.of(bundle, run_settings(device, precision)), batch_size).deliver(
        frames, Path(out) if out else None, bool(boxes), on_record
    )
