"""Dropout, and ReLU before it, in one pass over float32 memory."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from dcgcn_pyg.nn.kernels.cpu import as_array
from dcgcn_pyg.nn.kernels.cpu_loops import compiled


class Drop(torch.autograd.Function):
    """Keeps the elements whose level is at least `least`. With `relu`, it overwrites the contiguous `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, least: int, scale: float, relu: bool) -> Tensor:
        ctx.least, ctx.scale, ctx.relu = np.int16(least), np.float32(scale), relu
        if not relu:
            ctx.save_for_backward(levels)
            return _scaled(x, levels, ctx.least, ctx.scale)
        _rectify(_flat(x), _flat(levels), ctx.least, ctx.scale)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (saved,) = ctx.saved_tensors
        least = np.finfo(np.float32).tiny if ctx.relu else ctx.least
        if torch.is_grad_enabled():  # For a double backward.
            return d_out * (saved >= least.item()) * float(ctx.scale), *[None] * 4
        return _scaled(d_out, saved, least, ctx.scale), *[None] * 4


def _flat(tensor: Tensor) -> ndarray:
    return as_array(tensor).ravel()


def _scaled(x: Tensor, levels: Tensor, least: Any, scale: np.float32) -> Tensor:
    out = x.new_empty(x.shape)
    _scale(_flat(out), _flat(x), _flat(levels), least, scale)
    return out


@compiled(_nrt=False)
def _scale(out: ndarray, x: ndarray, levels: ndarray, least: float, scale: np.float32) -> None:
    for i in range(len(x)):
        out[i] = x[i] * (scale if levels[i] >= least else np.float32(0))


@compiled(_nrt=False)
def _rectify(x: ndarray, levels: ndarray, least: int, scale: np.float32) -> None:
    for i in range(len(x)):
        value = x[i] * (scale if levels[i] >= least else np.float32(0))
        x[i] = np.float32(0) if value < 0 else value
