"""One folder that predicts anywhere, with no cache and no download."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace as with_fields
from safetensors.numpy import save

from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.evaluation.scores import Scores
from attrbank.evaluation.slices import Slices
from attrbank.inference.bundle import CARD, HEADS, META, ONNX, Bundle
from attrbank.inference.card import model_card
from attrbank.inference.int8 import Int8Report, OwnImages
from attrbank.store.files import replace_folder, write_json
from attrbank.store.known_images import KnownImages
from attrbank.store.manifest import MANIFEST, Manifest, write_manifest
from attrbank.store.model_spec import SPEC, WEIGHTS
from attrbank.store.result import Damaged, Result


def write_export(
    target: Path,
    bundle: Bundle,
    scores: Scores,
    known: KnownImages | None,
    draft: Manifest,
    onnx: bool,
    int8_images: OwnImages | None,
    slices: list[Slices],
) -> Int8Report | None:
    """What was at `target` goes only once the new folder is whole. With `int8_images` the graph is quantised."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as temporary:
        folder = Path(temporary) / "export"
        folder.mkdir()
        for name in (SPEC, WEIGHTS):
            shutil.copyfile(bundle.model.checked_path(name), folder / name)
        (folder / HEADS).write_bytes(save(bundle.tensors))
        int8 = _write_graph(bundle, folder / ONNX, int8_images) if onnx else None
        write_json(folder / META, with_fields(bundle.meta, int8=int8 is not None))
        (folder / CARD).write_text(model_card(bundle, scores, int8, slices), encoding="utf-8")
        if known:
            known.write(folder)
        write_manifest(folder, draft)
        replace_folder(folder, target)
    return int8


def _write_graph(bundle: Bundle, path: Path, int8_images: OwnImages | None) -> Int8Report | None:
    with needs_extra("--onnx", "onnx"):
        from attrbank.inference.graph.write import write_float32, write_int8
    if int8_images:
        return write_int8(bundle, path, int8_images)
    write_float32(bundle, path)
    return None


def check_holds_only_an_export(target: Path) -> None:
    """A folder with anything of the user's in it is never replaced."""
    if not target.exists():
        return
    ours = {".DS_Store"}
    if (target / MANIFEST).is_file():
        ours |= {MANIFEST, *Result.open(target, "export").manifest.files}
    if not target.is_dir() or any(path.name not in ours for path in target.iterdir()):
        raise AttrbankError(f"{target} holds files that are no part of an export. Name a new or empty folder.")


def unedited_export(target: Path) -> Manifest | None:
    """The manifest of the export in this folder, unless one of its files has changed."""
    export = Result.open(target, "export")
    try:
        for name in export.manifest.files:
            export.checked_path(name)
    except Damaged:
        return None
    return export.manifest
