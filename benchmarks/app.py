"""The app through HTTP: a new folder's first matches, and rounds and new phrases on many crops.

usage: python benchmarks/app.py CROPS [--cache DIR] [--crops N]... [--first]

Each data set of N crops is synthetic: pictures of noise, whose stored features are mixtures of those of CROPS, which
--cache may have already. All answers are about one attribute, which is the slowest case.
"""

import argparse
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
from PIL import Image

from attrbank.data.unlabelled import read_folder
from attrbank.execution.workers import open_workers
from attrbank.extraction.features import of_images, stored_form, write_features
from attrbank.extraction.staging import Staging
from attrbank.resolve.request import Request
from attrbank.workflow.features import features_for_stage1
from attrbank.workflow.methods.method import Job
from measure import COMMAND, timed

BACKPACK = "a person carrying a backpack"
WORN = ("a hard hat", "a red coat", "white trainers", "a long skirt", "a face mask", "a striped top", "blue jeans")
ANSWERS, ROUNDS, WRONG_SHARE = 1000, 20, 0.3


@contextmanager
def running(dataset, cache, answers):
    command = [*COMMAND, "app", "--dataset", dataset, "--cache", cache, "--answers", answers, "--no-browser"]
    with psutil.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as app:
        try:
            hooks = {"response": [lambda response: response.raise_for_status()]}
            address = app.stdout.readline().strip()
            with httpx.Client(base_url=address, timeout=600, event_hooks=hooks, trust_env=False) as client:
                yield app, client
        finally:
            app.kill()


def wait(client, is_done):
    while not is_done(state := client.get("state").json()):
        if state["loading"]["error"]:
            raise SystemExit(state["loading"]["error"])
        time.sleep(0.2)
    return state


def is_loaded(state):
    return state["can_search"] and not state["loading"]["is_running"]


def first_matches(crops):
    with TemporaryDirectory() as temporary:
        start = time.perf_counter()
        with running(crops, Path(temporary, "cache"), Path(temporary, "answers.sqlite")) as (_, client):
            client.get("")
            print(f"The page opens after {time.perf_counter() - start:.1f} s")
            wait(client, lambda state: state["can_search"])
            found = client.post("matches", json={"phrase": BACKPACK}).json()
            print(f"First matches, among {found['searched']} crops, after {time.perf_counter() - start:.1f} s")
            wait(client, lambda state: state["can_teach"])
            print(f"Teaching can start after {time.perf_counter() - start:.1f} s", flush=True)


def features_of(crops, cache):
    request = Request.parse({"dataset": crops, "cache": cache, "describe": "any", "no_answers": True})
    settings = request.settings()
    dataset = read_folder(crops, settings.data)
    stored = features_for_stage1(Job(request, settings, dataset), keeps_patches=True)
    return stored.result, stored.pooled(np.arange(len(dataset))).astype(np.float32)


def write_synthetic(folder, count, real, pooled):
    rng = np.random.default_rng(0)
    (folder / "crops").mkdir()
    for number in range(count):
        Image.fromarray(rng.integers(256, size=(16, 8, 3), dtype=np.uint8)).save(folder / f"crops/{number}.bmp")
    request = Request.parse({"dataset": folder / "crops", "cache": folder / "cache", "no_answers": True})
    dataset = read_folder(folder / "crops", request.settings().data)

    def mixtures(rows):
        return stored_form(0.8 * rng.choice(pooled, len(rows)) + 0.2 * rng.choice(pooled, len(rows)))

    def build(output, scratch):
        with open_workers(1, None, 1) as workers:
            write_features(output, dataset, mixtures, Staging(scratch), workers)
        for name in (name for name in real.manifest.files if "/" not in name and name != "zarr.json"):
            real.share(name, output / name)

    request.cache.produce(of_images(real.manifest, dataset), build)


def rounds_and_phrases(folder, count):
    rng, about = np.random.default_rng(0), {"attribute": "backpack"}
    with running(folder / "crops", folder / "cache", folder / "answers.sqlite") as (app, client):
        seconds, _ = timed(lambda: wait(client, is_loaded))
        print(f"{count:,} crops: read, split and loaded in {seconds:.0f} s")
        client.post("phrases", json={"name": "backpack", "phrase": BACKPACK})

        def next_grid(tiles):
            flipped = {"yes": "no", "no": "yes"}
            given = {t["pictures"][0]: flipped[t["value"]] if rng.random() < WRONG_SHARE else t["value"] for t in tiles}
            client.post("answers", json=about | {"answers": given})
            return client.get("grid", params=about).json()["tiles"]

        tiles, times = client.get("grid", params=about).json()["tiles"], []
        for _ in range(-(-ANSWERS // len(tiles)) + ROUNDS):
            seconds, tiles = timed(lambda tiles=tiles: next_grid(tiles))
            times.append(seconds)
        median, slow = 1000 * np.percentile(times[-ROUNDS:], [50, 95])
        print(f"  a round after {ANSWERS:,} answers: median {median:.0f} ms, 95th percentile {slow:.0f} ms")
        phrases = [{"phrase": f"a person wearing {worn}"} for worn in WORN]
        times = [timed(lambda phrase=phrase: client.post("matches", json=phrase))[0] for phrase in phrases]
        print(f"  a new phrase: median {np.median(times):.2f} s, slowest {max(times):.2f} s")
        seconds, blind = timed(lambda: client.post("blind", json=about).json()["tiles"])
        given = {tile["pictures"][0]: str(rng.choice(["yes", "no"])) for tile in blind}
        client.post("answers", json=about | {"answers": given})
        print(
            f"  blind questions {seconds:.2f} s; scores {timed(lambda: client.get('quality', params=about))[0]:.2f} s"
        )
        peak = next(line for line in Path(f"/proc/{app.pid}/status").read_text().splitlines() if "VmHWM" in line)
        print(f"  peak memory {int(peak.split()[1]) * 1024 / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", default="cache")
    parser.add_argument("--crops", type=int, action="append", default=[])
    parser.add_argument("--first", action="store_true", help="time the first matches, from an empty cache")
    arguments = parser.parse_args()
    if arguments.first:
        first_matches(arguments.folder)
    for count in arguments.crops:
        with TemporaryDirectory() as temporary:
            write_synthetic(Path(temporary), count, *features_of(arguments.folder, arguments.cache))
            rounds_and_phrases(Path(temporary), count)
