"""`status` and `clean` with 1,000 and 10,000 heads, which are copies of one under other keys.

usage: python benchmarks/many_heads.py HEAD_FOLDER
"""

import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from attrbank.store.result import Result, write_manifest
from measure import attrbank, timed

head, first = Result.open(sys.argv[1], "head"), {}
for count in (1000, 10_000):
    with TemporaryDirectory() as cache:
        for seed in range(count):
            folder = shutil.copytree(head.where, Path(cache, "refit", f"{seed:012x}"))
            settings = head.manifest.settings | {"refit.seed": seed}
            write_manifest(folder, replace(head.manifest, key=folder.name, settings=settings), head.manifest.files)
        for command in (["status"], ["clean", "--all", "--yes"]):
            seconds, _ = timed(partial(attrbank, *command, "--cache", cache))
            ratio = seconds / first.setdefault(command[0], seconds)
            print(f"{command[0]}, {count:,} heads: {seconds:.1f} s ({ratio:.1f} ×)")
