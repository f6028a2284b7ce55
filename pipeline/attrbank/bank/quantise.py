"""Features as stored: value = code × scale + offset, per dimension."""

from dataclasses import dataclass

import numpy as np

LEVELS = 255
FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Quantiser:
    scale: np.ndarray  # float32, (M,) or (C, M)
    offset: np.ndarray
    dtype: str

    @classmethod
    def spanning(cls, low: np.ndarray, high: np.ndarray, dtype: str) -> "Quantiser":
        """For values from `low` to `high`. A constant dimension gets scale 0, and decodes exactly."""
        if dtype == "float16":
            return cls(np.ones_like(low, np.float32), np.zeros_like(low, np.float32), dtype)
        scale = (high.astype(np.float64) - low) / LEVELS
        return cls(scale.astype(np.float32), low.astype(np.float32), dtype)

    def of(self, attribute: int) -> "Quantiser":
        return Quantiser(self.scale[attribute], self.offset[attribute], self.dtype)

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """The codes of `values`, and how many of them had to be clipped."""
        if self.dtype == "float16":
            values = (values - self.offset) / self.scale
            return values.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16), int((np.abs(values) > FLOAT16_MAX).sum())
        codes = values - self.offset
        constant = self.scale == 0
        clipped = np.count_nonzero(codes[..., constant])
        codes /= np.where(constant, np.float32(np.inf), self.scale)
        np.rint(codes, out=codes)
        clipped += np.count_nonzero(codes < 0) + np.count_nonzero(codes > LEVELS)
        return codes.clip(0, LEVELS).astype(np.uint8), int(clipped)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes.astype(np.float32) * self.scale + self.offset
