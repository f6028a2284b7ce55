"""`export`: one folder that predicts anywhere, with no cache and no download."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import msgspec
from safetensors.numpy import save

from attrbank.commands.choose import as_head, choose_head
from attrbank.commands.request import Options, PathLike, Request
from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.evaluation.operating import fit_operating_point, parse_point
from attrbank.heads.head import Head
from attrbank.inference.bundle import CARD, HEADS, META, ONNX, Bundle, joined_scores
from attrbank.inference.card import model_card
from attrbank.store.files import replace_folder, write_json
from attrbank.store.manifest import MANIFEST, Manifest, result_key, write_manifest
from attrbank.store.model_spec import SPEC, WEIGHTS
from attrbank.store.result import Result


def export_model(
    out: PathLike,
    *,
    add: Sequence[str] = (),
    operating_point: str = "default",
    calibrate: bool = False,
    onnx: bool = False,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Write a head, the heads whose keys are in `add`, and their backbone to the folder `out`."""
    request, target = Request.parse(options), Path(out).expanduser().resolve()
    parse_point(operating_point)
    _check_replaceable(target)
    added = [add] if isinstance(add, str) else add
    results = [choose_head(request), *(as_head(request.cache.by_key(key)) for key in added)]
    heads = [Head.read(result) for result in results]
    scores, attributes = joined_scores(heads)
    point = fit_operating_point(scores, attributes, operating_point, calibrate)
    bundle = Bundle.of_heads(heads, point, request.cache)
    inputs = {f"head{index}": result.manifest.digest for index, result in enumerate(results)}
    key = result_key("export", 1, {"point": operating_point, "calibrate": calibrate, "onnx": onnx}, inputs)

    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as temporary:
        folder = Path(temporary) / "export"
        folder.mkdir()
        for name in (SPEC, WEIGHTS):
            shutil.copyfile(bundle.model.checked_path(name), folder / name)
        (folder / HEADS).write_bytes(save(bundle.tensors))
        write_json(folder / META, bundle.meta)
        (folder / CARD).write_text(model_card(bundle, scores), encoding="utf-8")
        if onnx:
            with needs_extra("--onnx"):
                from attrbank.inference.onnx_export import write_onnx
            write_onnx(bundle, folder / ONNX)
        write_manifest(
            folder,
            Manifest(kind="export", stage="export", algorithm=1, key=key, inputs=inputs, upstream=results[0].key),
        )
        replace_folder(folder, target)
    return {
        "key": key,
        "path": str(target),
        "heads": [result.key for result in results],
        "attributes": attributes,
        "operating_point": msgspec.to_builtins(point),
        "onnx": str(target / ONNX) if onnx else None,
    }


def _check_replaceable(target: Path) -> None:
    """Only an empty folder or an earlier export, with nothing of the user's in it, may be replaced."""
    if not target.exists():
        return
    ours = {".DS_Store"}
    if (target / MANIFEST).is_file():
        ours |= {MANIFEST, *Result.open(target, "export").manifest.files}
    if not target.is_dir() or any(path.name not in ours for path in target.iterdir()):
        raise AttrbankError(f"{target} holds files that are no part of an export. Name a new or empty folder.")
