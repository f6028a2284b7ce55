"""Heads of one backbone joined into one model, as an export holds them. No torch."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce

import msgspec
import numpy as np
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load

from attrbank.bank.format import WindowMeta
from attrbank.core.messages import AttrbankError
from attrbank.data.images import side_by_side
from attrbank.evaluation.metrics import exclusive_numbers
from attrbank.evaluation.operating import OperatingPoint
from attrbank.evaluation.scores import Scores
from attrbank.heads.classifiers import Classifier, FeatureKind, reads_phrases
from attrbank.heads.head import Head
from attrbank.store.records import SPEC, NetworkSpec
from attrbank.store.result import Result

META, HEADS, CARD, ONNX = "export.json", "heads.safetensors", "README.md", "model.onnx"
ONNX_DATA = "model.onnx.data"  # the weights of a graph that is too large for one file


class Part(msgspec.Struct, frozen=True):
    """One head. Its tensors are `<index>/weight`, `<index>/bias` and so on."""

    name: str
    feature: FeatureKind
    attributes: list[str]
    windows: WindowMeta | None = None
    kind: str = "linear"
    remarks: list[str] = []
    unchecked: list[str] = []
    taught_by: str | None = None

    @property
    def is_student(self) -> bool:
        return self.taught_by is not None

    @property
    def is_from_words(self) -> bool:
        return reads_phrases(self.taught_by or self.kind)


class ExportMeta(msgspec.Struct, frozen=True, kw_only=True):
    attributes: list[str]
    groups: dict[str, list[str]]
    exclusive: list[str]
    rates: list[float]
    operating_point: OperatingPoint
    parts: list[Part]
    int8: bool = False  # of the graph; any weights for torch are float32

    @property
    def unchecked(self) -> list[str]:
        return [name for part in self.parts for name in part.unchecked]

    def __post_init__(self) -> None:
        point = self.operating_point
        if not self.parts or [name for part in self.parts for name in part.attributes] != self.attributes:
            raise ValueError("its parts do not make up its attributes")
        per_attribute = (self.rates, point.thresholds, point.slope, point.intercept)
        if any(len(values) != len(self.attributes) for values in per_attribute):
            raise ValueError("it needs one rate, threshold, slope and intercept an attribute")
        if any(not 0 <= column < len(self.attributes) for members in point.summing_to_one for column in members):
            raise ValueError("an exclusive group has a column that is no attribute")
        if not self.groups.keys() >= set(self.exclusive):
            raise ValueError("an exclusive group is not among its groups")


@dataclass(frozen=True)
class Bundle:
    meta: ExportMeta
    tensors: dict[str, np.ndarray]
    model: Result  # holds the network: a cached model, or the student or export itself

    @property
    def exclusive(self) -> np.ndarray:
        return exclusive_numbers(self.meta.attributes, self.meta.groups, self.meta.exclusive)

    @cached_property
    def spec(self) -> NetworkSpec:
        return self.model.read_json(SPEC, NetworkSpec)

    def tensors_of(self, part: int) -> dict[str, np.ndarray]:
        """Return one part's tensors by their own names."""
        prefix = f"{part}/"
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def pixels(self, image: Image.Image) -> np.ndarray:
        """Resize an image to the network's input, uint8 (height, width, 3)."""
        return side_by_side(image, self.spec.sizes)

    @classmethod
    def of_export(cls, export: Result) -> "Bundle":
        """Read the bundle that an export holds."""
        meta = export.read_json(META, ExportMeta)
        try:
            return cls(meta, {} if is_graph_alone(export) else load(export.read(HEADS)), export)
        except SafetensorError as error:
            raise export.damaged(f"{HEADS} does not follow the format ({error})") from error

    @classmethod
    def of_heads(cls, heads: list[Head], point: OperatingPoint, model: Result | None) -> "Bundle":
        """Join heads and their stage-1 model, or refuse those that cannot run on an image."""
        for meta in (head.meta for head in heads):
            if not meta.runs_on_images:
                raise AttrbankError(
                    "This head reads imported features, so it cannot run on images: attrbank does not have the model."
                )
            if meta.windows and meta.windows.boxes is None:
                raise AttrbankError("This head reads windows at annotated parts, so it cannot run on an image alone.")
        if model is None:
            raise AttrbankError(
                "The cache lacks the stage-1 model behind this head, and a bank holds no backbone. Copy the model's "
                "folder (stage1/KEY) from the cache in which the bank was made. If the model was trained again since, "
                "run `attrbank stage2` and `attrbank refit` again."
            )
        groups: dict[str, list[str]] = {}
        exclusive = []
        for index, head in enumerate(heads):
            for group, members in head.meta.groups.items():
                name = f"{group} ({index + 1})" if group in groups else group
                groups[name] = members
                exclusive += [name] if group in head.meta.exclusive else []
        joined = ExportMeta(
            attributes=[name for head in heads for name in head.meta.attributes],
            groups=groups,
            exclusive=exclusive,
            rates=[rate for head in heads for rate in head.scores.rates.tolist()],
            operating_point=point,
            parts=[msgspec.convert(head.meta, Part, from_attributes=True) for head in heads],
        )
        tensors = {
            f"{index}/{name}": tensor
            for index, head in enumerate(heads)
            for name, tensor in _without_row_order(head.classifier).items()
        }
        return cls(joined, tensors, model)


def is_graph_alone(model: Result) -> bool:
    """Whether it is an export with no weights for torch, as one in int8 is."""
    return ONNX in model.manifest.files and HEADS not in model.manifest.files


def _without_row_order(classifier: Classifier) -> dict[str, np.ndarray]:
    """Return its tensors with any rows of training images sorted, to hide the order of the user's table."""
    tensors = dict(classifier.tensors)
    if names := [name for name in classifier.ROW_TENSORS if name in tensors]:
        order = np.argsort(tensors[names[0]][:, -1], kind="stable")
        tensors |= {name: tensors[name][order] for name in names}
    return tensors


def joined_scores(heads: list[Head]) -> tuple[Scores, list[str]]:
    """Join the scores and attributes of heads, which must share a backbone and no attribute."""
    if len({head.meta.backbone for head in heads}) > 1:
        raise AttrbankError("These heads come from different backbones, so they cannot be joined.")
    attributes = [name for head in heads for name in head.meta.attributes]
    if repeated := [name for name, count in Counter(attributes).items() if count > 1]:
        raise AttrbankError(f"Several of these heads have {', '.join(repeated[:5])}. Part them with refit.attributes.")
    return reduce(Scores.joined, (head.scores for head in heads)), attributes
