"""Where stage 1 starts from: a checkpoint after an epoch, another model, or local weights."""

import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file

from attrbank.core.messages import FULL_DISK_ADVICE, AttrbankError, listing, log
from attrbank.network.factory import COUNTER, read_weights, storable, tensor_mismatch
from attrbank.network.network import Network
from attrbank.store.files import replacing
from attrbank.store.records import SPEC, WEIGHTS, Epoch, NetworkSpec
from attrbank.store.result import Result

VERSION = 1


class CheckpointWriter:
    """Writes checkpoints on a thread, so that training waits only while its tensors are copied."""

    def __init__(self, path: Path) -> None:
        self.path, self._thread = path, ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> "CheckpointWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()  # after an interrupt too, or the last epoch would be lost
        if kind is None:
            self._wait()

    def save(self, network: Network, optimiser: torch.optim.Optimizer, history: list[Epoch]) -> None:
        """Begin to write these to one file, with a checksum. Raise if the checkpoint before has failed."""
        self._wait()
        tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
        tensors["history"] = torch.frombuffer(bytearray(msgspec.json.encode(history)), dtype=torch.uint8)
        self._writing = self._thread.submit(self._write, storable(tensors))

    def _write(self, tensors: dict[str, torch.Tensor]) -> None:
        tensors |= {"version": torch.tensor(VERSION), "checksum": torch.tensor(_checksum(tensors))}
        with replacing(self.path) as temporary:
            try:
                save_file(tensors, temporary)
            except SafetensorError as error:
                advice = f"Is the disk full? {FULL_DISK_ADVICE}"
                raise AttrbankError(f"The checkpoint {self.path} cannot be written ({error}). {advice}") from error

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()


def restore_checkpoint(path: Path, network: Network, optimiser: torch.optim.Optimizer) -> list[Epoch]:
    """Load a checkpoint into the network and the optimiser, and return the epochs done."""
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


@torch.no_grad()
def start_from(network: Network, source: str) -> None:
    """Copy the backbone, and from a model's folder the projection and classifier of each attribute that it has."""
    path, attributes = Path(source).expanduser(), []
    if path.is_dir():
        model = Result.open(path)
        if SPEC not in model.manifest.files or model.manifest.kind == "features":
            raise AttrbankError(f"stage1.init: {source} is a {model.manifest.kind}, expected a model or an export.")
        theirs = model.read_json(SPEC, NetworkSpec)
        if theirs.members:
            raise AttrbankError(f"stage1.init: {source} joins several backbones. Name one of its members.")
        if WEIGHTS not in model.manifest.files:
            raise AttrbankError(f"stage1.init: {source} is an int8 graph alone. Name an export without --int8.")
        tensors = load(model.read(WEIGHTS))
        if {theirs.projection, network.spec.projection} <= {"bn-relu", "linear"}:  # with a part for each attribute
            attributes = theirs.attributes
    else:
        tensors = read_weights(path, "stage1.init", ("state_dict", "model"))
    if not any(name.startswith("backbone.") for name in tensors):
        tensors = {f"backbone.{name}": tensor for name, tensor in tensors.items()}

    own, count = network.state_dict(), len(network.spec.attributes)
    shared = [name for name in network.spec.attributes if name in attributes]
    backbone = [name for name in own if name.startswith("backbone.")]
    per_attribute = [name for name in own if shared and name not in backbone and own[name].ndim]
    shapes = {name: tuple(own[name].shape) for name in backbone if name in tensors or not name.endswith(COUNTER)}
    shapes |= {name: (len(own[name]) // count * len(attributes), *own[name].shape[1:]) for name in per_attribute}
    unfit = [name for name in shapes if name not in tensors or tensors[name].shape != shapes[name]]
    if unfit:
        unfit.sort(key=lambda name: name not in tensors)
        problems = [tensor_mismatch(name, shapes[name], tensors.get(name)) for name in unfit]
        heading = f"stage1.init: {source} does not fit this network. Match its model.* settings:"
        raise AttrbankError(listing(heading, problems))
    for name in tensors.keys() & backbone:
        own[name].copy_(tensors[name])
    for name, attribute in product(per_attribute, shared):
        block = tensors[name].reshape(len(attributes), -1)[attributes.index(attribute)]
        own[name].view(count, -1)[network.spec.attributes.index(attribute)] = block
    log.info(f"Starting from {source}: its backbone, and {len(shared)} of the {count} attributes.")
