"""GOAT's trajectories as staging files, whatever is stepped along them: a backbone, or queries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from attrbank.bank.builder import FeatureRows, FeatureSource
from attrbank.bank.format import Quantiser
from attrbank.bank.plan import TRAJECTORY, loss_centroids, plan_views
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import Workers
from attrbank.extraction.staging import Arrays, Staging
from attrbank.settings.schema import Stage2Settings

PLAN, CLIPPED = "plan", "clipped"


@dataclass(frozen=True)
class Trajectory:
    """One descent from stage 1's weights."""

    rng: np.random.Generator
    images: np.ndarray  # (views,)
    labels: np.ndarray  # (views, attributes)
    kept: np.ndarray  # bool (attributes, views): whether the view becomes a row of that attribute
    centroids: np.ndarray  # (attributes, 2)
    quantiser: Quantiser

    def staged(self, codes: np.ndarray, clipped: int) -> Arrays:
        """Lay out the codes of the kept views, which are in order of attribute and then of view."""
        rows = np.split(codes, self.kept.sum(axis=1).cumsum()[:-1])
        return {str(attribute): part for attribute, part in enumerate(rows)} | {CLIPPED: np.array(clipped)}


@dataclass(frozen=True)
class Trajectories:
    staging: Staging
    names: list[str]

    @classmethod
    def run(
        cls,
        descend: Callable[[Trajectory], Arrays],
        dataset: Dataset,
        source: FeatureSource,
        settings: Stage2Settings,
        staging: Staging,
        workers: Workers,
    ) -> "Trajectories":
        """Run those that `staging` does not hold yet."""
        assert dataset.split is not None
        labels, train = dataset.labels, dataset.indices("train")
        plan, quantiser = plan_views(labels, dataset.split, settings), source.quantiser(dataset, settings.dtype)
        overall, by_label = loss_centroids(source.stage1(dataset, settings.seed)["logits"][train], labels[train])
        centroids = by_label if settings.centroid == "label" else np.stack([overall, overall], axis=1)
        tasks = {}
        for number, views in enumerate(plan.trajectories):
            rng, images = np.random.default_rng([settings.seed, TRAJECTORY, number]), plan.view_images[views]
            trajectory = Trajectory(rng, images, labels[images], plan.kept[:, views], centroids, quantiser)
            tasks[f"trajectory-{number}"] = partial(descend, trajectory)
        staging.fill(tasks, workers, "GOAT" if settings.method == "goat" else "Control", "trajectories")
        staging.write(PLAN, {str(k): np.stack(plan.rows_of(k)) for k in range(labels.shape[1])})
        return cls(staging, list(tasks))

    @property
    def clipped(self) -> int:
        return sum(int(self.staging.read(name, CLIPPED)) for name in self.names)

    def rows(self, attribute: int) -> FeatureRows | None:
        """Return an attribute's rows in order of step."""
        if not self.names:
            return None
        codes = np.concatenate([self.staging.read(name, str(attribute)) for name in self.names])
        images, steps = self.staging.read(PLAN, str(attribute))
        assert len(codes) == len(images), "the staged rows differ from the plan"
        return FeatureRows(codes, images, steps).take(np.argsort(steps, kind="stable"))
