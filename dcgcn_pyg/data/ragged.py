"""Lists of unequal length, in two arrays."""

from typing import NamedTuple

import numpy as np

from dcgcn_pyg.nn.layout import row_ranges


class Ragged(NamedTuple):
    """Row i is `values[starts[i]:starts[i] + counts[i]]`. Selecting rows shares `values`."""

    values: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "Ragged":
        return cls(values, counts.cumsum() - counts, counts)

    def take(self, rows: np.ndarray) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.counts[rows])

    def positions(self) -> np.ndarray:
        return row_ranges(self.starts, self.counts)

    def flat(self) -> np.ndarray:
        return self.values[self.positions()]

    def row_of_value(self) -> np.ndarray:
        """For each element of `flat()`."""
        return np.arange(len(self.counts)).repeat(self.counts)
