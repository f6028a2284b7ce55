"""The classifier of the memory head: a linear one, the vote of similar training images, and perhaps a kernel."""

from collections.abc import Mapping
from functools import cached_property
from operator import matmul
from types import ModuleType

from attrbank.heads.classifiers.base import TINY, Array, Classifier, FeatureKind, Linear, Tensors, unit_vectors

TEMPERATURE = 0.08  # a sharper vote gains more on people who are in train, and loses on those who are not
PRIOR_SHARE = 0.02  # of the votes, given to the training rate so that no logit is infinite
KERNEL_SHARPNESS = 2.0


class Memory(Classifier):
    """For N training images and C attributes, its tensors are those of `Linear` and these.

    `axes` (K, D + 1) project a pooled feature; `keys` (N, K) are unit vectors; `sides` (N, 2C) hold each image's
    weight for the negatives and then the positives; `rates` and `offset` (C); `blend`, a weight for each view.
    It may have a `temperature` (1), a kernel's `duals` (N, C), and if large, `cells` (N) and `centres` (cells, K).
    """

    BIAS = "offset"
    ALSO_READS = ("pooled",)
    ROW_TENSORS = ("keys", "sides", "duals", "cells")

    def for_inference(self) -> Tensors:
        """A large memory is kept a cell at a time, as `keys_0` and so on."""
        if "cells" not in self.tensors:
            return self.tensors
        cells, by_row = self.tensors["cells"], self.tensors.keys() & self.ROW_TENSORS
        return {name: tensor for name, tensor in self.tensors.items() if name not in by_row} | {
            f"{name}_{cell}": self.tensors[name][cells == cell]
            for name in by_row - {"cells"}
            for cell in range(len(self.tensors["centres"]))
        }

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        tensors = self._by_cell
        queries = embedded(features["pooled"], tensors["axes"])
        linear = tensors["blend"][0] * Linear(self.feature, tensors).logits(features, xp) + tensors["offset"]
        if "centres" not in tensors:
            return linear + self._recalled(queries, "", xp)
        cells, recalled = (queries @ tensors["centres"].T).argmax(1), xp.zeros_like(linear)
        for cell in range(len(tensors["centres"])):
            (asking,) = xp.where(cells == cell)
            recalled[asking] = self._recalled(queries[asking], f"_{cell}", xp)
        return linear + recalled

    @cached_property
    def _by_cell(self) -> Tensors:
        return self.for_inference()

    def _recalled(self, queries: Array, cell: str, xp: ModuleType) -> Array:
        """Return the blend of the vote and any kernel, of the rows whose tensors' names end in `cell`."""
        tensors, product = self._by_cell, _reversed_product if cell else matmul
        similarity, temperature = product(queries, tensors[f"keys{cell}"].T), tensors.get("temperature", TEMPERATURE)
        votes = product(closeness(similarity, temperature, xp), tensors[f"sides{cell}"])
        blended = tensors["blend"][1] * vote(votes, tensors["rates"], xp)
        if f"duals{cell}" not in tensors:
            return blended
        return blended + tensors["blend"][2] * product(kernel(similarity, xp), tensors[f"duals{cell}"])


def embedded(pooled: Array, axes: Array) -> Array:
    """Project pooled features onto `axes` (K, D + 1), and scale them to unit length."""
    return unit_vectors(pooled @ axes[:, :-1].T + axes[:, -1])


def _reversed_product(rows: Array, constant: Array) -> Array:
    """Return `rows @ constant`. With no rows, as for a cell that no image asks, OpenCV can only do it this way."""
    return (constant.T @ rows.T).T


def closeness(similarity: Array, temperature: Array | float, xp: ModuleType) -> Array:
    """Return the weight of a neighbour's vote."""
    return xp.exp((similarity - 1) / temperature)


def vote(votes: Array, rates: Array, xp: ModuleType) -> Array:
    """Return the neighbours' log-odds for each attribute, less those of its training rate."""
    negative, positive = votes[:, : len(rates)], votes[:, len(rates) :]
    floor = (PRIOR_SHARE * (negative + positive)).clip(min=TINY)
    return xp.log(positive / rates + floor) - xp.log(negative / (1 - rates) + floor)


def kernel(similarity: Array, xp: ModuleType) -> Array:
    """Return the Gaussian kernel of unit vectors with this similarity."""
    return xp.exp(KERNEL_SHARPNESS * (similarity - 1))
