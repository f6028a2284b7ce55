"""How `data check` grows with the rows of generated label files. Their images do not exist.

usage: python benchmarks/data_check.py [columns] [tags] [coco]
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from attrbank.store.files import write_csv
from measure import COMMAND

NAMES = np.array([f"attribute_{number:02}" for number in range(26)])


def write_columns(file: Path, labels: np.ndarray) -> None:
    rows = ([f"images/{index}.jpg", index // 5, *row.tolist()] for index, row in enumerate(labels))
    write_csv(file, ["image", "identity", *NAMES], rows)


def write_tags(file: Path, labels: np.ndarray) -> None:
    write_csv(
        file, ["image", "tags"], ([f"{index}.jpg", " ".join(NAMES[row == 1])] for index, row in enumerate(labels))
    )


def write_coco(file: Path, labels: np.ndarray) -> None:
    images = [{"id": index, "file_name": f"{index}.jpg"} for index in range(len(labels) // 5)]
    annotations = [
        {
            "image_id": index // 5,
            "bbox": [index % 1500 + 0.25, index % 700, 40.5, 90],
            "attributes": dict(zip(NAMES.tolist(), (row == 1).tolist(), strict=True)),
        }
        for index, row in enumerate(labels)
    ]
    file.write_text(json.dumps({"images": images, "annotations": annotations}), "utf-8")


def checked(file: Path) -> tuple[float, float, list[int]]:
    """Seconds, peak megabytes and the positives found. The command fails, as it must with no images."""
    start = time.perf_counter()
    command = [*COMMAND, "data", "check", "--dataset", str(file), "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        return time.perf_counter() - start, peak / 1e6, list(json.load(process.stdout)["positives"].values())


FORMS = {
    "columns": (write_columns, "labels.csv", 1_000_000),
    "tags": (write_tags, "labels.csv", 1_000_000),
    "coco": (write_coco, "labels.json", 100_000),
}

for form in sys.argv[1:] or FORMS:
    write, name, most = FORMS[form]
    first = None
    for count in (most // 10, most):
        labels = (np.random.default_rng(0).random((count, 26)) < np.geomspace(0.001, 0.5, 26)).astype(np.int8)
        with TemporaryDirectory() as folder:
            write(Path(folder) / name, labels)
            seconds, megabytes, positives = checked(Path(folder) / name)
        assert positives == labels.sum(axis=0).tolist()
        first = first or (seconds, megabytes)
        print(
            f"{form}, {count:>9,} rows: {seconds:.1f} s ({seconds / first[0]:.1f} ×), {megabytes:.0f} MB "
            f"({megabytes / first[1]:.1f} ×)"
        )
