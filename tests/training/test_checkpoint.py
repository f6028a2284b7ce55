import threading
from pathlib import Path

import pytest
import torch
from safetensors import SafetensorError

from attrbank import AttrbankError
from attrbank.training import checkpoint
from attrbank.training.checkpoint import CheckpointWriter, restore_checkpoint


def network_and_optimiser():
    network = torch.nn.Linear(3, 2)
    return network, torch.optim.Adam(network.parameters())


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_change_it(monkeypatch):
    (network, optimiser), may_write, save_file = network_and_optimiser(), threading.Event(), checkpoint.save_file
    monkeypatch.setattr(checkpoint, "save_file", lambda *given: may_write.wait(30) and save_file(*given))
    saved, path = network.weight.detach().clone(), Path("checkpoint")
    with pytest.raises(KeyboardInterrupt), CheckpointWriter(path) as writer:
        writer.save(network, optimiser, [])
        network.weight.data += 1
        assert not path.exists()
        may_write.set()
        raise KeyboardInterrupt
    restore_checkpoint(path, network, optimiser)
    assert torch.equal(network.weight, saved)


def test_a_failed_checkpoint_stops_training(monkeypatch):
    def fail(*_):
        raise SafetensorError("No space left on device")

    monkeypatch.setattr(checkpoint, "save_file", fail)
    with pytest.raises(AttrbankError, match="No space left"), CheckpointWriter(Path("checkpoint")) as writer:
        writer.save(*network_and_optimiser(), [])
