"""Every way to spoil each file of a small bank: no figure may change, and `bank verify` must fail."""

import copy
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import attrbank
from attrbank import AttrbankError
from attrbank.bank.writer import ArrayWriter
from attrbank.store.result import write_manifest
from helpers import SPECIMENS, reader_of

SETTINGS = {"refit.rows": "all", "refit.max_step": 1, "refit.init": "stage1", "refit.steps": 3}  # which read most files


def edits(value):
    """`value` with one of its numbers, texts or flags changed, for each in turn."""
    if not isinstance(value, dict | list):
        yield not value if value is None or isinstance(value, bool) else value + type(value)(1)
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        for edit in edits(value[key]):
            edited = copy.copy(value)
            edited[key] = edit
            yield edited


def damages(files):
    """The kind of each, and the new bytes by file; None loses a file."""
    for name, content in files.items():
        middle = len(content) // 2
        yield "lost", {name: None}
        yield "cut", {name: b""}
        yield "cut", {name: content[:middle]}
        middle += len(content[middle:]) - len(content[middle:].lstrip())  # JSON's white space carries nothing
        yield "altered", {name: content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]}
        # With the file most like it, as a chunk's own checksum would not notice.
        alike = (other for other in files if files[other] != content)
        other = min(
            alike, key=lambda other: (Path(other).name != Path(name).name, abs(len(files[other]) - len(content)))
        )
        yield "swapped", {name: files[other], other: content}
    for name in ("manifest.json", "zarr.json", "attributes/0/positive/zarr.json", "quantisation/scale/zarr.json"):
        for edited in edits(json.loads(files[name])):
            yield "edited", {name: json.dumps(edited).encode()}


def outcome(function, **options):
    try:
        return function(bank="bank", **options)
    except AttrbankError:
        return None


def with_plain_chunks(source, folder):
    stored, writer = reader_of(source), ArrayWriter(folder, compress=False)
    shutil.copytree(source, folder)
    for array in {name.partition("/c/")[0] for name in stored.result.manifest.files if "/c/" in name}:
        writer.array(array, stored.array(array).read())
    write_manifest(folder, stored.result.manifest)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("copied", [shutil.copytree, with_plain_chunks])
def test_no_damage_changes_a_figure_and_verify_finds_each(copied):
    bank = copied(SPECIMENS / "1/bank", Path("bank"))
    files = {path.relative_to(bank).as_posix(): path.read_bytes() for path in sorted(bank.rglob("*")) if path.is_file()}
    refit = {"settings": SETTINGS, "workers": 1, "force": True}
    sound, tried = attrbank.run_refit(bank=bank, **refit)["metrics"], Counter()
    for kind, changes in damages(files):
        for name, content in changes.items():
            (bank / name).unlink() if content is None else (bank / name).write_bytes(content)
        found, verdict = outcome(attrbank.run_refit, **refit), outcome(attrbank.verify_bank)
        assert found is None or found["metrics"] == sound, (kind, list(changes))
        assert verdict is None or {fault.split()[0] for fault in verdict["problems"]} == set(changes), kind
        tried.update([kind, "unaffected" if found else "refused"])
        for name in changes:
            (bank / name).write_bytes(files[name])
    assert attrbank.verify_bank(bank=bank)["ok"] and tried["unaffected"] and tried["refused"]
