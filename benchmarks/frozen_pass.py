"""`siglip`'s frozen pass beside the bare float32 tower, and a first model beside that of another checkout.

usage: python benchmarks/frozen_pass.py IMAGES [OLD_TREE [COUNT]]

IMAGES is a folder of JPEG crops, of which the first COUNT (2,000) are used. The weights must be on disk already.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch

from attrbank.data.images import resized
from attrbank.data.load import load_dataset
from attrbank.network.precision import cpu_flags
from attrbank.resolve.resolver import parse_request
from attrbank.workflow.features import features_for_stage1
from attrbank.workflow.methods.method import Job
from measure import attrbank, core_seconds, timed

BARE_IMAGES, BATCH = 128, 32
PHRASES = ("hat=a person wearing a hat", "backpack=a person carrying a backpack", "shorts=a person in shorts")
FLAGS = ("avx2", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "asimddp")


def measured(work):
    """The seconds on the clock and on the cores, and the result."""
    before = core_seconds()
    seconds, result = timed(work)
    return np.array([seconds, core_seconds() - before]), result


@torch.inference_mode()
def bare_cost(dataset, spec):
    """The seconds that timm's tower takes for an image, with decoding."""
    model = timm.create_model(spec.backbone, num_classes=0, img_size=(spec.height, spec.width)).eval()

    def run(rows):
        pixels = np.stack([resized(dataset.image(row), spec.height, spec.width) for row in rows])
        model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)

    batches = np.arange(BARE_IMAGES).reshape(-1, BATCH)
    run(batches[0])  # the first batch pays for allocations
    return measured(lambda: list(map(run, batches)))[0] / BARE_IMAGES


def compare_passes(crops, cache):
    request = parse_request({"dataset": crops, "describe": PHRASES, "cache": cache})
    settings = request.settings()
    dataset = load_dataset(settings.data, request.root(settings))

    def features_of(rows):
        return features_for_stage1(Job(request, settings, dataset.take_images(rows)), keeps_patches=True)

    preparing, _ = measured(lambda: features_of(np.arange(1)))
    passing, features = measured(lambda: features_of(np.arange(1, len(dataset))))
    cost, bare = passing / (len(dataset) - 1), bare_cost(dataset, features.spec)
    gain = bare / cost
    print(
        f"The pass in {features.spec.precision}, with decoding and writing: {1 / cost[0]:.1f} images a second, "
        f"{gain[0]:.2f} × the bare tower's {1 / bare[0]:.1f} ({gain[1]:.2f} × by core time). "
        f"Preparing the tower took {preparing[0]:.1f} s, once.",
        flush=True,
    )


def compare_first_models(crops, folder, old_tree):
    options = ["run", "--dataset", crops, *(word for phrase in PHRASES for word in ("--describe", phrase))]
    new = measured(lambda: attrbank(*options, "--cache", folder / "new"))[0]
    old = measured(lambda: attrbank(*options, "--cache", folder / "old", tree=old_tree))[0]
    share = new / old
    print(
        f"A first model from {len(PHRASES)} phrases and an empty cache: {new[0]:.1f} s, {share[0]:.2f} of "
        f"{old_tree.name}'s {old[0]:.1f} s (by core time {new[1]:.1f} s, {share[1]:.2f} of {old[1]:.1f} s)."
    )


def main(images, old_tree=None, count="2000"):
    flags = ", ".join(flag for flag in FLAGS if flag in cpu_flags())
    with TemporaryDirectory() as temporary:
        folder, paths = Path(temporary), sorted(Path(images).rglob("*.jpg"))[: int(count)]
        (crops := folder / "crops").mkdir()
        for number, path in enumerate(paths):
            shutil.copyfile(path, crops / f"{number}.jpg")
        print(f"{len(paths):,} crops, on {torch.get_num_threads()} threads of a CPU with: {flags}.", flush=True)
        compare_passes(crops, folder / "pass")
        if old_tree:
            compare_first_models(crops, folder, Path(old_tree))


if __name__ == "__main__":
    main(*sys.argv[1:])
