"""`stage1.method=finetune`: the paper's way, in which the backbone is trained and GOAT steps it."""

from pathlib import Path

from attrbank.core.messages import needs_extra
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.staging import Staging
from attrbank.settings.values import within
from attrbank.store.result import Result
from attrbank.workflow.methods.method import Job, Method, Start
from attrbank.workflow.rounds import second_round


class FineTuning(Method):
    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        with needs_extra("Stage 1"):
            from attrbank.training.fit import train_model
        request = job.request
        is_chosen = bool(within(request.recipe, "model")) or "model.backbone" in request.assigned
        settings = second_round(start.first_round.location, job.settings) if start.first_round else job.settings
        train_model(job.dataset, settings, request.cache, output, scratch, is_chosen=is_chosen)

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        with needs_extra("Stage 2"):
            from attrbank.extraction.fine_tuned import extract_bank
            from attrbank.extraction.goat import Extraction
        with job.request.open_workers(default=1) as workers:
            extraction = Extraction(model, decoded_pixels(job.dataset, job.settings, job.request.cache), job.settings)
            extract_bank(output.absolute(), job.dataset, extraction, Staging(scratch.absolute()), workers)
