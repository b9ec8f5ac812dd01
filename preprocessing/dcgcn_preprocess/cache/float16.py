"""Rounding to float16, to the same bits as NumPy but faster.

NumPy's cast branches on every value, which on features with many zeros costs more than reading them does.
"""

import numpy as np

_MAGNITUDE = 0x7FFF_FFFF
_EXPONENT = 0x7F80_0000
_SMALLEST_NORMAL = 0x3880_0000  # of float16, as the bits of a float32
_LARGEST = 0x477F_E000
_BITS_DROPPED = 13


def to_float16(values: np.ndarray) -> np.ndarray:
    """Contiguous and little-endian."""
    if values.dtype != np.float32 or not values.size:
        return np.ascontiguousarray(values, "<f2")
    bits = np.ascontiguousarray(values).view(np.int32)
    half = bits & _MAGNITUDE
    if half.max() > _LARGEST:
        return np.ascontiguousarray(values, "<f2")

    # Added to a power of two that is 2**13 times larger, a value is rounded by the processor itself.
    power = half & _EXPONENT
    power.clip(_SMALLEST_NORMAL, _EXPONENT, out=power)
    power += _BITS_DROPPED << 23
    magnitude = half.view(np.float32)
    magnitude += power.view(np.float32)
    half -= power  # The significand. Its leading 1, and any carry, add to the exponent below.
    power -= _SMALLEST_NORMAL + (_BITS_DROPPED << 23)
    power >>= _BITS_DROPPED
    half += power
    signs = np.right_shift(bits, 16, out=power)
    signs &= 0x8000
    half |= signs
    return half.astype("<u2").view("<f2")
