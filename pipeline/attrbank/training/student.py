"""A small network that learns a teacher's scores, through stage 1's trainer."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields

from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.evaluation.operating import OperatingPoint
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched
from attrbank.network.batches import prefetched
from attrbank.network.device import accelerated, choose_device, device_advice, log_device, settled
from attrbank.network.factory import blank_network, describe_network, pretrained_network
from attrbank.network.network import Network
from attrbank.network.tower import layers_of
from attrbank.settings.schema import DistillSettings, ModelSettings, Settings, Stage1Settings
from attrbank.store.records import Epoch, NetworkSpec
from attrbank.training.feasibility import check_input_sizes
from attrbank.training.fit import Trainer, chances_in_a_pass, steps_per_pass
from attrbank.training.objectives import Lessons

STEPS_PER_CHECKPOINT = 100  # at least
FURTHER_PER_OWN = 1.5  # the most further images in a pass, for each of the bank's
LEAST_OWN = 1000  # a smaller bank counts as this many images, or a student would learn its few by heart
SCORED_AT_ONCE = 64
LEAST_SPREAD = 1e-6


def _model(wanted: DistillSettings) -> ModelSettings:
    """Return a student's model settings. Its projection to one number an attribute is a plain linear classifier."""
    return ModelSettings(
        wanted.backbone, wanted.pretrained, height=wanted.height, width=wanted.width, feature_dim=1, projection="linear"
    )


def describe_student(wanted: DistillSettings, attributes: list[str]) -> NetworkSpec:
    """Describe the network, or refuse one that timm lacks or that cannot take the input size."""
    try:
        spec = describe_network(_model(wanted), attributes)
        check_input_sizes(spec, Stage1Settings())
    except AttrbankError as error:
        raise AttrbankError(str(error).replace("model.", "distill.")) from error
    return spec


def _pretrained(spec: NetworkSpec, wanted: DistillSettings) -> Network:
    try:
        return pretrained_network(spec, _model(wanted))
    except AttrbankError as error:
        cause = str(error).rpartition("\n")[0]  # without its advice, which is for stage 1
        raise AttrbankError(f"{cause}\nTo start at random, add --set distill.pretrained=false.") from error


def train_student(
    spec: NetworkSpec,
    pixels: np.ndarray,
    dataset: Dataset,
    further: int,
    logits: np.ndarray,
    point: OperatingPoint,
    settings: Settings,
    scratch: Path,
) -> Network:
    """Learn a teacher's `logits`, which `point` calibrates, resuming from `scratch`. The result is in float32.

    The last `further` rows are of images from outside the bank.
    """
    wanted, checkpoint = settings.distill, scratch / "checkpoint.safetensors"
    torch.manual_seed(wanted.seed)
    network = blank_network(spec) if checkpoint.exists() else _pretrained(spec, wanted)
    for tensor, value in ((network.weight, 1), (network.bias, 0)):
        tensor.requires_grad_(False).fill_(value)
    for tensor in network.projection.parameters():
        torch.nn.init.zeros_(tensor)
    device = choose_device(settings.run.device)
    run = settled(settings.run, network, device, True, scratch)
    known = np.ma.masked_invalid(logits)
    mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(1).clip(min=LEAST_SPREAD)
    lines = np.array([point.slope * spread, point.slope * mean + point.intercept])
    lessons = Lessons((logits - mean) / spread, dataset.labels, lines, wanted.label_weight, device)
    recipe = _recipe(settings, len(layers_of(network.backbone)))
    chances = _favouring_own(chances_in_a_pass(dataset, recipe), further)
    epochs, passes = _epochs(wanted.steps, steps_per_pass(chances, recipe.batch_size))
    with device_advice("Lower distill.batch_size."):
        log_device(accelerated(network, device, run))
        recipe = with_fields(recipe, epochs=epochs)
        trainer = _FlushingTrainer(network, pixels, dataset, recipe, lessons, passes, chances)
        trainer.run(checkpoint)
    network.half_type = None
    network.requires_grad_(False).eval()
    spread, mean = (torch.tensor(values, dtype=torch.float32, device=device) for values in (spread, mean))
    network.projection.weight.mul_(spread[:, None])
    network.projection.bias.mul_(spread).add_(mean)
    return network


def _recipe(settings: Settings, layers: int) -> Stage1Settings:
    wanted = settings.distill
    return Stage1Settings(
        frozen_layers=int(wanted.frozen_share * layers) if wanted.pretrained else 0,
        batch_size=wanted.batch_size,
        optimiser="adamw",
        lr=wanted.lr,
        weight_decay=0.05,
        schedule="one-cycle",
        flip=settings.stage1.flip,  # users turn this off where left and right matter
        pad=4,
        seed=wanted.seed,
        frame_discount=0.5,
    )


def _favouring_own(chances: np.ndarray, further: int) -> np.ndarray:
    """Lower the chances of the last `further` images. They may be of other cameras, and must not crowd out the rest."""
    own = chances[: len(chances) - further]
    each = min(1, FURTHER_PER_OWN * max(own.sum(), LEAST_OWN) / max(further, 1))
    return np.concatenate([own, np.full(further, each, chances.dtype)])


def _epochs(steps: int, per_pass: int) -> tuple[int, int]:
    """Return how many epochs make these steps, and how many passes over the images make an epoch."""
    passes = math.ceil(min(STEPS_PER_CHECKPOINT, steps) / per_pass)
    return max(round(steps / (passes * per_pass)), 1), passes


class _FlushingTrainer(Trainer):
    """Takes each step with denormal numbers flushed to zero. A MobileNet has many, and a CPU is slow on them.

    Flushing is a state of one thread, which torch's worker threads inherit only as they start. So the steps run on a
    new thread, which gets workers of its own, and the caller's threads stay as they were.
    """

    def run(self, checkpoint: Path, title: str = "Distilling") -> list[Epoch]:
        with ThreadPoolExecutor(1, initializer=_start_flushing, initargs=(torch.get_num_threads(),)) as self.thread:
            return super().run(checkpoint, title)

    def step(self, pixels: torch.Tensor, targets: list[tuple[float, torch.Tensor]]) -> torch.Tensor:
        return self.thread.submit(super().step, pixels, targets).result()


def _start_flushing(threads: int) -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)


@torch.no_grad()
def student_logits(network: Network, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the network's logits for these rows of `pixels`."""
    parts = [np.empty((0, len(network.bias)), np.float32)]
    with Progress("Scoring the student", len(rows), "images") as bar:
        for batch in prefetched(pixels, batched(rows, SCORED_AT_ONCE), network.device):
            parts.append(network(batch).cpu().numpy())
            bar.update(len(batch))
    return np.concatenate(parts)


def calibrate_baseline(network: Network, lines: np.ndarray) -> None:
    """Make the network's own logits those at natural rates, by slopes and intercepts (attributes, 2)."""
    network.weight.copy_(torch.from_numpy(lines[:, :1]))
    network.bias.copy_(torch.from_numpy(lines[:, 1]))
