import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT


@pytest.mark.parametrize("last", ["", "def later():\n    import toy.a\n"])
def test_a_circle_is_named_though_an_import_hides_in_a_function(last):
    Path("toy").mkdir()
    for name, text in {"__init__": "", "a": "import toy.b", "b": "from toy import c", "c": last}.items():
        Path(f"toy/{name}.py").write_text(text)
    command = [sys.executable, ROOT / "tests/import_cycles.py", "toy"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(Path.cwd())}, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("toy.a -> toy.b -> toy.c -> toy.a")) == (bool(last), bool(last))
