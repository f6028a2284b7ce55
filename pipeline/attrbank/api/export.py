"""`export`: one folder that predicts anywhere, with no cache and no download."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec
from msgspec.structs import replace as with_fields

from attrbank.api.options import BankOptions, PathLike, takes_options
from attrbank.api.outputs import check_output_beside
from attrbank.core.messages import AttrbankError, log
from attrbank.evaluation.operating import parse_point
from attrbank.evaluation.verdicts import no_better_than_chance
from attrbank.footage.detector_files import DetectorChoice
from attrbank.heads.head import Head, point_of
from attrbank.inference.bundle import ONNX, joined_scores
from attrbank.inference.export import write_export
from attrbank.resolve.resolver import Resolved, bank_behind, by_key, parse_request
from attrbank.store.result import MANIFEST, Damaged, Inputs, Manifest, Result, result_key
from attrbank.workflow.banks import choose_head
from attrbank.workflow.images import bundle_of, head_columns, known_images, own_images, usual_slices

WAY_OUT = "Name another folder, or add --overwrite."


class ExportJson(TypedDict):
    key: str
    path: str
    heads: list[str]
    attributes: list[str]
    operating_point: dict[str, Any]
    onnx: str | None
    int8: dict[str, Any] | None
    no_better_than_chance: list[str]
    unchecked: list[str]
    resolved: Resolved


@takes_options
def export_model(
    out: PathLike,
    *,
    add: Sequence[str] = (),
    operating_point: str = "default",
    calibrate: bool = True,
    onnx: bool = False,
    int8: bool = False,
    with_memory: bool = False,
    with_detector: bool = False,
    overwrite: bool = False,
    **options: Unpack[BankOptions],
) -> ExportJson:
    """Write a head, the heads whose keys are in `add`, and their backbone to the folder `out`.

    `operating_point` and `calibrate` are fitted on validation; the default point is the head's own.
    `onnx` adds model.onnx. `int8` writes it alone and quantised, and returns what that cost on validation.
    `with_memory` allows a head that holds rows of training images. `overwrite` replaces an export of another model.
    `with_detector` adds the data set's detector as a graph, so that `predict` finds people without torch.
    """
    request, target = parse_request(options), Path(out).expanduser().resolve()
    parse_point(operating_point)
    if int8 and not onnx:
        raise AttrbankError("--int8 quantises the ONNX graph, so it goes with --onnx.")
    _check_holds_only_an_export(target)
    choice = choose_head(request)
    check_output_beside(target, request, [choice.result])
    added = [add] if isinstance(add, str) else add
    results = [choice.result, *(by_key(request.cache, key, "head") for key in added)]
    heads = [Head.read(result) for result in results]
    if not with_memory and any(head.classifier.ROW_TENSORS for head in heads):
        raise AttrbankError(
            "This head holds the features and labels of its training images, and so would its export. To ship them, "
            "add --with-memory. For a head without them, add --set refit.head=linear to `refit` and to `export`."
        )
    scores, attributes = joined_scores(heads)
    point = point_of(heads, scores, operating_point, calibrate)
    bundle = bundle_of(request, choice.result, heads, point)
    digests = [result.manifest.digest for result in results]
    inputs = Inputs(heads=digests, request=request.digest(added))
    if not overwrite:
        _check_is_same_model(target, inputs)
    asked = {"point": operating_point, "calibrate": calibrate, "onnx": onnx, "int8": int8}
    detector = DetectorChoice.of(choice.settings.data) if with_detector else None
    asked |= {"detector": detector.digest} if detector else {}
    key = result_key("export", 1, asked, Inputs(heads=digests))
    draft = Manifest(kind="export", stage="export", revision=1, key=key, inputs=inputs, upstream=results[0].key)
    known = known_images(request, choice.result, bundle.model)
    bank = bank_behind(request, choice.result.manifest)
    whole = replace(heads[0], meta=with_fields(heads[0].meta, attributes=attributes), scores=scores)
    slices = usual_slices(whole, None, head_columns(heads[0], choice.result, None, choice.data), point)  # no metadata
    purpose = "--int8 is calibrated and measured on"
    int8_images = own_images(choice.data, bank or choice.result, scores, purpose) if int8 else None
    report = write_export(target, bundle, scores, known, draft, onnx, int8_images, slices, detector)
    if report and (caution := report.caution()):
        log.warning(caution)
    if unlearnt := no_better_than_chance(scores, point.decisions(scores.logits, scores.exclusive), attributes):
        log.warning(
            f"On held-out labels, the answers for these attributes are no better than chance: {', '.join(unlearnt)}."
        )
    return {
        "key": key,
        "path": str(target),
        "heads": [result.key for result in results],
        "attributes": attributes,
        "operating_point": msgspec.to_builtins(point),
        "onnx": str(target / ONNX) if onnx else None,
        "int8": msgspec.to_builtins(report),
        "no_better_than_chance": unlearnt,
        "unchecked": bundle.meta.unchecked,
        "resolved": choice.resolved,
    }


def _check_holds_only_an_export(target: Path) -> None:
    """Refuse a folder that holds anything of the user's, since it would be replaced."""
    if not target.exists():
        return
    ours = {".DS_Store"}
    if (target / MANIFEST).is_file():
        ours |= {MANIFEST, *Result.open(target, "export").manifest.files}
    if not target.is_dir() or any(path.name not in ours for path in target.iterdir()):
        raise AttrbankError(f"{target} holds files that are no part of an export. Name a new or empty folder.")


def _check_is_same_model(target: Path, inputs: Inputs) -> None:
    """Refuse to replace an export, unless by the same heads or by what the same options mean after a correction."""
    if not (target / MANIFEST).is_file():
        return
    export = Result.open(target, "export")
    earlier = export.manifest
    try:
        for name in earlier.files:
            export.checked_path(name)
    except Damaged:
        raise AttrbankError(f"The export in {target} has been edited. {WAY_OUT}") from None
    if earlier.inputs.heads != inputs.heads and earlier.inputs.request != inputs.request:
        raise AttrbankError(f"{target} holds another model. {WAY_OUT}")
