"""The optimiser and training loop of stage 1, and of a student."""

import math
import warnings
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim import lr_scheduler

from attrbank.core.labels import draw_by_chance, positive_rates
from attrbank.core.messages import AttrbankError, log
from attrbank.data.dataset import Dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.evaluation.metrics import log_odds
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched
from attrbank.network.batches import flip_and_crop, prefetched, upload
from attrbank.network.device import accelerated, device_advice, log_device, loss_scaler, release_memory, settled
from attrbank.network.factory import blank_network, describe_network, pretrained_network, save_network
from attrbank.network.network import Network
from attrbank.network.tower import freeze_layers, hold_frozen_norms, layers_of
from attrbank.settings.schema import Settings, Stage1Settings
from attrbank.store.cache import Cache
from attrbank.store.files import write_json
from attrbank.store.records import HISTORY, Epoch, NetworkSpec
from attrbank.training import distributed
from attrbank.training.augment import jittered, mixup, per_image, rescaled, warped
from attrbank.training.checkpoint import CheckpointWriter, restore_checkpoint, start_from
from attrbank.training.feasibility import check_feasible, check_input_sizes
from attrbank.training.objectives import Labels, Objective

STEPS_PER_CHECK = 20  # reading the loss makes the host wait for the device


def make_optimiser(network: Network, recipe: Stage1Settings) -> torch.optim.Optimizer:
    """Create Adam or AdamW over the unfrozen parameters, with a learning rate for each layer."""
    rates: dict[torch.nn.Parameter, float] = {}
    layers = layers_of(network.backbone)
    if recipe.layer_decay != 1 and len(layers) < 2:
        raise AttrbankError(
            f"To timm, {network.spec.backbone} is one layer, so stage1.layer_decay can do nothing. Set it to 1."
        )
    for depth, layer in enumerate(reversed(layers)):
        rates |= dict.fromkeys(layer, (recipe.backbone_lr or recipe.lr) * recipe.layer_decay**depth)
    decoupled = recipe.optimiser == "adamw"
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            # AdamW's decay is strong, and by custom spares biases, norms and layer scales.
            decay = 0.0 if decoupled and parameter.ndim <= 1 else recipe.weight_decay
            groups.setdefault((rates.get(parameter, recipe.lr), decay), []).append(parameter)
    return (torch.optim.AdamW if decoupled else torch.optim.Adam)(
        [{"params": members, "lr": lr, "weight_decay": decay} for (lr, decay), members in groups.items()], fused=True
    )


def make_schedule(
    optimiser: torch.optim.Optimizer, recipe: Stage1Settings, steps_per_epoch: int, epochs_done: int
) -> lr_scheduler.LRScheduler:
    """Create the learning-rate schedule, advanced past the epochs that are done."""
    schedule: lr_scheduler.LRScheduler
    if recipe.schedule == "one-cycle":
        peaks = [group["lr"] for group in optimiser.param_groups]
        steps = recipe.epochs * steps_per_epoch
        warmup = 1.5 / steps if recipe.warmup * steps == 1 else recipe.warmup  # torch would divide by zero
        schedule = lr_scheduler.OneCycleLR(optimiser, peaks, steps, pct_start=warmup)
    else:
        schedule = lr_scheduler.MultiStepLR(optimiser, [epoch * steps_per_epoch for epoch in recipe.lr_steps])
    with warnings.catch_warnings(action="ignore"):  # torch objects to a schedule that moves before its optimiser
        for _ in range(epochs_done * steps_per_epoch):
            schedule.step()
    return schedule


