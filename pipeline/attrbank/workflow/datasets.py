"""Reading the data set that a command names, as it stands."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from attrbank.answers.file import AnswersFile
from attrbank.answers.pictures import box_cuts, new_cuts
from attrbank.core.messages import AttrbankError
from attrbank.core.text import is_video_name
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.tables.discovery import has_label_file
from attrbank.resolve.datasets import LEARNS_FROM_ANSWERS_ALONE, Current
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import images_of_last_result
from attrbank.settings.schema import Settings, check_conflicts
from attrbank.workflow.stages import METHODS
from attrbank.workflow.tracking import finder


def prepare_dataset(request: Request, settings: Settings, root: Path | None = None) -> Current:
    """Read the data set that the stages are to run on, and record its phrases and the splits that were drawn."""
    check_conflicts(settings)
    method = METHODS[settings.stage1.method]
    method.check(settings)
    features = method.frozen_features and partial(method.frozen_features, request, settings)
    _check_has_labels_to_train_on(request, settings)
    known = images_of_last_result(request.cache, settings.data.name)
    current = Current.read(
        request, settings, root or request.root(settings), known, features, find=finder(request, settings)
    )
    current.remember()
    remember_boxes(request.answers, current.whole)
    return current


def remember_boxes(file: AnswersFile, dataset: Dataset) -> None:
    """Record the boxes in photos, so that one which moves a little keeps its split and the questions about it."""
    if dataset.boxes is not None and dataset.digests:
        file.append(new_cuts(file, box_cuts(file, digest_images(dataset), np.arange(len(dataset)))))


def _check_has_labels_to_train_on(request: Request, settings: Settings) -> None:
    """A backbone is never fine-tuned on answers, or each new answer would have it trained again."""
    record, path = request.record, request.dataset_path
    if not (record and record.phrases and path) or settings.stage1.method in LEARNS_FROM_ANSWERS_ALONE:
        return
    if is_video_name(path.name) or (path.is_dir() and not has_label_file(path, settings.data)):
        save = replace(request, configs=(), assigned={}).command("bank labels")
        raise AttrbankError(
            f"This recipe trains a backbone on a label file, and {request.dataset} has only phrases and answers. "
            f"Write those as a table with `{save} --out labels.csv`, and give that to --dataset."
        )


def answered_dataset(request: Request) -> Dataset:
    """Read the data set that a request names, with the labels that stand. It records nothing."""
    settings = request.settings()
    return Current.read(request, settings, request.root(settings), find=finder(request, settings)).answered()
