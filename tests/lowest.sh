#!/usr/bin/env bash
# Run the tests with the lowest version that pyproject.toml allows of each dependency and extra.
# usage: bash tests/lowest.sh VENV [PYTEST_ARGUMENT ...]
set -euo pipefail
python3 -m venv "$1"
venv=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
"$venv/bin/pip" install --quiet uv
uv=("$venv/bin/uv" --quiet pip)
"${uv[@]}" compile pyproject.toml --all-extras --resolution lowest-direct --python "$venv" --output-file "$venv/all.txt" --upgrade
# Only our own dependencies are held down: the test tools may move those of others.
grep -iE "^($(grep -oE '"[a-zA-Z0-9-]+>=' pyproject.toml | tr -d '">=' | paste -sd '|'))==" "$venv/all.txt" >"$venv/lowest.txt"
"${uv[@]}" install --compile-bytecode --python "$venv" --requirement "$venv/lowest.txt" --group dev --editable .
OMP_NUM_THREADS=1 "$venv/bin/python" -m pytest "${@:2}"
