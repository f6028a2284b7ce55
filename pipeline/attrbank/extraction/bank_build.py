"""Stage 2's order of work: the un-augmented pass, the trajectories, then packing."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

import numpy as np

from attrbank.bank.format import BankMeta, Quantiser, WindowMeta
from attrbank.bank.plan import (
    Plan,
    loss_centroids,
    plain_images,
    plan_views,
    planned_bytes,
    planned_rows,
    stored_values,
    unlabelled_images,
)
from attrbank.bank.writer import ImageTable, finish_bank, start_bank, write_halves
from attrbank.core.labels import TRAIN
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import Workers
from attrbank.extraction.goat import Extraction, release_network
from attrbank.extraction.packing import HEAD, Packing
from attrbank.extraction.staging import Arrays, Staging, Tasks
from attrbank.extraction.window_build import WindowBuild
from attrbank.store.files import folder_size, warn_if_disk_is_short, writing_npy
from attrbank.store.records import SPEC, NetworkSpec

SHARD_BATCHES = 32
LEAST_ROUNDS, MOST_IN_TURN = 8, 8  # enough rounds to share work evenly and to show progress


class BankBuild:
    def __init__(
        self, dataset: Dataset, extraction: Extraction, staging: Staging, workers: Workers, output: Path
    ) -> None:
        assert dataset.split is not None
        self.dataset, self.extraction, self.workers, self.output = dataset, extraction, workers, output
        self.labels, self.split = dataset.labels, dataset.split
        self.staging, self.settings = staging, extraction.settings.stage2
        self.spec = extraction.model.read_json(SPEC, NetworkSpec)
        self.windows = None
        if self.settings.windows != "none":
            self.windows = WindowBuild(dataset, self.settings, self.staging, extraction.pixels)

    def run(self) -> None:
        needed = sum(planned_bytes(self.labels, self.split, self.settings, self.spec.feature_dim, self.spec.pooled_dim))
        advice = "Lower stage2.max_rows, or use --cache on a larger disk."
        warn_if_disk_is_short(self.output, needed - folder_size(self.staging.folder), "Stage 2", advice)
        self.extraction = self.extraction.with_precision_settled(self.staging.folder)
        plan = plan_views(self.labels, self.split, self.settings)
        try:
            shards = self._plain_pass()
            logits = np.concatenate([self.staging.read(name, "logits") for name in shards])
            low = reduce(np.minimum, (self.staging.read(name, "low") for name in shards))
            high = reduce(np.maximum, (self.staging.read(name, "high") for name in shards))
            quantiser = Quantiser.spanning(low, high, self.settings.dtype)
            trajectories = self._trajectories(plan, logits, quantiser)
        finally:
            release_network()
        start_bank(self.output)
        clipped = self._pack(plan, self._gather_pooled(list(shards)), trajectories, quantiser)
        windows = self.windows.write(self.output, shards, self._stage) if self.windows else None
        self._finish(logits, quantiser, clipped, windows)

    def _stage(self, tasks: Tasks, description: str, unit: str) -> None:
        """Run the tasks whose staging file is not there yet."""
        names = [name for name in tasks if not self.staging.has(name)]
        if len(names) < len(tasks):
            log.info(f"Resuming: {len(tasks) - len(names)} of {len(tasks)} {unit} are done.")
        # A worker that takes several at once can write one while it computes the next.
        size = min(max(len(names) // (self.workers.count * LEAST_ROUNDS), 1), MOST_IN_TURN)
        groups = [{name: tasks[name] for name in names[start : start + size]} for start in range(0, len(names), size)]
        pending = [partial(self.staging.run, group) for group in groups]
        self.workers.run(pending, description, unit if size == 1 else f"sets of {size} {unit}", fresh=True)

    def _plain_pass(self) -> dict[str, np.ndarray]:
        """The staging files of the un-augmented pass, with their images."""
        size = SHARD_BATCHES * self.settings.batch_size
        parts = np.split(np.arange(len(self.labels)), range(size, len(self.labels), size))
        shards = {f"plain-{number}": images for number, images in enumerate(parts)}
        windows = self.windows if self.settings.window_features == "backbone" else None
        tasks: dict[str, Callable[[], Arrays]] = {HEAD: self.extraction.head}
        for name, images in shards.items():
            boxes = windows.boxes_of(images) if windows else None
            tasks[name] = partial(
                self.extraction.plain, images=images, is_train=self.split[images] == TRAIN, boxes=boxes
            )
        self._stage(tasks, "Un-augmented pass", "parts")
        return shards

    def _trajectories(self, plan: Plan, logits: np.ndarray, quantiser: Quantiser) -> list[str]:
        train = self.split == TRAIN
        overall, by_label = loss_centroids(logits[train], self.labels[train])
        tasks = {
            f"trajectory-{number}": partial(
                self.extraction.trajectory,
                number=number,
                images=plan.view_images[views],
                labels=self.labels[plan.view_images[views]],
                kept=plan.kept[:, views],
                centroids=by_label if self.settings.centroid == "label" else np.stack([overall, overall], axis=1),
                quantiser=quantiser,
            )
            for number, views in enumerate(plan.trajectories)
        }
        self._stage(tasks, "GOAT" if self.settings.method == "goat" else "Control", "trajectories")
        return list(tasks)

    def _gather_pooled(self, shards: list[str]) -> Path:
        path, shape = self.staging.folder / "pooled.npy", (len(self.labels), self.spec.pooled_dim)
        with writing_npy(path, shape, "float32") as file:
            for name in shards:
                file.write(self.staging.read(name, "pooled").tobytes())
        write_halves(self.output, "images/pooled", shape, np.load(path, mmap_mode="r").__getitem__)
        return path

    def _pack(self, plan: Plan, pooled: Path, trajectories: list[str], quantiser: Quantiser) -> int:
        held_out = np.flatnonzero(self.split != TRAIN)
        packing = Packing(self.output, self.staging, pooled, trajectories, held_out, self.spec.projection == "bn-relu")
        tasks = []
        for attribute in range(self.labels.shape[1]):
            plain = plain_images(self.labels, self.split, attribute, self.settings)
            unlabelled = unlabelled_images(self.labels, self.split, attribute, self.settings)
            images, steps = plan.rows_of(attribute)
            labels = self.labels[images, attribute]
            tasks.append(
                partial(packing.pack, attribute, quantiser.of(attribute), plain, unlabelled, images, steps, labels)
            )
        clipped = sum(self.workers.run(tasks, "Packing", "attributes", fresh=True))
        return clipped + sum(int(self.staging.read(name, "clipped")) for name in trajectories)

    def _finish(self, logits: np.ndarray, quantiser: Quantiser, clipped: int, windows: WindowMeta | None) -> None:
        dataset, rows = self.dataset, planned_rows(self.labels, self.split, self.settings)
        meta = BankMeta(
            attributes=dataset.attributes,
            groups=dataset.groups,
            exclusive=dataset.exclusive,
            feature="attribute",
            feature_dim=self.spec.feature_dim,
            dtype=self.settings.dtype,
            backbone=self.extraction.model.manifest.digest,
            rows=rows,
            windows=windows,
            clipped_share=clipped / stored_values(rows, int((self.split != TRAIN).sum()), self.spec.feature_dim),
        )
        log.info(f"{meta.clipped_share:.3%} of the stored values were clipped to the training range.")
        images = ImageTable.of(dataset)
        classifier = self.staging.read(HEAD, "weight"), self.staging.read(HEAD, "bias")
        finish_bank(self.output, meta, images, quantiser, logits, classifier)