def train_model(
    dataset: Dataset, settings: Settings, cache: Cache, output: Path, scratch: Path, is_chosen: bool = True
) -> None:
    """Train into `output`, resuming from the checkpoint in `scratch` if there is one.

    A recipe that the user has not chosen is refused if it would take over a day.
    """
    recipe, checkpoint = settings.stage1, scratch / "checkpoint.safetensors"
    device = distributed.own_device(settings.run.device)
    spec = describe_network(settings.model, dataset.attributes)
    check_input_sizes(spec, recipe)
    check_feasible(spec, device, len(dataset.indices("train")), recipe.epochs, settings.stage2.passes, is_chosen)
    network = initial_network(spec, settings, dataset, resuming=checkpoint.exists())
    if frozen := freeze_layers(network.backbone, recipe.frozen_layers):
        log.info(f"Freezing {frozen}.")
    run = settled(settings.run, network, device, True, scratch)
    pixels = np.load(decoded_pixels(dataset, settings, cache), mmap_mode="r")
    with device_advice("Raise stage1.accumulate, which takes a batch in parts, or lower stage1.batch_size."):
        log_device(accelerated(network, device, run))
        history = Trainer(network, pixels, dataset, recipe).run(checkpoint)
    if distributed.rank() == 0:
        save_network(network, output)
        write_json(output / HISTORY, history)
    del network
    release_memory()


def initial_network(spec: NetworkSpec, settings: Settings, dataset: Dataset, resuming: bool) -> Network:
    """Create the network that stage 1 starts from. When resuming, the checkpoint will fill it."""
    recipe, any_size = settings.stage1, bool(settings.stage1.early_size)
    torch.manual_seed(recipe.seed)
    if resuming:
        return blank_network(spec, any_size=any_size)
    if recipe.init:
        network = blank_network(spec, any_size=any_size)
    else:
        network = pretrained_network(spec, settings.model, any_size)
    if recipe.first_bias == "prior":
        network.bias.data[:] = torch.from_numpy(log_odds(positive_rates(dataset.labels[dataset.indices("train")])))
    if recipe.init:
        start_from(network, recipe.init)
    return network


def chances_in_a_pass(dataset: Dataset, recipe: Stage1Settings) -> np.ndarray:
    """Return each training image's chance to be drawn in one pass."""
    return dataset.frame_weights(dataset.indices("train"), recipe.frame_discount)


