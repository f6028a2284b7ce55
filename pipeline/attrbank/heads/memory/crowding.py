"""An image in a crowded place, such as one frame of a long track, is near to many others and would outvote the rest.

Taking its crowding off its similarities (CSLS, Conneau et al. 2018) lets the vote be sharper at no cost to strangers.
"""

from dataclasses import replace

import numpy as np

from attrbank.heads.memory.remembered import Remembered

NEIGHBOURS = 32
SHARP_TEMPERATURE = 0.07


def evened_out(memory: Remembered) -> Remembered:
    crowding = _crowding(memory)
    say = np.exp((crowding.mean() - crowding) / SHARP_TEMPERATURE)
    return replace(memory, say=say, temperature=SHARP_TEMPERATURE)


def _crowding(memory: Remembered) -> np.ndarray:
    """Each image's mean similarity to the nearest others of its cell."""
    crowding = np.zeros(len(memory.keys), np.float32)
    for asking, rows, similarity in memory.similarities(memory.keys):
        if count := min(NEIGHBOURS, len(rows) - 1):
            similarity.partition(-count - 1, axis=1)
            nearest = np.sort(similarity[:, -count - 1 :], axis=1)
            crowding[asking] = nearest[:, :-1].mean(axis=1)  # the very nearest is the image itself
    return crowding
