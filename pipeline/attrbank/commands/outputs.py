"""No `--out` may replace an input."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from attrbank.commands.options import PathLike
from attrbank.commands.request import Request
from attrbank.core.errors import AttrbankError
from attrbank.store.files import file_digest
from attrbank.store.hints import PATH_SETTINGS
from attrbank.store.manifest import MANIFEST
from attrbank.store.result import Result


def check_output(out: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to write over one of these files, over an image, or into the folder of a result."""
    from attrbank.data.images import is_image_name

    target = Path(out).expanduser()
    for folder in target.resolve().parents:
        if _is_result(folder):
            raise AttrbankError(f"The output {out} lies in the folder of a result, {folder}. Name a file outside it.")
    if not target.is_file():
        return
    files = [Path(item).expanduser() for item in inputs if item]
    if is_image_name(target.name) or any(file.is_file() and target.samefile(file) for file in files):
        raise _is_an_input(out)


def check_output_beside(out: PathLike, request: Request, results: Iterable[Result] = ()) -> None:
    """As `check_output`, for the files that a request names and those that these results were made from."""
    manifests = [result.manifest for result in results]
    named = [request.dataset, *request.configs]
    folders = [Path(), request.data_folder, request.file_folder]
    for flat in (request.stated, *(manifest.settings for manifest in manifests)):
        named += [
            os.fspath(folder / flat[name]) for name in PATH_SETTINGS for folder in folders if folder and flat.get(name)
        ]
    for manifest in manifests:
        root = Path(manifest.locations.get("data", "."))
        named += [os.fspath(root / name) for name in manifest.label_files]
    check_output(out, named)
    label_digests = {digest for manifest in manifests for digest in manifest.label_files.values()}
    if label_digests and Path(out).is_file() and file_digest(Path(out)) in label_digests:  # as after they were moved
        raise _is_an_input(out)


def _is_result(folder: Path) -> bool:
    with suppress(AttrbankError, OSError):
        return (folder / MANIFEST).is_file() and bool(Result.open(folder))
    return False


def _is_an_input(out: PathLike) -> AttrbankError:
    return AttrbankError(f"The output {out} is one of the inputs. Name another file.")
