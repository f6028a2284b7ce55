"""The state of stage 1 after an epoch, in one file that is replaced whole."""

import zlib
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from attrbank.core.errors import AttrbankError
from attrbank.network.factory import tensor_bytes
from attrbank.network.network import Network
from attrbank.store.files import replacing
from attrbank.store.model_spec import Epoch

VERSION = 1


def save_checkpoint(path: Path, network: Network, optimiser: torch.optim.Optimizer, history: list[Epoch]) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    tensors["history"] = torch.frombuffer(bytearray(msgspec.json.encode(history)), dtype=torch.uint8)
    tensors |= {"version": torch.tensor(VERSION), "checksum": torch.tensor(_checksum(tensors))}
    with replacing(path) as temporary:
        temporary.write_bytes(tensor_bytes(tensors))


def restore_checkpoint(path: Path, network: Network, optimiser: torch.optim.Optimizer) -> list[Epoch]:
    try:
        tensors = load(path.read_bytes())
    except SafetensorError as error:
        raise AttrbankError(f"The checkpoint {path} is damaged ({error}). Delete it to start again.") from error
    if int(tensors.pop("version", VERSION)) > VERSION:
        raise AttrbankError(f"The checkpoint {path} has a newer format than {VERSION}. Upgrade attrbank, or delete it.")
    if int(tensors.pop("checksum", -1)) != _checksum(tensors):
        raise AttrbankError(f"The checkpoint {path} is damaged (its checksum differs). Delete it to start again.")
    history = msgspec.json.decode(tensors.pop("history").numpy().tobytes(), type=list[Epoch])
    weights, states = {}, optimiser.state_dict()
    for name, tensor in tensors.items():
        owner, _, rest = name.partition("/")
        if owner == "network":
            weights[rest] = tensor
        else:
            index, _, entry = rest.partition("/")
            states["state"].setdefault(int(index), {})[entry] = tensor
    network.load_state_dict(weights)
    optimiser.load_state_dict(states)
    for parameter, state in optimiser.state.items():
        for moment in ("exp_avg", "exp_avg_sq"):
            # Fused Adam walks raw memory, so a moment must be laid out as its channels-last weight is.
            state[moment] = torch.empty_like(parameter).copy_(state[moment])
    return history


def _checksum(tensors: dict[str, torch.Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].cpu().contiguous().numpy().data, zlib.crc32(name.encode(), checksum))
    return checksum
