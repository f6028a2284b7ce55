"""`evaluate`: a head or an export, on its own held-out images or on another data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NotRequired, TypedDict, Unpack, cast

import msgspec
import numpy as np

from attrbank.api.options import BankOptions, Metrics, PathLike, takes_options
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.paths import without_extension
from attrbank.evaluation.comparison import Contender, compare, on_common_images, on_images_of_one_name, sliced
from attrbank.evaluation.operating import OperatingPoint, parse_point
from attrbank.evaluation.verdicts import AttributeScores
from attrbank.heads.head import Head, point_of, read_meta
from attrbank.inference.bundle import META, Bundle, ExportMeta
from attrbank.inference.predict import Runner
from attrbank.inference.scoring import UNFILTERED, picked_splits, rows_to_score, run_on_images
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice, Resolved, bank_behind, by_key, named_model, parse_request
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result
from attrbank.workflow.banks import choose_head, dataset_weights, has_current_scores
from attrbank.workflow.datasets import answered_dataset
from attrbank.workflow.images import bundle_of, dataset_columns, head_columns, known_images, values_by

MAX_RESAMPLES = 100_000


class Evaluation(TypedDict):
    key: str
    against: str | None
    metrics: Metrics
    intervals: dict[str, Any]
    difference: dict[str, Any]
    calibration_error: dict[str, Any]
    achieved: dict[str, Any]
    attributes: dict[str, AttributeScores]
    attributes_on: str
    unchecked: list[str]
    unmatched: list[str]
    left_out: dict[str, list[str]]
    resampled_by: str
    operating_point: dict[str, Any]
    remarks: list[str]
    resolved: Resolved
    by: NotRequired[str]
    slices: NotRequired[dict[str, Metrics]]
    slice_intervals: NotRequired[dict[str, Any]]
    slice_sizes: NotRequired[dict[str, dict[str, int]]]
    small_slices: NotRequired[dict[str, list[str]]]
    gaps: NotRequired[list[dict[str, Any]]]


@takes_options
def evaluate(
    model: PathLike | None = None,
    *,
    against: PathLike | None = None,
    split: str | Sequence[str] | None = None,
    operating_point: str | None = None,
    calibrate: bool = False,
    resamples: int = 1000,
    by: str | None = None,
    **options: Unpack[BankOptions],
) -> Evaluation:
    """Score a head (by key, or by the usual options) or an export (by folder), with 95% bootstrap intervals.

    A named model with a `dataset` runs on that data set's images, attributes being matched by name. Images that it
    was trained on are left out unless `split` is "train" or "all". `against` is a second model, for a paired
    comparison. `operating_point` and `calibrate` are fitted on a head's validation images. `by` adds the
    `slices` by an attribute, an exclusive group, a column of metadata, "source" or "height".
    """
    request = parse_request(options)
    parse_point(operating_point or "default")
    if not 0 <= resamples <= MAX_RESAMPLES:
        raise AttrbankError(f"--resamples is {resamples}, expected 0 to {MAX_RESAMPLES:,}.")
    named = model or (request.from_key if request.dataset else None)
    choice = None if named else choose_head(request)
    results = [choice.result if choice else named_model(request, str(named))]
    results += [by_key(request.cache, str(against))] if against else []
    splits = [split] if isinstance(split, str) else list(split or ())
    scorer = _Scorer(request, operating_point, calibrate)
    if dataset := _dataset_to_run_on(request, choice, results, splits):
        contenders, rows = scorer.on_images(results, dataset, splits)
    else:
        contenders, rows = scorer.from_scores(results, splits)
    answer: dict[str, Any] = {
        "key": results[0].key,
        "against": results[-1].key if against else None,
        "remarks": list(dict.fromkeys(remark for result in results for remark in _remarks(result))),
        "unchecked": contenders[0].scores.unchecked(contenders[0].attributes),
        "resolved": choice.resolved if choice else {"settings": {}},
    }
    if by:
        if dataset:
            columns = dataset_columns(dataset, contenders[0].scores.images)
        else:
            head = replace(Head.read(results[0]), scores=contenders[0].scores)
            data = choice.data if choice else DataMatcher(request)
            columns = head_columns(head, results[0], bank_behind(request, results[0].manifest), data)
        answer |= msgspec.to_builtins(sliced(contenders, rows, by, values_by(by, columns), resamples))
    return cast(Evaluation, answer | msgspec.to_builtins(compare(contenders, rows, resamples)))


def _remarks(result: Result) -> list[str]:
    if result.manifest.kind == "head":
        return read_meta(result).remarks
    return [remark for part in result.read_json(META, ExportMeta).parts for remark in part.remarks]


def _dataset_to_run_on(
    request: Request, choice: Choice | None, results: list[Result], splits: list[str]
) -> Dataset | None:
    """Return the data set whose images the models must see, or None where the heads' stored scores will do."""
    needs_train = not set(splits).isdisjoint(UNFILTERED)
    has_export = any(result.manifest.kind == "export" for result in results)
    if not request.dataset or (choice and not has_export and not needs_train):
        return None
    if choice:
        return choice.data.current_for(choice.result.manifest).answered()
    if not (has_export or needs_train) and all(has_current_scores(request, head) for head in results):
        return None
    if not (has_export or needs_train) and _is_import_beside_own(request, results):
        return None
    dataset = answered_dataset(request)
    is_own = all(result.manifest.inputs.data == dataset.fingerprint and not result.manifest.base for result in results)
    return None if is_own and not needs_train else dataset


