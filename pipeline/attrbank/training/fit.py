"""Stage 1's training loop."""

import math
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.optim import lr_scheduler

from attrbank.data.dataset import Dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.errors import AttrbankError
from attrbank.labels import positive_rates
from attrbank.model_spec import HISTORY, Epoch
from attrbank.progress import Progress, log
from attrbank.reweighting import side_weights
from attrbank.settings.schema import Settings, Stage1Settings
from attrbank.store.cache import Cache
from attrbank.store.files import write_json
from attrbank.training.augment import mixup, per_image
from attrbank.training.batches import fetch, flip_and_crop
from attrbank.training.checkpoint import restore_checkpoint, save_checkpoint
from attrbank.training.device import check_feasible, check_input_size, choose_device, memory_advice
from attrbank.training.initialise import start_from
from attrbank.training.losses import label_losses, weighted_bce
from attrbank.training.network import Network, blank_network, describe_network, pretrained_network, save_network


def train_model(dataset: Dataset, settings: Settings, cache: Cache, output: Path, scratch: Path) -> None:
    """Train into `output`, going on from the checkpoint in `scratch` if there is one."""
    recipe, checkpoint = settings.stage1, scratch / "checkpoint.safetensors"
    device = choose_device(settings.run.device)
    spec = describe_network(settings.model, dataset.attributes)
    check_input_size(spec)
    check_feasible(spec, device, len(dataset.indices("train")), recipe.epochs, settings.stage2.passes)
    torch.manual_seed(recipe.seed)
    network = blank_network(spec) if checkpoint.exists() or recipe.init else pretrained_network(spec, settings.model)
    if recipe.init and not checkpoint.exists():
        start_from(network, recipe.init)
    pixels = np.load(decoded_pixels(dataset, settings, cache), mmap_mode="r")
    with memory_advice("stage1.batch_size"):
        history = Trainer(network.on(device), pixels, dataset, recipe).run(checkpoint)
    save_network(network, output)
    write_json(output / HISTORY, history)


class Trainer:
    def __init__(self, network: Network, pixels: np.ndarray, dataset: Dataset, recipe: Stage1Settings) -> None:
        self.network, self.pixels, self.labels, self.recipe = network, pixels, dataset.labels, recipe
        self.train, self.val = dataset.indices("train"), dataset.indices("val")
        self.device = network.weight.device
        # A last short batch is left out: batch norm cannot train on a single image.
        self.batch_size = min(recipe.batch_size, len(self.train))
        self.steps = len(self.train) // self.batch_size
        weights = side_weights(recipe.reweight, positive_rates(self.labels[self.train]), recipe.gamma, recipe.rho)
        self.weights = torch.from_numpy(weights).to(self.device)
        self.optimiser = torch.optim.Adam(network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)

    def run(self, checkpoint: Path) -> list[Epoch]:
        history = restore_checkpoint(checkpoint, self.network, self.optimiser) if checkpoint.exists() else []
        if history:
            log.info(f"Resuming after epoch {len(history)}.")
        schedule = self._schedule(len(history) * self.steps)
        with Progress("Stage 1", self.recipe.epochs * self.steps, "steps", len(history) * self.steps) as bar:
            for epoch in range(len(history), self.recipe.epochs):
                # Seeded by epoch, so that a resumed run equals an uninterrupted one.
                rng = np.random.default_rng([self.recipe.seed, epoch])
                torch.manual_seed(int(rng.integers(2**63)))
                order = rng.permutation(self.train)[: self.steps * self.batch_size]
                self.network.train()
                total = 0.0
                for batch in order.reshape(self.steps, -1):
                    total += self._step(batch, rng, epoch)
                    schedule.step()
                    bar.update()
                history.append(Epoch(total / max(int((self.labels[order] >= 0).sum()), 1), self._val_loss(epoch)))
                save_checkpoint(checkpoint, self.network, self.optimiser, history)
                _log_epoch(history, self.recipe.epochs)
        return history

    def _step(self, batch: np.ndarray, rng: np.random.Generator, epoch: int) -> float:
        """Take one step, and give the batch's summed plain BCE."""
        pixels = flip_and_crop(fetch(self.pixels, batch, self.device), self.recipe.flip, self.recipe.pad, rng)
        labels = fetch(self.labels, batch, self.device)
        pixels, targets = per_image(pixels, self.recipe.augment), [(1.0, labels)]
        if self.recipe.augment == "mixup":
            pixels, targets = mixup(pixels, labels, rng)
        logits = self.network(pixels)
        self.optimiser.zero_grad()
        torch.stack([share * weighted_bce(logits, target, self.weights) for share, target in targets]).sum().backward()
        self.optimiser.step()
        return _finite(float(label_losses(logits.detach(), labels).sum()), epoch)

    @torch.no_grad()
    def _val_loss(self, epoch: int) -> float | None:
        known = int((self.labels[self.val] >= 0).sum())
        if not known:
            return None
        self.network.eval()
        total = 0.0
        for start in range(0, len(self.val), self.batch_size):
            batch = self.val[start : start + self.batch_size]
            logits = self.network(fetch(self.pixels, batch, self.device))
            total += float(label_losses(logits, fetch(self.labels, batch, self.device)).sum())
        return _finite(total / known, epoch)

    def _schedule(self, steps_done: int) -> lr_scheduler.LRScheduler:
        recipe = self.recipe
        schedule: lr_scheduler.LRScheduler
        if recipe.schedule == "one-cycle":
            schedule = lr_scheduler.OneCycleLR(self.optimiser, recipe.lr, total_steps=recipe.epochs * self.steps)
        else:
            schedule = lr_scheduler.MultiStepLR(self.optimiser, [epoch * self.steps for epoch in recipe.lr_steps])
        with warnings.catch_warnings(action="ignore"):  # torch objects to a schedule that moves before its optimiser
            for _ in range(steps_done):
                schedule.step()
        return schedule


def _finite(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise AttrbankError(f"The loss became {loss} in epoch {epoch + 1}, so stage 1 stopped. Lower stage1.lr.")
    return loss


def _log_epoch(history: list[Epoch], epochs: int) -> None:
    last = history[-1]
    validation = "" if last.val_loss is None else f", validation {last.val_loss:.4f}"
    log.info(f"Epoch {len(history)} of {epochs}: training loss {last.train_loss:.4f}{validation}")
