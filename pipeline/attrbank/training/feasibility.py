"""Telling the user early when a run will not fit or not end."""

import time

import psutil
import torch

from attrbank.core.messages import AttrbankError, log, readable_size
from attrbank.data.check import check_patches
from attrbank.network.device import accelerated
from attrbank.network.factory import blank_network
from attrbank.network.tower import patch_size
from attrbank.settings.schema import RunSettings, Stage1Settings
from attrbank.store.records import NetworkSpec

BYTES_PER_WEIGHT = 16  # the weight, its gradient and Adam's two moments
HEAVY_WORK = 5e11  # backbone weights × pixels: well over the `cpu` and `cpu-best` recipes'
PROBE_IMAGES = 4
MOST_HOURS = 24
RECIPES = (
    "--config quick takes minutes on 2 cores, siglip and cpu under an hour, and duo and cpu-best a few; best is for a "
    "GPU, and paper is the paper's recipe, however long it takes. In make, write CONFIG=siglip."
)


def check_feasible(
    spec: NetworkSpec, device: torch.device, train_images: int, epochs: int, passes: int, is_chosen: bool = True
) -> None:
    """Refuse a network too large for the device, and a recipe that nobody chose if it would take a CPU over a day."""
    skeleton = blank_network(spec, "meta")
    weights = sum(parameter.numel() for parameter in skeleton.parameters())
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if weights * BYTES_PER_WEIGHT > memory:
        raise AttrbankError(
            f"Training needs {readable_size(weights * BYTES_PER_WEIGHT)} for weights alone, and {device} has "
            f"{readable_size(memory)}. The projection has {len(spec.attributes)} × {spec.feature_dim} × "
            f"{spec.pooled_dim} of them: lower model.feature_dim, or keep fewer attributes."
        )
    backbone_weights = sum(parameter.numel() for parameter in skeleton.backbone.parameters())
    if device.type == "cpu" and backbone_weights * spec.height * spec.width > HEAVY_WORK:
        hours = _seconds_per_image(spec) * train_images / 3600
        stage1, stage2 = _duration(hours * epochs), _duration(hours * passes)
        estimate = f"On this CPU, stage 1 would take about {stage1} and stage 2 about {stage2}."
        if not is_chosen and hours * (epochs + passes) > MOST_HOURS:
            raise AttrbankError(f"{estimate} Name a recipe: {RECIPES}")
        log.warning(f"{estimate} This recipe is meant for a GPU. Of the others, {RECIPES}")


def check_input_sizes(spec: NetworkSpec, recipe: Stage1Settings) -> None:
    """Refuse an input size that the backbone cannot take, without allocating its weights."""
    sizes = {"model.height and model.width": (spec.height, spec.width)}
    if recipe.early_size:
        sizes["stage1.early_size"] = (recipe.early_size[0], recipe.early_size[1])
    for settings, (height, width) in sizes.items():
        check_patches(spec.backbone, patch_size(blank_network(spec, "meta").backbone), height, width, settings)
        try:
            skeleton = blank_network(spec, "meta", any_size=bool(recipe.early_size)).eval()
            skeleton.backbone(torch.empty(2, 3, height, width, device="meta"))
        except NotImplementedError:
            return  # this backbone cannot run without real tensors
        except (RuntimeError, AssertionError, ValueError) as error:
            if "meta" not in str(error).lower():
                raise AttrbankError(
                    f"{spec.backbone} cannot take images of {height} × {width}: {error}. Change {settings}."
                ) from error


def _seconds_per_image(spec: NetworkSpec) -> float:
    network = accelerated(blank_network(spec), torch.device("cpu"), RunSettings())
    pixels = torch.zeros(PROBE_IMAGES, spec.height, spec.width, 3)
    for _ in range(2):  # the first round warms up
        start = time.perf_counter()
        network(pixels).sum().backward()
    return (time.perf_counter() - start) / PROBE_IMAGES


def _duration(hours: float) -> str:
    if hours > 72:
        return f"{hours / 24:.0f} days"
    return f"{hours:.0f} hours" if hours > 2 else f"{hours * 60:.0f} minutes"
