"""A fine-tuned model as a feature source, and stage 2's order of work: the un-augmented pass, GOAT, then the bank."""

from functools import partial, reduce
from pathlib import Path

import numpy as np

from attrbank.bank.builder import FeatureSource, Rows, build_bank
from attrbank.bank.format import Quantiser
from attrbank.bank.plan import loss_centroids, plan_views, planned_bytes
from attrbank.bank.writer import ArrayWriter
from attrbank.core.labels import TRAIN
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.execution.threads import batched
from attrbank.execution.workers import Workers
from attrbank.extraction.goat import Extraction, release_network
from attrbank.extraction.projection import Projection
from attrbank.extraction.staging import Staging
from attrbank.extraction.windows import WindowBuild
from attrbank.store.files import folder_size, warn_if_disk_is_short

SHARD_BATCHES = 32
PLAN = "plan"


class FineTunedSource(FeatureSource):
    """What the passes left in the staging files."""

    is_shared = False

    def __init__(self, projection: Projection, staging: Staging, shards: list[str]) -> None:
        self.projection, self.staging, self.shards = projection, staging, shards
        self.dim, self.pooled = projection.spec.feature_dim, staging.gather(shards, "pooled")
        self.trajectories: list[str] = []

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        return self.projection.features(attribute, np.load(self.pooled, mmap_mode="r")[images])

    def stage1(self, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
        logits = np.concatenate([self.staging.read(name, "logits") for name in self.shards])
        return {"logits": logits, "weight": self.projection.tensor("weight"), "bias": self.projection.tensor("bias")}

    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        low = reduce(np.minimum, (self.staging.read(name, "low") for name in self.shards))
        high = reduce(np.maximum, (self.staging.read(name, "high") for name in self.shards))
        return Quantiser.spanning(low, high, dtype)

    def augmented(self, attribute: int) -> Rows | None:
        if not self.trajectories:
            return None
        codes = np.concatenate([self.staging.read(name, str(attribute)) for name in self.trajectories])
        images, steps = self.staging.read(PLAN, str(attribute))
        assert len(codes) == len(images), "the staged rows differ from the plan"
        return Rows(codes, images, steps).take(np.argsort(steps, kind="stable"))

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        pooled = np.load(self.pooled, mmap_mode="r")
        writer.float16("images/pooled", pooled.shape, pooled.__getitem__)


def extract_bank(folder: Path, dataset: Dataset, extraction: Extraction, staging: Staging, workers: Workers) -> None:
    """Run stage 2 on a fine-tuned model, going on from what `staging` holds."""
    assert dataset.split is not None
    settings, projection = extraction.settings.stage2, Projection(extraction.model)
    spec = projection.spec
    needed = sum(planned_bytes(dataset.labels, dataset.split, settings, spec.feature_dim, spec.pooled_dim))
    advice = "Lower stage2.max_rows, or use --cache on a larger disk."
    warn_if_disk_is_short(folder, needed - folder_size(staging.folder), "Stage 2", advice)
    extraction = extraction.with_precision_settled(staging.folder)
    windows = None if settings.windows == "none" else WindowBuild(dataset, settings, staging, extraction.pixels)
    parts = batched(np.arange(len(dataset)), SHARD_BATCHES * settings.batch_size)
    shards = {f"plain-{number}": images for number, images in enumerate(parts)}
    tasks = {}
    for name, images in shards.items():
        boxes = windows.boxes_of(images) if windows and settings.window_features == "backbone" else None
        tasks[name] = partial(extraction.plain, images, dataset.split[images] == TRAIN, boxes)
    try:
        staging.fill(tasks, workers, "Un-augmented pass", "parts")
        source = FineTunedSource(projection, staging, list(shards))
        source.trajectories = _stage_trajectories(dataset, extraction, source, workers)
    finally:
        release_network()
    source.backbone = extraction.model.manifest.digest
    source.clipped = sum(int(staging.read(name, "clipped")) for name in source.trajectories)
    source.windows = windows.write(ArrayWriter(folder), shards, workers) if windows else None
    meta = build_bank(folder, dataset, source, settings, workers)
    log.info(f"{meta.clipped_share:.3%} of the stored values were clipped to the training range.")


def _stage_trajectories(
    dataset: Dataset, extraction: Extraction, source: FineTunedSource, workers: Workers
) -> list[str]:
    """Return the names of their staging files."""
    assert dataset.split is not None
    settings, labels, train = extraction.settings.stage2, dataset.labels, dataset.indices("train")
    plan, quantiser = plan_views(labels, dataset.split, settings), source.quantiser(dataset, settings.dtype)
    overall, by_label = loss_centroids(source.stage1(dataset, settings.seed)["logits"][train], labels[train])
    tasks = {
        f"trajectory-{number}": partial(
            extraction.trajectory,
            number=number,
            images=plan.view_images[views],
            labels=labels[plan.view_images[views]],
            kept=plan.kept[:, views],
            centroids=by_label if settings.centroid == "label" else np.stack([overall, overall], axis=1),
            quantiser=quantiser,
        )
        for number, views in enumerate(plan.trajectories)
    }
    source.staging.fill(tasks, workers, "GOAT" if settings.method == "goat" else "Control", "trajectories")
    source.staging.write(PLAN, {str(k): np.stack(plan.rows_of(k)) for k in range(labels.shape[1])})
    return list(tasks)
