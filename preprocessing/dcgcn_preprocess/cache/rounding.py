"""The rounding by which the cache saves space.

Models train on rounded values. So a new image or question is rounded by the same steps before a model sees
it, and `dcgcn-ask` gives the answers of `dcgcn-eval`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.grounding import Grounding, OwnAnswers

_LARGEST_INT8 = 127
_LOG_CHANCE_DIGITS = 3
_LEAST_MAGNITUDE = 1e-12  # keeps the scale of a column of zeros above 0


def rounded_regions(regions: Regions) -> Regions:
    """With float16 features and float32 boxes, both contiguous and little-endian."""
    features = to_float16(regions.features)
    boxes = np.ascontiguousarray(regions.boxes, "<f4")
    return replace(regions, features=features, boxes=boxes)


class RoundedMatrix(NamedTuple):
    """A matrix in 8 bits.

    A few channels of a vision transformer are far larger than the rest, so each column has its own scale.
    """

    steps: np.ndarray  # [rows, columns] int8
    scales: np.ndarray  # [columns] float32: the size of one step

    @classmethod
    def of(cls, matrix: np.ndarray) -> "RoundedMatrix":
        scales = np.abs(matrix).max(axis=0, initial=_LEAST_MAGNITUDE).astype("<f4") / _LARGEST_INT8
        return cls(np.rint(matrix / scales).astype(np.int8, order="C"), scales)

    def values(self) -> np.ndarray:
        """`[rows, columns]` float32."""
        return self.steps * self.scales


def rounded_answers(answers: OwnAnswers) -> OwnAnswers:
    return tuple((text, round(value, _LOG_CHANCE_DIGITS)) for text, value in answers)


class RoundedGrounding(NamedTuple):
    """A `Grounding` in the types that the cache keeps."""

    transposed_states: RoundedMatrix  # [width, words], so that each word has its own scale
    summary: np.ndarray  # [width] float16
    edge_index: np.ndarray  # [2, E] uint16
    matches: np.ndarray  # [E, phrases] float16
    answers: OwnAnswers = ()

    @classmethod
    def of(cls, grounding: Grounding) -> "RoundedGrounding":
        return cls(
            transposed_states=RoundedMatrix.of(grounding.states.T),
            summary=grounding.summary.astype("<f2"),
            edge_index=grounding.edge_index.astype("<u2", order="C"),
            matches=grounding.matches.astype("<f2", order="C"),
            answers=rounded_answers(grounding.answers),
        )

    def values(self) -> Grounding:
        return Grounding(self.transposed_states.values().T, *self[1:])


_MAGNITUDE = 0x7FFF_FFFF
_EXPONENT = 0x7F80_0000
_SMALLEST_NORMAL = 0x3880_0000  # of float16, as the bits of a float32
_LARGEST = 0x477F_E000
_BITS_DROPPED = 13


def to_float16(values: np.ndarray) -> np.ndarray:
    """NumPy's cast, to the same bits, contiguous and little-endian.

    NumPy branches on every value, which on features with many zeros costs more than reading them does.
    """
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
