#!/usr/bin/env bash
# Run the tests with exactly the lower bound that pyproject.toml gives of each dependency and extra.
# usage: bash tests/lowest.sh VENV [PYTEST_ARGUMENT ...]
# To test another checkout in the same environment, put its pipeline/ and cli/ on PYTHONPATH and run VENV's pytest there.
set -euo pipefail
python3 -m venv "$1"
venv=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
"$venv/bin/python" - >"$venv/lowest.txt" <<'PYTHON'
import pathlib, tomllib

project = tomllib.loads(pathlib.Path("pyproject.toml").read_text("utf-8"))["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    print("\n".join(group).replace(">=", "=="))
PYTHON
"$venv/bin/pip" install --quiet uv
"$venv/bin/uv" --quiet pip install --compile-bytecode --python "$venv" --requirement "$venv/lowest.txt" --group dev --editable .
OMP_NUM_THREADS=1 "$venv/bin/python" -m pytest "${@:2}"