def steps_per_pass(chances: np.ndarray, batch_size: int) -> int:
    """Count the batches of one pass over train. A last short one is left out: batch norm cannot train on one image."""
    return max(int(chances.sum(dtype=np.float64)) // min(batch_size, len(chances)), 1)


class Trainer:
    """Trains on the data set's labels, or towards another `objective`. An epoch is `passes` over train."""

    def __init__(
        self,
        network: Network,
        pixels: np.ndarray,
        dataset: Dataset,
        recipe: Stage1Settings,
        objective: Objective | None = None,
        passes: int = 1,
        chances: np.ndarray | None = None,
    ) -> None:
        self.network, self.pixels, self.recipe, self.passes = network, pixels, recipe, passes
        self.train, self.val, self.device = dataset.indices("train"), dataset.indices("val"), network.device
        self.objective = objective or Labels(dataset, recipe, self.device)
        self.batch_size = min(recipe.batch_size, len(self.train))
        self.chances = chances_in_a_pass(dataset, recipe) if chances is None else chances
        self.steps = passes * steps_per_pass(self.chances, recipe.batch_size)
        self.parts = _own_parts(self.batch_size, recipe.accumulate)
        freeze_layers(network.backbone, recipe.frozen_layers)
        self.replica = distributed.replicated(network)
        self.optimiser, self.scaler = make_optimiser(network, recipe), loss_scaler(network)

    def run(self, checkpoint: Path, title: str = "Stage 1") -> list[Epoch]:
        """Train the remaining epochs with a checkpoint after each, and return the losses of all."""
        history = restore_checkpoint(checkpoint, self.network, self.optimiser) if checkpoint.exists() else []
        if history:
            log.info(f"Resuming after epoch {len(history)}.")
        schedule = make_schedule(self.optimiser, self.recipe, self.steps, len(history))
        with (
            Progress(title, self.recipe.epochs * self.steps, "steps", len(history) * self.steps) as bar,
            CheckpointWriter(checkpoint) as writer,
        ):
            for epoch in range(len(history), self.recipe.epochs):
                train_loss, val_loss = self.train_epoch(epoch, schedule, bar), self._val_loss(epoch)
                history.append(Epoch(train_loss, val_loss))
                if distributed.rank() == 0:
                    writer.save(self.network, self.optimiser, history)
                log.info(history[-1].describe(epoch + 1, self.recipe.epochs))
        return history

    def train_epoch(self, epoch: int, schedule: torch.optim.lr_scheduler.LRScheduler, bar: Progress) -> float:
        """Train one epoch, and return its mean reported loss."""
        # All that is random or adapts starts afresh, so that a resumed run equals an uninterrupted one.
        rng = np.random.default_rng([self.recipe.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)) + distributed.rank())
        self.scaler = loss_scaler(self.network)
        per_pass = self.steps // self.passes * self.batch_size
        draws = np.concatenate([draw_by_chance(self.chances, per_pass, rng) for _ in range(self.passes)])
        batches = self.train[draws].reshape(self.steps, -1)
        labels, total = upload(self.objective.targets[batches], self.device), torch.zeros((), device=self.device)
        self.network.train()
        hold_frozen_norms(self.network.backbone)
        for step, pixels in enumerate(prefetched(self.pixels, batches, self.device)):
            total += self.step(*self._augmented(pixels, labels[step], rng, epoch))
            schedule.step()
            bar.update()
            if (step + 1) % STEPS_PER_CHECK == 0:
                _finite(distributed.summed(total), epoch)
        return _finite(distributed.summed(total), epoch) / max(self.objective.known(batches.ravel()), 1)

    def _augmented(
        self, pixels: Tensor, labels: Tensor, rng: np.random.Generator, epoch: int
    ) -> tuple[Tensor, list[tuple[float, Tensor]]]:
        # Each process draws for the whole batch, so that their number changes no flip or crop.
        pixels = per_image(flip_and_crop(pixels, self.recipe.flip, self.recipe.pad, rng), self.recipe.augment)
        pixels = jittered(warped(pixels, self.recipe.warp, rng), self.recipe.jitter, rng)
        pixels = self._at_size(pixels, epoch)
        return mixup(pixels, labels, rng) if self.recipe.augment == "mixup" else (pixels, [(1.0, labels)])

    def _at_size(self, pixels: Tensor, epoch: int) -> Tensor:
        size = self.recipe.early_size
        return rescaled(pixels, size) if size and epoch < self.recipe.early_epochs else pixels

    def step(self, pixels: Tensor, targets: list[tuple[float, Tensor]]) -> Tensor:
        """Take one step on a batch and its shares of labels, and return this process's summed reported loss."""
        self.optimiser.zero_grad()
        total = torch.zeros((), device=self.device)
        for part in self.parts:
            with nullcontext() if part is self.parts[-1] else distributed.keeping_gradients(self.replica):
                logits = self.replica(pixels[part])
                losses = [share * self.objective.loss(logits, labels[part]) for share, labels in targets]
                weight = len(logits) / self.batch_size * distributed.process_count()  # DDP averages them
                self.scaler.scale(weight * torch.stack(losses).sum()).backward()
            total += self.objective.reported(logits.detach(), targets[0][1][part])
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return total

    @torch.no_grad()
    def _val_loss(self, epoch: int) -> float | None:
        known = self.objective.known(self.val)
        if not known:
            return None
        self.network.eval()
        size = self.parts[0].stop - self.parts[0].start
        batches = list(batched(self.val[distributed.rank() :: distributed.process_count()], size))
        total = torch.zeros((), device=self.device)
        for batch, pixels in zip(batches, prefetched(self.pixels, batches, self.device), strict=True):
            logits = self.network(self._at_size(pixels, epoch))
            total += self.objective.reported(logits, upload(self.objective.targets[batch], self.device))
        return _finite(distributed.summed(total) / known, epoch)


def _own_parts(batch_size: int, accumulate: int) -> list[slice]:
    """Return the slices of each batch that this process takes, one after another."""
    count = accumulate * distributed.process_count()
    if batch_size < 2 * count:
        raise AttrbankError(
            f"A batch of {batch_size} cannot give 2 images to each of {count} parts (stage1.accumulate × processes). "
            "Raise stage1.batch_size, or lower those."
        )
    first = distributed.rank() * accumulate
    edges = [part * batch_size // count for part in range(first, first + accumulate + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _finite(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        advice = "Lower stage1.lr, or a student's distill.lr."
        raise AttrbankError(f"The loss became {loss} in epoch {epoch + 1}, so training stopped. {advice}")
    return loss
