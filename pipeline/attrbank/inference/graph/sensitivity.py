"""The layers of a backbone that int8 would harm: finding them in torch, and mending those that can be."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from attrbank.execution.progress import Progress
from attrbank.network.network import Network

Layer = nn.Linear | nn.Conv2d
WEIGHT_LEVELS = 64  # on each side of zero; see `reduce_range` in quantise.py
PROBE_IMAGES, RANGE_IMAGES = 8, 32
# How far the rounding of one layer moves the logits, as a share of their spread over images.
WORTH_EQUALISING, SENSITIVE = 0.025, 0.2
TINY = 1e-12


@torch.no_grad()
def prepare_for_int8(network: Network, pixels: np.ndarray) -> dict[str, bool]:
    """Equalise the layers that need it, which changes no output. Gives, by name, whether each can bear int8."""
    layers = {name: module for name, module in network.backbone.named_modules() if _is_quantised(module)}
    probes = torch.from_numpy(pixels[:PROBE_IMAGES])
    errors = _errors(network, layers, probes)
    # Not a convolution, as scaling its input would break a chain of int8, nor a subclass, which may do anything.
    linear = {name: layer for name, layer in layers.items() if type(layer) is nn.Linear}
    uneven = {name: layer for name, layer in linear.items() if errors[name] > WORTH_EQUALISING}
    for name, extents in _input_extents(network, uneven, torch.from_numpy(pixels[:RANGE_IMAGES])).items():
        _equalise(uneven[name], extents)
    errors |= _errors(network, uneven, probes)
    return {name: error <= SENSITIVE for name, error in errors.items()}


def _is_quantised(module: nn.Module) -> bool:
    """Depthwise convolutions and patch embeddings are not: they are little of the work, and much of the error."""
    if not isinstance(module, nn.Conv2d):
        return isinstance(module, nn.Linear)
    cuts_patches = module.stride == module.kernel_size != (1, 1)
    return module.weight.shape[1] > 1 and not cuts_patches


def _errors(network: Network, layers: Mapping[str, Layer], pixels: Tensor) -> dict[str, float]:
    """Measured on stage 1's logits, since a head that remembers these training images would hardly move."""
    exact, errors = network(pixels), {}
    spread = exact.var(dim=0).mean().clamp(min=TINY)
    with Progress("Finding sensitive layers", len(layers), "layers") as bar:
        for name, layer in layers.items():
            with _rounded(layer):
                errors[name] = float(((network(pixels) - exact).square().mean() / spread).sqrt())
            bar.update()
    return errors


@contextmanager
def _rounded(layer: Layer) -> Iterator[None]:
    exact = layer.weight.data
    steps = exact.abs().amax(dim=tuple(range(1, exact.ndim)), keepdim=True).clamp(min=TINY) / WEIGHT_LEVELS
    layer.weight.data = (exact / steps).round() * steps
    try:
        with layer.register_forward_pre_hook(lambda _, inputs: (_to_8_bits(inputs[0]), *inputs[1:])):
            yield
    finally:
        layer.weight.data = exact


def _to_8_bits(values: Tensor) -> Tensor:
    step = (values.max().clamp(min=0) - values.min().clamp(max=0)).clamp(min=TINY) / 255
    return (values / step).round() * step


def _input_extents(network: Network, layers: Mapping[str, Layer], pixels: Tensor) -> dict[str, Tensor]:
    """The largest magnitude in each input channel. A layer whose weights are used without calling it has none."""
    extents: dict[str, Tensor] = {}

    def note(name: str, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        largest = inputs[0].abs().flatten(0, -2).amax(dim=0)
        extents[name] = torch.maximum(largest, extents.get(name, largest))

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        for some in pixels.split(PROBE_IMAGES):
            network(some)
    return extents


def _equalise(layer: Layer, extents: Tensor) -> None:
    """Share each channel's scale evenly between input and weights, as SmoothQuant does (Xiao et al., 2023)."""
    weights = layer.weight.abs().amax(dim=0)
    # The floors keep a channel that happened to be silent from being amplified without bound.
    scales = (extents.clamp(min=1e-2 * extents.median() + TINY) / weights.clamp(min=1e-2 * weights.max() + TINY)).sqrt()
    layer.weight.data = layer.weight.data * scales
    inverse = 1 / scales
    layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] * inverse, *inputs[1:]))
