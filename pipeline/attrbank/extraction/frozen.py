"""A frozen model as a feature source. It holds its images' pooled features, so this needs no torch and no images."""

import numpy as np

from attrbank.bank.writer import ArrayWriter
from attrbank.extraction.probed import ProbedSource
from attrbank.extraction.projection import Projection
from attrbank.heads.embedding import blocks
from attrbank.store.records import FEATURES
from attrbank.store.result import Result


class FrozenSource(ProbedSource):
    def __init__(self, model: Result) -> None:
        projection = Projection(model)
        self.backbone, self.dim = model.manifest.digest, projection.spec.feature_dim
        self.pooled = np.load(model.checked_path(FEATURES), mmap_mode="r")
        self.shared = np.concatenate([projection.features(0, self.pooled[part]) for part in blocks(len(self.pooled))])

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        return self.shared[images]

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        writer.float16("images/pooled", self.pooled.shape, self.pooled.__getitem__)
        writer.array("images/shared", self.shared)