def _is_import_beside_own(request: Request, heads: list[Result]) -> bool:
    """Whether an imported head, which can see no images, stands beside a head of the named data set."""
    native = [head for head in heads if not _is_imported(head)]
    if (len(heads), len(native)) != (2, 1):
        return False
    return bool(DataMatcher(request).match(bank_behind(request, native[0].manifest) or native[0]))


def _is_imported(result: Result) -> bool:
    return result.manifest.kind == "head" and read_meta(result).feature == "external"


def _have_the_same_images(heads: list[Result]) -> bool:
    """Imports of other features have other data, and are known by their images."""
    digests = {head.manifest.inputs.data for head in heads}, {head.manifest.inputs.images for head in heads}
    return any(len(found) == 1 and None not in found for found in digests)


@dataclass(frozen=True)
class _Scorer:
    request: Request
    operating_point: str | None
    calibrate: bool

    def from_scores(self, results: list[Result], splits: list[str]) -> tuple[list[Contender], dict[str, np.ndarray]]:
        heads = [self._head(result) for result in results]
        contenders = [Contender(head.meta.name, head.meta.attributes, head.scores, self._point(head)) for head in heads]
        if len(contenders) > 1 and _have_the_same_images(results):
            contenders = on_common_images(*contenders)
        elif len(contenders) > 1 and any(map(_is_imported, results)):
            contenders = on_images_of_one_name(contenders[0], contenders[1], self._image_names(results, heads))
        elif len(contenders) > 1:
            raise AttrbankError("These heads were scored on different data. Name one data set for both with --dataset.")
        return contenders, picked_splits(contenders[0].scores.splits(), splits)

    def _image_names(self, results: list[Result], heads: list[Head]) -> list[list[str]] | None:
        """Name each head's scored images, without folders and extensions if that leaves them distinct in both."""
        found = [bank_behind(self.request, result.manifest) for result in results]
        banks = [reader for bank in found if bank and (reader := BankReader(bank)).names is not None]
        if len(banks) < len(heads):
            return None
        names = [[name.replace("\\", "/") for name in distinct_names(bank)] for bank in banks]
        stems = [[without_extension(name.rpartition("/")[2]) for name in each] for each in names]
        names = stems if all(len(set(each)) == len(each) for each in stems) else names
        return [[each[image] for image in head.scores.images] for each, head in zip(names, heads, strict=True)]

    def on_images(
        self, results: list[Result], dataset: Dataset, splits: list[str]
    ) -> tuple[list[Contender], dict[str, np.ndarray]]:
        bundles, known = zip(*map(self._load, results), strict=True)
        if not all(known) and (not splits or (dataset.split_is_drawn and splits != ["all"])):
            raise AttrbankError(
                "This model does not know its training images, which would be scored with the rest. Export it again "
                "beside its own data, or name a --split of the data set's own that has none of them, or all."
            )
        rows = rows_to_score(dataset, splits, [images for images in known if images])
        images = np.unique(np.concatenate(list(rows.values())))
        run = self.request.settings().run
        is_described = any(part.is_from_words for bundle in bundles for part in bundle.meta.parts)
        weights = dataset_weights(self.request, dataset, is_described, test_alone=not splits)
        contenders = [run_on_images(Runner.of(bundle, run), dataset, images, weights) for bundle in bundles]
        return contenders, {name: np.searchsorted(images, indices) for name, indices in rows.items()}

    def _head(self, result: Result) -> Head:
        kind = result.manifest.kind
        if kind == "export":
            raise AttrbankError("An export holds no labelled images. Name a data set to evaluate it on with --dataset.")
        if kind != "head":
            raise AttrbankError(f"{result.key} is a {kind}, not a head. `attrbank status` lists the keys.")
        return Head.read(result)

    def _point(self, head: Head) -> OperatingPoint:
        return point_of([head], head.scores, self.operating_point or "default", self.calibrate)

    def _load(self, result: Result) -> tuple[Bundle, KnownImages | None]:
        """Return a head or an export as a bundle, and the images that it has seen."""
        if result.manifest.kind != "export":
            head = self._head(result)
            bundle = bundle_of(self.request, result, [head], self._point(head))
            return bundle, known_images(self.request, result, bundle.model)
        if self.operating_point or self.calibrate:
            raise AttrbankError(
                "An export's operating point and calibration are fixed. Evaluate its head, or export again."
            )
        return Bundle.of_export(result), KnownImages.read(result)
