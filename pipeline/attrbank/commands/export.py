"""`export`: one folder that predicts anywhere, with no cache and no download."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec

from attrbank.commands.answers import Resolved
from attrbank.commands.bundles import bundle_of, known_images
from attrbank.commands.options import BankOptions, PathLike, described
from attrbank.commands.outputs import check_output_beside
from attrbank.commands.resolver import by_key, choose_head, parse_request
from attrbank.evaluation.operating import parse_point
from attrbank.heads.head import Head
from attrbank.heads.points import point_of
from attrbank.inference.bundle import ONNX, joined_scores
from attrbank.inference.export import check_replaceable, write_export
from attrbank.store.manifest import Manifest, result_key


class ExportAnswer(TypedDict):
    key: str
    path: str
    heads: list[str]
    attributes: list[str]
    operating_point: dict[str, Any]
    onnx: str | None
    resolved: Resolved


@described
def export_model(
    out: PathLike,
    *,
    add: Sequence[str] = (),
    operating_point: str = "default",
    calibrate: bool = False,
    onnx: bool = False,
    **options: Unpack[BankOptions],
) -> ExportAnswer:
    """Write a head, the heads whose keys are in `add`, and their backbone to the folder `out`.

    `operating_point` and `calibrate` are fitted on validation; the default point is the head's own.
    `onnx` adds model.onnx.
    """
    request, target = parse_request(options), Path(out).expanduser().resolve()
    parse_point(operating_point)
    check_replaceable(target)
    choice = choose_head(request)
    check_output_beside(target, request, [choice.result])
    added = [add] if isinstance(add, str) else add
    results = [choice.result, *(by_key(request.cache, key, "head") for key in added)]
    heads = [Head.read(result) for result in results]
    scores, attributes = joined_scores(heads)
    point = point_of(heads, scores, operating_point, calibrate)
    bundle = bundle_of(request, heads, point)
    inputs = {f"head{index}": result.manifest.digest for index, result in enumerate(results)}
    key = result_key("export", 1, {"point": operating_point, "calibrate": calibrate, "onnx": onnx}, inputs)
    version = max(result.manifest.version for result in [*results, bundle.model])  # it holds their formats
    draft = Manifest(
        kind="export", version=version, stage="export", algorithm=1, key=key, inputs=inputs, upstream=results[0].key
    )
    write_export(target, bundle, scores, known_images(request, choice.result, bundle.model), draft, onnx)
    return {
        "key": key,
        "path": str(target),
        "heads": [result.key for result in results],
        "attributes": attributes,
        "operating_point": msgspec.to_builtins(point),
        "onnx": str(target / ONNX) if onnx else None,
        "resolved": choice.resolved,
    }
