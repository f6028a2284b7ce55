#!/usr/bin/env bash
# Install the last commit in each way that users do, outside the checkout, and run it.
# usage: bash tests/installs.sh [PYTHON] [wheel] [git] [refit] [predict]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${1:-python3}
ways=${*:2}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" clone

for way in ${ways:-wheel git refit predict}; do
    "$python" -m venv "$way"
    case $way in
        wheel) "$way/bin/pip" wheel --quiet --no-deps --wheel-dir dist ./clone && "$way/bin/pip" install --quiet "$(echo dist/*.whl)[train]" ;;
        git) "$way/bin/pip" install --quiet "attrbank[train] @ git+file://$checkout" ;;
        refit | predict) make --silent -C clone "install-$way" PYTHON="$python" VENV="$work/$way" ;;
    esac
    if [[ $way = refit || $way = predict ]] && "$way/bin/python" -c "import torch" 2>/dev/null; then exit 1; fi
    if [ "$way" = predict ]; then
        # Writing a graph takes torch, so the checkout's own environment does that.
        full=${VENV:-$checkout/.venv}/bin/attrbank
        "$full" run --dataset demo --set data.demo_images=600 --set stage1.epochs=1
        "$full" export --dataset demo --onnx --out model
        "$way/bin/attrbank" predict model cache/demo-images/*/images --out found.csv
        "$way/bin/attrbank" search found.csv --where "hat, not backpack" --out found.html
        test "$(du -sm "$way" | cut -f1)" -lt 381 # MiB, which is 400 MB
    elif [ "$way" = refit ]; then
        "$way/bin/attrbank" refit --bank clone/tests/specimens/1/bank
    else
        "$way/bin/attrbank" run --dataset demo
    fi
    "$way/bin/python" -c "import sys, numpy; print('$way passed: Python', sys.version.split()[0], 'NumPy', numpy.__version__)"
    rm -rf "$way" cache
done
