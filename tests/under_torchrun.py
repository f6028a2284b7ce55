"""What test_devices.py runs in two processes. One launch serves all its checks, as each launch imports torch thrice."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from attrbank.data.dataset import Dataset
from attrbank.network.device import accelerated
from attrbank.network.factory import load_network
from attrbank.settings.schema import RunSettings, Stage1Settings
from attrbank.store.result import Result
from attrbank.training import fit
from attrbank_cli.main import main
from helpers import TINY, digest_of, sets


def gradients(model, accumulate=1, precision="float32"):
    """Those of one step on a fixed batch of 13. The network stays in eval mode, which freezes batch norm."""
    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(256, size=(13, 32, 16, 3), dtype=np.uint8), rng.integers(-1, 2, size=(13, 12))
    network = accelerated(load_network(Result.open(model)), torch.device("cpu"), RunSettings(precision=precision))
    dataset = Dataset(Path(), [""] * 13, labels, network.spec.attributes, np.zeros(13, np.int8))
    trainer = fit.Trainer(network, pixels, dataset, Stage1Settings(batch_size=13, accumulate=accumulate))
    trainer.step(torch.from_numpy(pixels), [(1.0, torch.from_numpy(labels))])
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def stage1(cache, *flags):
    settings = TINY | {"stage1.epochs": 2, "run.device": "cpu"}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(
            ["stage1", "--dataset", "demo", "--cache", cache, *sets(settings), "--json", *flags], standalone_mode=False
        )
    if printed.getvalue():
        result = json.loads(printed.getvalue())
        print(json.dumps(result | {"digest": digest_of(result)}), flush=True)


def interrupted_stage1(cache):
    """Stop in the second epoch, and tell which files are left and who wrote them."""
    train_epoch, save, saved = fit.Trainer.train_epoch, fit.CheckpointWriter.save, []

    def stopping(trainer, epoch, *arguments):
        if epoch == 1:
            raise KeyboardInterrupt
        return train_epoch(trainer, epoch, *arguments)

    fit.Trainer.train_epoch = stopping
    fit.CheckpointWriter.save = lambda *arguments: saved.append(torch.distributed.get_rank()) or save(*arguments)
    stage1(cache, "--force")
    fit.Trainer.train_epoch, fit.CheckpointWriter.save = train_epoch, save
    writers = [None, None]
    torch.distributed.all_gather_object(writers, saved)
    if torch.distributed.get_rank() == 0:
        files = [path.name for path in Path(cache).glob("stage1/*.partial/*/*")]
        print(json.dumps({"files": files, "written by": writers}), flush=True)


if __name__ == "__main__":
    model, cache = sys.argv[1:]
    torch.distributed.init_process_group("gloo")
    found = {f"{parts} a process": gradients(model, parts) for parts in (1, 2)}
    if os.environ["RANK"] == "1":
        save_file(found, "gradients.safetensors")
    stage1(cache)
    interrupted_stage1(cache)
    stage1(cache, "--force")
    stage1(cache)
