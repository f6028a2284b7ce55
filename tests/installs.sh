#!/usr/bin/env bash
# Install the last commit in each way that users do, outside the checkout, and run it.
# usage: bash tests/installs.sh [PYTHON] [wheel] [git] [refit]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${1:-python3}
ways=${*:2}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" clone

for way in ${ways:-wheel git refit}; do
    "$python" -m venv "$way"
    case $way in
        wheel) "$way/bin/pip" wheel --quiet --no-deps --wheel-dir dist ./clone && "$way/bin/pip" install --quiet dist/*.whl ;;
        git) "$way/bin/pip" install --quiet "git+file://$checkout" ;;
        refit) make --silent -C clone install-refit PYTHON="$python" VENV="$work/$way" ;;
    esac
    if [ "$way" = refit ]; then
        if "$way/bin/python" -c "import torch" 2>/dev/null; then exit 1; fi
        "$way/bin/attrbank" refit --bank clone/tests/specimens/1/bank
    else
        "$way/bin/attrbank" run --dataset demo
    fi
    "$way/bin/python" -c "import sys, zarr; print('$way passed: Python', sys.version.split()[0], 'zarr', zarr.__version__)"
    rm -rf "$way" cache
done
