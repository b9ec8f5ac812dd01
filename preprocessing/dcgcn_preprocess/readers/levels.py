"""From a scanner's or a camera's deep values to 8 bits."""

import numpy as np


def value_range(values: np.ndarray) -> tuple[float, float]:
    """Without hot and dead pixels: the outer thousandth, if it lies as far out as the rest is wide."""
    few = max(values.size // 1000, values.size >= 16)
    low, high = map(float, np.partition(values.ravel(), [few, values.size - 1 - few])[[few, -1 - few]])
    if low < high:
        values = values[(2 * low - high <= values) & (values <= 2 * high - low)]
    return float(values.min()), float(values.max())


def stretched(values: np.ndarray) -> np.ndarray:
    """From the darkest to the brightest: scanners fill 10 or 12 of the 16 bits.

    A flat image keeps its level.
    """
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = value_range(known) if known.size else (0, 0)
    low, high = (low, high) if low < high else (0, 65535)
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, nan=low)
    scaled -= low
    scaled *= 255 / (high - low)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
