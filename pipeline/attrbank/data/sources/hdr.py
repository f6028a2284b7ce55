"""High-dynamic-range frames, as phones record them, mapped to the range and colours of ordinary pictures.

The curves are those of ITU-R BT.2100, and white lies where BT.2408 puts it.
"""

from functools import cache

import numpy as np

PQ, HLG = 16, 18
WHITE_NITS, HLG_PEAK_NITS, PQ_PEAK_NITS = 203, 1000, 10_000
KNEE = 0.8  # of white. Brighter light is compressed into what is left.
GAMMA = 2.4
LEVELS = 2**16
LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
BRIGHTEST = 2  # times white. All brighter light is shown alike.


def standard_range(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """Map uint16 BT.2020 pixels (H, W, 3) under HLG or PQ to uint8 BT.709."""
    light = _linear(transfer).take(pixels)
    if transfer == HLG:  # HLG records the scene's light, and leaves some contrast for the display to add
        light *= (HLG_PEAK_NITS / WHITE_NITS * (light @ LUMINANCE) ** 0.2)[..., None]
    light = light.reshape(-1, 3) @ (BT2020_TO_BT709.T * ((LEVELS - 1) / BRIGHTEST))
    return _encoded().take(light.clip(0, LEVELS - 1, out=light).astype(np.uint16)).reshape(pixels.shape)


@cache
def _linear(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, LEVELS)
    if transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = share * PQ_PEAK_NITS / WHITE_NITS
    return light.astype(np.float32)


@cache
def _encoded() -> np.ndarray:
    light = np.linspace(0, BRIGHTEST, LEVELS)
    shown = np.where(light < KNEE, light, KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE)))
    return np.rint(255 * shown ** (1 / GAMMA)).astype(np.uint8)
