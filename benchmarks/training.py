"""Both stages beside a plain PyTorch loop, and beside the limit: the same steps on a batch already on the device.

usage: python benchmarks/training.py [--config cpu] [--set model.height=256 ...] [--steps 20] [--rounds 5]
It uses random weights and generated JPEGs, so it downloads nothing.
"""

import argparse
import copy
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision import transforms

from attrbank.bank.format import Quantiser
from attrbank.data.dataset import Dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.data.published.demo import draw_person, invent_person
from attrbank.execution.progress import Progress
from attrbank.execution.workers import usable_cores
from attrbank.extraction.goat import Extraction
from attrbank.extraction.staging import Staging
from attrbank.network.device import accelerated, choose_device, loss_scaler
from attrbank.network.factory import blank_network, describe_network, save_network
from attrbank.network.network import goat_loss
from attrbank.network.tower import freeze_layers
from attrbank.resolve.request import Request
from attrbank.store.result import Manifest
from attrbank.training.fit import Trainer, make_optimiser

ATTRIBUTES = 35  # as PETA
JPEG_SIZE = (96, 256)
TRAJECTORIES = 2


class Jpegs(torch.utils.data.Dataset):
    def __init__(self, dataset, spec, pad):
        size = (spec.height, spec.width)
        steps = [transforms.Resize(size), transforms.Pad(pad), transforms.RandomCrop(size)]
        steps += [transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize(spec.mean, spec.std)]
        self.dataset, self.transform = dataset, transforms.Compose(steps)

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        image = Image.open(self.dataset.path(index)).convert("RGB")
        return self.transform(image), self.dataset.labels[index].astype(np.float32)


class Plain:
    """The field's usual loop: float32, Pillow in a DataLoader, and torch's defaults."""

    def __init__(self, dataset, spec, settings, device):
        self.network, self.settings, self.device = blank_network(spec).to(device), settings, device
        freeze_layers(self.network.backbone, settings.stage1.frozen_layers)
        self.loader = torch.utils.data.DataLoader(
            Jpegs(dataset, spec, settings.stage1.pad),
            settings.stage1.batch_size,
            shuffle=True,
            num_workers=min(8, usable_cores()),
            pin_memory=device.type == "cuda",
            persistent_workers=True,
        )
        self.optimiser = torch.optim.Adam(self.network.parameters(), settings.stage1.lr)

    def features(self, images):
        return self.network.features(self.network._pool(self.network.backbone.forward_features(images.to(self.device))))

    def stage1(self):
        self.network.train()
        for images, labels in self.loader:
            loss = binary_cross_entropy_with_logits(self.network.logits(self.features(images)), labels.to(self.device))
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            loss.item()

    def stage2(self):
        start, bank = copy.deepcopy(self.network.eval().state_dict()), []
        steps, centroids = len(self.loader) // TRAJECTORIES, torch.full((ATTRIBUTES, 2), 0.2, device=self.device)
        for number, (images, labels) in enumerate(self.loader):
            if number % steps == 0:
                self.network.load_state_dict(start)
                optimiser = torch.optim.Adam(self.network.parameters(), self.settings.stage2.lr)
            features = self.features(images)
            bank.append(features.detach().cpu())
            optimiser.zero_grad()
            goat_loss(self.network.logits(features), labels.to(self.device), centroids).backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 10)
            optimiser.step()


class Limit:
    """The network's steps alone, in attrbank's precision and layout."""

    def __init__(self, spec, settings, device, steps):
        self.network, self.steps = accelerated(blank_network(spec), device, settings.run), steps
        freeze_layers(self.network.backbone, settings.stage1.frozen_layers)
        self.optimiser, self.scaler = make_optimiser(self.network, settings.stage1), loss_scaler(self.network)
        self.pixels = torch.randint(256, (settings.stage1.batch_size, spec.height, spec.width, 3), device=device).byte()
        self.labels = torch.randint(2, (len(self.pixels), ATTRIBUTES), device=device).float()

    def step(self):
        self.optimiser.zero_grad()
        self.scaler.scale(binary_cross_entropy_with_logits(self.network(self.pixels), self.labels)).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def stage1(self):
        self.network.train()
        for _ in range(self.steps):
            self.step()

    def stage2(self):
        self.network.eval()
        for _ in range(self.steps - TRAJECTORIES):
            self.step()
        with torch.no_grad():  # a trajectory's last batch takes no step
            for _ in range(TRAJECTORIES):
                self.network(self.pixels)


