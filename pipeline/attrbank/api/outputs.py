"""What `--out` may replace: never an input, and without `--overwrite` only the same command's unedited output."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from attrbank.api.options import PathLike
from attrbank.core.messages import AttrbankError
from attrbank.resolve.request import Request
from attrbank.store.files import file_digest, receipt_path, replacing, write_csv, write_json
from attrbank.store.result import MANIFEST, PATH_SETTINGS, Result


class Receipt(msgspec.Struct, frozen=True):
    """Lies hidden beside an output, and says which command wrote it with what content."""

    command: str
    sha256: str
    images: dict[str, str] = {}  # of predictions: the digest of each file that was read


@dataclass(frozen=True)
class Output:
    """A file that a command may write."""

    path: Path
    command: str

    @classmethod
    def claim(
        cls, out: PathLike, command: str, suffixes: Sequence[str], overwrite: bool, *inputs: PathLike | None
    ) -> "Output":
        """Refuse one of `inputs`, a file of another type than these, or one that holds somebody's work."""
        check_output(out, inputs)
        path = Path(out).expanduser()
        if path.suffix.lower() not in suffixes:
            raise AttrbankError(f"The output {out} must end in {' or '.join(suffixes)}.")
        if not overwrite and path.is_file() and path.stat().st_size:
            receipt = receipt_of(path)
            if receipt is None or (receipt.command, receipt.sha256) != (command, file_digest(path)):
                raise AttrbankError(
                    f"{out} exists, and is not the unedited output of `attrbank {command}`. "
                    "Name another file, or add --overwrite."
                )
        return cls(path, command)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def write_text(self, text: str) -> None:
        with replacing(self.path) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        self.record()

    def write_csv(self, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
        write_csv(self.path, header, rows)
        self.record()

    def record(self, images: dict[str, str] | None = None) -> None:
        """Note that the file, as it is now, is this command's."""
        readable = {name: digest for name, digest in (images or {}).items() if name.isprintable()}
        write_json(receipt_path(self.path), Receipt(self.command, file_digest(self.path), readable))


def receipt_of(path: Path) -> Receipt | None:
    """None unless attrbank wrote this file."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(receipt_path(path).read_bytes(), type=Receipt)
    return None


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
