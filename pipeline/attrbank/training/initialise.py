"""`stage1.init`: starting from an attrbank model or from local weights."""

from pathlib import Path

import torch
from safetensors.torch import load

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.network.network import Network
from attrbank.network.weights import read_weights
from attrbank.store.model_spec import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Result


@torch.no_grad()
def start_from(network: Network, source: str) -> None:
    """Copy the backbone, and from a model's folder the projection and classifier of each attribute that it has."""
    path, attributes = Path(source).expanduser(), []
    if path.is_dir():
        model = Result.open(path)
        if model.manifest.kind not in ("model", "export"):
            raise AttrbankError(f"stage1.init: {source} is a {model.manifest.kind}, expected a model or an export.")
        tensors, theirs = load(model.read(WEIGHTS)), model.read_json(SPEC, NetworkSpec)
        if "shared" not in (theirs.projection, network.spec.projection):  # which has no part for each attribute
            attributes = theirs.attributes
    else:
        tensors = read_weights(path, "stage1.init", ("state_dict", "model"))
    if not any(name.startswith("backbone.") for name in tensors):
        tensors = {f"backbone.{name}": tensor for name, tensor in tensors.items()}

    own, count = network.state_dict(), len(network.spec.attributes)
    shared = [name for name in network.spec.attributes if name in attributes]
    per_attribute = (
        [name for name, tensor in own.items() if not name.startswith("backbone.") and tensor.ndim] if shared else []
    )
    problems = []
    for name in [name for name in own if name.startswith("backbone.")] + per_attribute:
        expected = tuple(own[name].shape)
        if name in per_attribute:
            expected = (expected[0] // count * len(attributes), *expected[1:])
        if name in tensors and tuple(tensors[name].shape) != expected:
            problems.append(f"{name}: found shape {tuple(tensors[name].shape)}, expected {expected}")
        elif name not in tensors and not name.endswith("num_batches_tracked"):
            problems.append(f"{name}: missing")
    if problems:
        problems.sort(key=lambda problem: problem.endswith("missing"))
        raise AttrbankError(
            listing(f"stage1.init: {source} does not fit this network. Match its model.* settings:", problems)
        )
    for name, tensor in own.items():
        if name in per_attribute:
            blocks, given = tensor.view(count, -1), tensors[name].reshape(len(attributes), -1)
            for attribute in shared:
                blocks[network.spec.attributes.index(attribute)] = given[attributes.index(attribute)]
        elif name.startswith("backbone.") and name in tensors:
            tensor.copy_(tensors[name])
    log.info(f"Starting from {source}: its backbone, and {len(shared)} of the {count} attributes.")
