"""Questions' tokens without their padding, so that no product is spent on it."""

import numpy as np
import torch
from torch import Tensor


def rounded_up(rows: int) -> int:
    """oneDNN plans a product anew for each number of rows, so few numbers should occur."""
    step = max(4, 2 ** rows.bit_length() // 16)
    return -(-rows // step) * step


class PackedRows:
    """Between padded tokens `[Q, T, C]` and packed ones, after which spare rows follow."""

    def __init__(self, is_real: np.ndarray, device: torch.device) -> None:
        (real,) = is_real.reshape(-1).nonzero()
        self._packed = torch.from_numpy(np.resize(real, rounded_up(len(real)))).to(device)
        self._padded = torch.from_numpy(is_real.cumsum().reshape(is_real.shape) - 1).to(device)
        self.mask = torch.from_numpy(is_real[:, None, None]).to(device)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._packed)

    def pad(self, packed: Tensor) -> Tensor:
        return torch.nn.functional.embedding(self._padded, packed)
