"""A student of a head: its images, its teacher's scores, its training, and the head that holds its network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, UNKNOWN
from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.data.copies import HASH_BYTES, perceptual_hash
from attrbank.data.dataset import Dataset
from attrbank.data.further import safe_to_learn
from attrbank.data.images import resized
from attrbank.evaluation.operating import OperatingPoint
from attrbank.evaluation.scores import score, score_baselines
from attrbank.execution.progress import Progress
from attrbank.execution.workers import threaded_map, usable_cores
from attrbank.heads.head import Head, point_of
from attrbank.heads.student import student_head
from attrbank.inference.engines.choose import Needs
from attrbank.inference.predict import Runner
from attrbank.inference.scoring import run_on_rows
from attrbank.network.download import weights_digest
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice
from attrbank.settings.schema import ModelSettings, Settings
from attrbank.store.files import file_digest, replacing, warn_if_disk_is_short, writing_npy
from attrbank.store.keys import head_draft
from attrbank.store.known_images import KnownImages
from attrbank.store.records import WEIGHTS
from attrbank.store.result import Inputs, Result
from attrbank.workflow.images import bundle_of, own_images

MATCHED_IMAGES = 2000  # of train, on which a student with no validation is matched to its teacher


def obtain_student(request: Request, choice: Choice, bank: Result, further: Dataset | None) -> tuple[Result, bool]:
    """Distil the head of `choice`, or return its cached student, and whether that was reused."""
    distillation = _Distillation(request, choice, BankReader(bank), further)
    taken = distillation.further  # the key needs these, since folders' names decide which offered images are left out
    weights = weights_digest(ModelSettings(choice.settings.distill.backbone, choice.settings.distill.pretrained))
    inputs = Inputs(
        teacher=choice.result.manifest.digest, unlabelled=taken.image_digest if taken else None, weights=weights
    )
    draft = head_draft("distill", bank, choice.settings, inputs)
    return request.cache.produce(draft, distillation.build, request.force)


@dataclass(frozen=True)
class _Distillation:
    """Its rows are the bank's training images, and then the further ones."""

    request: Request
    choice: Choice
    bank: BankReader
    offered: Dataset | None

    @property
    def settings(self) -> Settings:
        return self.choice.settings

    @cached_property
    def teacher(self) -> Head:
        return Head.read(self.choice.result)

    @cached_property
    def point(self) -> OperatingPoint:
        return point_of([self.teacher], self.teacher.scores, "default", calibrate=True)

    @cached_property
    def train(self) -> np.ndarray:
        return np.flatnonzero(self.bank.split == TRAIN)

    @cached_property
    def open_banked(self) -> Callable[[int], Image.Image]:
        return own_images(self.choice.data, self.bank.result, self.teacher.scores, "A student learns from").open

    @cached_property
    def known(self) -> KnownImages | None:
        return self.choice.data.images_of(self.bank.result)

    @cached_property
    def further(self) -> Dataset | None:
        if self.offered is None:
            return None
        if self.known is None or not self.teacher.meta.runs_on_images:
            raise AttrbankError("This head reads imported features, so it cannot score --images. Leave them out.")
        hashes = self.known.hashes
        if hashes is None:
            hashes = np.zeros((len(self.bank.split), 2, HASH_BYTES), np.uint8)
            for row in self.bank.held_out.tolist():
                hashes[row] = perceptual_hash(self.open_banked(row))
        safe = safe_to_learn(self.offered, replace(self.known, hashes=hashes), self.settings.data.name)
        if len(safe) > (most := self.settings.distill.max_images):
            log.info(f"Taking {most:,} of {len(safe):,} further images at random. distill.max_images takes more.")
        return safe.take_images(np.arange(min(most, len(safe))))

    def image(self, row: int) -> Image.Image:
        if row < len(self.train):
            return self.open_banked(int(self.train[row]))
        assert self.further
        return self.further.image(row - len(self.train))

    def build(self, output: Path, scratch: Path) -> None:
        with needs_extra("distill"):
            from attrbank.network.factory import save_network
            from attrbank.training import student as training
        teacher, held_out = self.teacher, self.teacher.scores.images
        spec = training.describe_student(self.settings.distill, teacher.meta.attributes)
        dataset = self._dataset()
        logits = self._teachers_logits(len(dataset), scratch / "teacher.npy")
        pixels = self._decoded(self.image, np.arange(len(dataset)), scratch / "train.npy")
        unseen_pixels = self._decoded(self.open_banked, held_out, scratch / "held-out.npy")
        further = len(dataset) - len(self.train)
        network = training.train_student(spec, pixels, dataset, further, logits, self.point, self.settings, scratch)
        held_out_logits = training.student_logits(network, unseen_pixels, np.arange(len(held_out)))
        sample = at_most(np.arange(len(self.train)), MATCHED_IMAGES, [0])
        in_train = training.student_logits(network, pixels, sample), logits[sample]
        head = student_head(teacher, self.point, held_out_logits, in_train)
        slope, intercept = np.transpose(head.meta.calibration)
        training.calibrate_baseline(network, np.column_stack([slope, intercept + slope * head.tensors["bias"]]))
        save_network(network, output)
        counts = {"training": len(self.train), "further": further}
        head = head.noting([], {"images": counts}, backbone=file_digest(output / WEIGHTS))
        head.write(output, score_baselines(head.scores) | {"teacher": score(teacher.scores, teacher.scores.logits)})
        if seen := self._seen():
            seen.anonymous().write(output)

    def _dataset(self) -> Dataset:
        """Describe the rows to the trainer. Labels count where the bank has them."""
        attributes, added = self.teacher.meta.attributes, len(self.further or ())
        labels = np.full((len(self.train) + added, len(attributes)), UNKNOWN, np.int8)
        for column, name in enumerate(attributes):
            if name in self.bank.meta.attributes:
                labels[: len(self.train), column] = self.bank.labels[self.train, self.bank.index(name)]
        identities = self.bank.identities
        people = None if identities is None else np.concatenate([identities[self.train], np.full(added, -1)])
        split = np.full(len(labels), TRAIN, np.int8)
        return Dataset(Path(), [""] * len(labels), labels, attributes, split, identities=people)

    def _teachers_logits(self, count: int, path: Path) -> np.ndarray:
        """Take them from the bank where it has the features, and else from the teacher's network, if it has one."""
        if path.exists():
            return np.load(path)
        logits = np.full((count, len(self.teacher.meta.attributes)), np.nan, np.float32)
        logits[: len(self.train)] = self.teacher.logits_in(self.bank, self.train)
        missing = np.flatnonzero(np.isnan(logits).any(axis=1))
        if len(missing) and self.teacher.meta.runs_on_images:
            bundle = bundle_of(self.request, self.choice.result, [self.teacher], self.point)
            runner = Runner.of(bundle, self.settings.run, Needs(streams=True))
            logits[missing] = run_on_rows(runner, self.image, missing, "Asking the teacher")[0]
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.save(file, logits)
        return logits

    def _decoded(self, open_image: Callable[[int], Image.Image], rows: np.ndarray, path: Path) -> np.ndarray:
        size = self.settings.distill.height, self.settings.distill.width
        shape = (len(rows), *size, 3)
        if not len(rows):
            return np.empty(shape, np.uint8)
        if not path.exists():
            warn_if_disk_is_short(path.parent, int(np.prod(shape)), "The decoded images", "Use --cache elsewhere.")
            decoded = threaded_map(lambda row: resized(open_image(row), *size), rows.tolist(), usable_cores())
            with (
                replacing(path) as temporary,
                writing_npy(temporary, shape, "uint8") as file,
                Progress("Decoding", len(rows), "images") as bar,
            ):
                for pixels in decoded:
                    file.write(pixels.tobytes())
                    bar.update()
        return np.load(path, mmap_mode="r")

    def _seen(self) -> KnownImages | None:
        """The teacher's images, those that it learnt from if it is a student too, and the further ones."""
        known = KnownImages.read(self.choice.result) or self.known
        if known is None or not self.further:
            return known
        further = KnownImages(self.further.row_digests(), np.full(len(self.further), TRAIN, known.split.dtype))
        return known.anonymous().joined(further, np.arange(len(self.further)))
