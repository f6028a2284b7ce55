import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from helpers import ROOT, refusal, without_torch

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
REQUIRED, EXTRAS = PROJECT["project"]["dependencies"], PROJECT["project"]["optional-dependencies"]


def extras_installed_by(target):
    command = ["make", "-n", target, "VENV=absent"]
    steps = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "--editable" in steps
    return {extra for listed in re.findall(r'"\.\[(.+)\]"', steps) for extra in listed.split(",")}


def test_a_plain_install_has_no_heavy_package():
    assert not [name for name in REQUIRED if name.startswith(("torch", "timm", "dask", "pyarrow", "onnx"))]


def test_the_lean_group_has_the_bounds_of_the_predict_extra():
    assert set(EXTRAS["predict"]) <= set(PROJECT["dependency-groups"]["predict"]) <= {*REQUIRED, *EXTRAS["predict"]}


@pytest.mark.parametrize(
    ("target", "extras"),
    [
        ("install-refit", set()),
        ("install-predict", set()),
        ("install", {"train", "onnx", "video", "detect", "app", "parquet"}),
        ("test", set(EXTRAS)),
    ],
)
def test_make_installs_the_extras_of_its_target(target, extras):
    assert extras_installed_by(target) == extras


def test_parquet_without_pyarrow_names_the_extra(monkeypatch):
    pd.DataFrame({"image": ["a.jpg"], "hat": [1]}).to_parquet(Path("labels.parquet"))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert 'pip install ".[parquet]"' in refusal("data", "check", "--dataset", "labels.parquet")


def test_training_without_torch_names_the_extra():
    done = without_torch("stage1", "--dataset", "demo", "--set", "data.demo_images=40")
    assert 'pip install ".[train]"' in done.stderr
