"""Write tests/specimens/3-chains: a synthetic project whose answers release 0.2.0 kept in forked chains of banks.

Run it in an empty folder, with commit 2ebd2a8's pipeline/, cli/ and tests/ on PYTHONPATH.
"""

import shutil
import time
from pathlib import Path

import pytest

import attrbank
from helpers import look_of, write_rows
from tiny_hub import SMALL_WORDS, use_hub, write_hub

assert attrbank.__version__ == "0.2.0"
for folder, people in (("crops", range(30)), ("day2", range(100, 103))):
    Path(folder).mkdir()
    for person in people:
        look_of(person).save(f"{folder}/{person:03d}.png")
Path("hub").mkdir()
use_hub(pytest.MonkeyPatch(), write_hub(Path("hub")))


def answer(bank, **labels):
    time.sleep(1.1)  # manifests tell only the second
    rows = [[f"{name[1:]}.png", label] for name, label in labels.items()]
    return attrbank.relabel_bank(write_rows("table.csv", ["image", "hat"], rows), from_key=bank)["key"]


first = attrbank.run_all(
    dataset="crops", describe="hat=a hat", settings=SMALL_WORDS | {"model.height": 32, "model.width": 16}
)
common = answer(first["bank"], n000=1, n001=0, n002="unknown", n003=1, n004=1)
one_fork = answer(common, n003=0, n005=1, n006=1)
other_fork = answer(common, n005=0, n007=1)
answer(attrbank.add_to_bank("day2", from_key=other_fork)["key"], n100=1)
answer(one_fork, n000=1)

for path in ("hub", "cache/features", "cache/pixels", "cache/refit"):
    shutil.rmtree(path)
for path in [*Path().rglob("*.lock"), *Path().rglob("*.lease"), *Path().rglob(".gitignore"), Path("table.csv")]:
    path.unlink()
for hints in Path().rglob("*.paths.json"):
    hints.write_text(hints.read_text().replace(str(Path.cwd()), "/project"))
