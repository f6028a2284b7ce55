"""This process's place under `torchrun`, read without importing torch."""

import os


def under_torchrun() -> bool:
    # WORLD_SIZE alone may come from a cluster's scheduler, which starts independent commands.
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_follower() -> bool:
    """Only the first process prints and writes."""
    return under_torchrun() and os.environ.get("RANK") != "0"
