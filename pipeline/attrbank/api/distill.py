"""`distill`: a small network that is taught by a head."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, cast

from attrbank.api.options import FitOptions, HeadJson, PathLike, head_json, takes_options
from attrbank.core.messages import AttrbankError
from attrbank.data.further import read_further
from attrbank.report.tracking import track
from attrbank.resolve.resolver import bank_behind, parse_request
from attrbank.workflow.banks import choose_head
from attrbank.workflow.distill import obtain_student
from attrbank.workflow.footage import further_crops


class StudentAnswer(HeadJson):
    teacher: str
    images: dict[str, int]


@takes_options
def run_distill(*, images: PathLike | Sequence[PathLike] = (), **options: Unpack[FitOptions]) -> StudentAnswer:
    """Teach a small network the scores of the head that the options name, or find that student in the cache.

    It learns from the bank's training images, more crops of their tracks, and unlabelled crops in the folders `images`.
    Returns a refit's JSON, with the heads `teacher` and `student`. Its `key` serves `export` and `evaluate`.
    """
    request = parse_request(options)
    choice = choose_head(request)
    bank = bank_behind(request, choice.result.manifest)
    if bank is None:
        raise AttrbankError(f"The bank behind the head {choice.result.key} is not here. Name it with --bank.")
    folders = [Path(folder).expanduser() for folder in ([images] if isinstance(images, str | os.PathLike) else images)]
    of_tracks = further_crops(choice.data, bank)
    further = read_further(folders, of_tracks) if folders or of_tracks else None
    result, reused = obtain_student(request, choice, bank, further)
    track([result], choice.settings.run.log, request.cache.path)
    answer = head_json(result, reused, bank)
    return cast(StudentAnswer, {**answer, "teacher": choice.result.key, "resolved": choice.resolved})
