"""No library reports to its makers, and no advice names a package that is not ours.

The libraries' switches are read before they start, so that a failing test sends nothing either.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import attrbank
from helpers import look_of

ROOT = Path(__file__).parents[2]
SWITCHES = {
    "onnxruntime": "ORT_DISABLE_TELEMETRY",
    "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY",
    "mlflow": "MLFLOW_DISABLE_TELEMETRY",
}
# Run by every Python process as it starts, workers included.
GUARD = f"""
import os, sys

class Guard:
    def find_spec(self, name, *_):
        if switch := {SWITCHES}.get(name):
            if os.environ.get(switch) not in ("1", "true"):
                os._exit(print(name, "is imported before its switch is set", file=sys.stderr, flush=True) or 1)
            print("guarded", name, file=sys.stderr, flush=True)

sys.meta_path.insert(0, Guard())
"""


def guarded(*arguments):
    """Run Python as a new user, and return its messages and the files that it leaves in the home folder."""
    home, site = Path("home").absolute(), Path("site").absolute()
    home.mkdir(), site.mkdir()
    (site / "sitecustomize.py").write_text(GUARD)
    paths = [str(site), *filter(None, [os.environ.get("PYTHONPATH")])]
    # Little else is passed on, since libraries keep quiet under CI and pytest.
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT", "OMP_NUM_THREADS") if name in os.environ}
    environment |= {"HOME": str(home), "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr, [file for file in home.rglob("*") if file.is_file()]


@pytest.mark.slow
def test_predict_leaves_no_device_id(trained):
    attrbank.export_model("model", onnx=True, **trained.options)
    look_of(1).save("crop.png")
    messages, left = guarded("-m", "attrbank_cli", "predict", "model", "crop.png", "--engine", "onnx")
    assert "guarded onnxruntime" in messages and not left


@pytest.mark.slow
def test_the_switches_hold_in_a_program_and_in_its_workers():
    program = (
        "from functools import partial; from attrbank.execution.workers import Workers\n"
        "Workers(2).run([partial(exec, 'import onnxruntime')] * 2, 'Importing', 'times', fresh=True)\n"
        "import huggingface_hub.constants, mlflow\n"
        "assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY\n"
        "assert not hasattr(mlflow, 'telemetry') or mlflow.telemetry.get_telemetry_client() is None"
    )
    messages, left = guarded("-c", program)
    assert all(f"guarded {name}" in messages for name in SWITCHES) and not left


def test_the_hub_is_quiet_in_a_program_that_imported_it_first(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    program = "import huggingface_hub.constants as hub, attrbank; assert hub.HF_HUB_DISABLE_TELEMETRY"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_nothing_advises_installing_by_a_name_that_is_not_ours():
    patterns = ("*.md", "docs/*.md", "benchmarks/*.py", "pipeline/**/*.py", "cli/**/*.py")
    by_name = re.compile(r"""attrbank\[|install ["'`]?attrbank""", re.IGNORECASE)
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    assert len(files) > 100 and not [file for file in files if by_name.search(file.read_text("utf-8"))]
