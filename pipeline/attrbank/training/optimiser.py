"""Stage 1's optimiser: which weights move, how fast, and on what schedule."""

import warnings

import torch
from torch.optim import lr_scheduler

from attrbank.core.errors import AttrbankError
from attrbank.network.backbone import layers_of
from attrbank.network.network import Network
from attrbank.settings.schema import Stage1Settings


def make_optimiser(network: Network, recipe: Stage1Settings) -> torch.optim.Optimizer:
    rates: dict[torch.nn.Parameter, float] = {}
    layers = layers_of(network.backbone)
    if recipe.layer_decay != 1 and len(layers) < 2:
        raise AttrbankError(
            f"timm gives {network.spec.backbone} one layer, so stage1.layer_decay can do nothing. Set it to 1."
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
