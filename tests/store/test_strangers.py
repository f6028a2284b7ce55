"""A bank or export with a well-formed manifest of a stranger's making stays inside its folder, and runs nothing."""

import json
import os
import pickle
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import attrbank
from attrbank import AttrbankError
from attrbank.store.files import file_digest, json_digest
from helpers import SPECIMENS, cli, draw_images, refusal

_watchers = []
sys.addaudithook(lambda event, arguments: [watch(event, arguments) for watch in _watchers])


@contextmanager
def never_touching(folder):
    touched, outside = [], Path(folder).resolve()

    def watch(event, arguments):
        if event in ("open", "os.listdir", "os.scandir", "os.mkdir") and isinstance(arguments[0], str | Path):
            touched.append(arguments[0])

    _watchers.append(watch)
    try:
        yield
    finally:
        _watchers.remove(watch)
    assert (
        touched
        and [path for path in touched if "\0" not in str(path) and Path(path).resolve().is_relative_to(outside)] == []
    )


def forged(kind, files=(), into="theirs", **fields):
    """A specimen with these files and manifest fields replaced, and its digests made to fit."""
    folder = shutil.copytree(SPECIMENS / "1" / kind, Path(into), dirs_exist_ok=True)
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["checksum"]
    for name, content in dict(files).items():
        (folder / name).write_bytes(content)
        manifest["files"][name] = [len(content), file_digest(folder / name)]
    for name, value in fields.items():
        name = name.replace("listed", "files")
        manifest[name] = manifest.get(name, {}) | value if isinstance(value, dict) else value
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": json_digest(manifest)}))
    return folder


@pytest.fixture
def private():
    Path("private").mkdir()
    Path("private/labels.csv").write_text("image,hat\na.png,1\n")
    return Path("private").absolute()


PARTS = st.sampled_from(["..", ".", "", "private", "labels.csv", "attributes", "C:", "\0", "ROOT"])


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(PARTS, max_size=3), st.sampled_from("/\\"), st.sampled_from(["listed", "label_files"]))
def test_no_listed_name_leads_outside(private, parts, separator, field):
    name = separator.join([*parts, "private", "labels.csv"]).replace("ROOT", str(private.parent))
    digest = file_digest(private / "labels.csv")
    bank = forged("bank", **{field: {name: [18, digest] if field == "listed" else digest}})
    with never_touching(private):
        try:
            assert attrbank.verify_bank(bank=bank)["ok"] == (field == "label_files")
        except AttrbankError as error:
            assert "outside its folder" in str(error)


def test_no_path_among_its_settings_or_hints_is_followed(private):
    paths = dict.fromkeys(["data.file", "data.image_list", "model.weights"], str(private / "labels.csv"))
    pointing = {
        "settings": paths | {"data.format": "table", "data.name": "../private"},
        "locations": {"data": str(private), "bank": str(private)},
        "label_files": {"labels.csv": "0"},
    }
    Path("data").mkdir()
    bank, model = forged("bank", into="cache/bank", **pointing), forged("model", **pointing)
    with never_touching(private):
        cli("refit", "--bank", bank, "--workers", 1)
        assert "outdated" in refusal("refit", "--set", "data.format=table", "--set", "data.name=../private")
        cli("report", "--bank", bank)
        assert "Cannot find" in refusal("stage2", "--from", model)


def test_its_key_names_no_folder(private):
    with never_touching(private):
        assert "its key is" in refusal("refit", "--bank", forged("bank", key="../../private/x"))


@pytest.mark.skipif(os.name != "posix", reason="needs links and named pipes")
def test_links_out_of_the_folder_and_pipes_are_not_read(private):
    bank = forged("bank")
    (bank / "images").rename(private / "images")
    (bank / "images").symlink_to(private / "images")
    with never_touching(private):
        assert "leads out of its folder" in refusal("refit", "--bank", bank)
    (bank / "zarr.json").unlink()
    os.mkfifo(bank / "zarr.json")
    assert "zarr.json is missing" in refusal("refit", "--bank", bank)


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def spec_with(**fields):
    return {"model.json": json.dumps(json.loads((SPECIMENS / "1/export/model.json").read_text()) | fields).encode()}


def meta_with(**fields):
    return {"export.json": json.dumps(json.loads((SPECIMENS / "1/export/export.json").read_text()) | fields).encode()}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (lambda: {"model.safetensors": pickle.dumps(Marker())}, "is damaged"),
        (lambda: {"heads.safetensors": pickle.dumps(Marker())}, "is damaged"),
        (lambda: spec_with(backbone="local-dir:private"), "timm has no"),
        (lambda: spec_with(feature_dim=10**12), "is damaged"),
        (lambda: spec_with(mean=[0.5]), "is damaged"),
        (lambda: meta_with(attributes=["hat"]), "is damaged"),
        (lambda: meta_with(exclusive=["absent"]), "is damaged"),
        (lambda: meta_with(parts=[]), "is damaged"),
    ],
)
def test_an_export_runs_nothing_and_fails_with_a_message(private, files, words):
    draw_images(Path(), ["a.png"])
    export = forged("export", files())
    with never_touching(private):
        assert words in refusal("predict", export, "a.png")
    assert not Path("ran").exists()