class Ours:
    """An epoch of stage 1, and stage 2's trajectories up to their files on disk."""

    def __init__(self, dataset, spec, settings, device, cache):
        pixels, network = decoded_pixels(dataset, settings, cache), blank_network(spec)
        draft = Manifest(kind="model", stage="stage1", revision=1, key="0")
        model, _ = cache.produce(draft, lambda output, _: save_network(network, output))
        accelerated(network, device, settings.run)
        self.trainer = Trainer(network, np.load(pixels, mmap_mode="r"), dataset, settings.stage1)
        self.schedule = torch.optim.lr_scheduler.MultiStepLR(self.trainer.optimiser, [])
        span = np.ones((ATTRIBUTES, spec.feature_dim), np.float32)
        trajectory = partial(
            Extraction(model, pixels, settings).trajectory,
            centroids=np.full((ATTRIBUTES, 2), 0.2, np.float32),
            quantiser=Quantiser.spanning(0 * span, span, "uint8"),
        )
        self.staging, self.tasks = Staging(cache.path), {}
        for number, images in enumerate(np.split(np.arange(len(dataset)), TRAJECTORIES)):
            kept = np.ones((ATTRIBUTES, len(images)), bool)
            self.tasks[str(number)] = partial(trajectory, number, images, dataset.labels[images], kept)

    def stage1(self):
        self.trainer.train_epoch(self.trainer.recipe.epochs, self.schedule, Silent("", None, ""))

    def stage2(self):
        self.staging.run(self.tasks)


class Silent(Progress):
    def update(self, count=1):
        pass


def generated(folder, count):
    rng = np.random.default_rng(0)
    for index in range(count):
        draw_person(invent_person(rng), rng).resize(JPEG_SIZE).save(folder / f"{index}.jpg", quality=90)
    labels = (rng.random((count, ATTRIBUTES)) < 0.3).astype(np.int8)
    names = [f"{index}.jpg" for index in range(count)]
    return Dataset(folder, names, labels, list(map(str, range(ATTRIBUTES))), np.zeros(count, np.int8))


def seconds(work, device):
    start = time.perf_counter()
    work()
    torch.ones(1, device=device).item()  # waits for the device's queue
    return time.perf_counter() - start


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", action="append")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--steps", type=int, default=20, help="of a trajectory; an epoch has twice as many")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    options = {"dataset": "peta", "config": arguments.config, "cache": folder / "cache"}
    stated = dict(text.split("=", 1) for text in arguments.set)
    batch_size = Request.parse(options | {"settings": stated}).settings().stage1.batch_size
    request = Request.parse(options | {"settings": stated | {"stage2.batch_size": batch_size}})
    settings, steps = request.settings(), TRAJECTORIES * arguments.steps
    dataset, device = generated(folder, steps * batch_size), choose_device(settings.run.device)
    spec = describe_network(settings.model, dataset.attributes)
    contenders = {
        "plain": Plain(dataset, spec, settings, device),
        "attrbank": Ours(dataset, spec, settings, device, request.cache),
        "limit": Limit(spec, settings, device, steps),
    }
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{spec.backbone}, {spec.height} × {spec.width}, batch {batch_size}, {where}, torch {torch.__version__}")
    for stage in ("stage1", "stage2"):
        rounds = [
            {name: seconds(getattr(contender, stage), device) for name, contender in contenders.items()}
            for _ in range(1 + arguments.rounds)
        ][1:]  # the first warms up
        rates = ", ".join(f"{name} {len(dataset) / median(r[name] for r in rounds):.1f}" for name in contenders)
        gain, share = (median(r[name] / r["attrbank"] for r in rounds) for name in ("plain", "limit"))
        print(f"{stage}: images a second: {rates}. {gain:.2f} × the plain loop, {share:.0%} of the limit", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
