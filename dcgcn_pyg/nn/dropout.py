"""Dropout that is cheap on a CPU, where torch's own draws a whole random number for each element."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from dcgcn_pyg.nn.linear import needs_standard_operators

_LEVELS = 2**16  # One 64-bit draw decides four elements, so a probability is rounded to a 65,536th.
# The kernel makes one pass on one thread, where torch makes four or five on all of its threads.
SMALLEST_FOR_KERNEL, MOST_THREADS_FOR_KERNEL = 2**18, 4


class Dropout(nn.Dropout):
    """With `relu=True` it applies ReLU first, and may overwrite its input."""

    def __init__(self, p: float, relu: bool = False) -> None:
        super().__init__(p)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        dropped_levels = round(self.p * _LEVELS)
        if not (self.training and x.is_cpu and 0 < dropped_levels < _LEVELS) or torch.compiler.is_compiling():
            return super().forward(x.relu_() if self.relu else x)
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape)
        least, scale = dropped_levels - _LEVELS // 2, _LEVELS / (_LEVELS - dropped_levels)
        if _suits_kernel(x):
            kernel = import_module("dcgcn_pyg.nn.kernels.cpu_dropout")  # It loads numba.
            return kernel.Drop.apply(x, levels, least, scale, self.relu)
        return _Drop.apply(x, (levels >= least).view(torch.uint8), scale, self.relu)


def _suits_kernel(x: Tensor) -> bool:
    return (
        x.numel() >= SMALLEST_FOR_KERNEL
        and torch.get_num_threads() <= MOST_THREADS_FOR_KERNEL
        and x.dtype == torch.float32
        and x.is_contiguous()
        and not (x.is_leaf or needs_standard_operators())
    )


class _Drop(torch.autograd.Function):
    """Saves a byte an element; after ReLU only its output, which the next layer holds anyway."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor, scale: float, relu: bool) -> Tensor:
        out = kept.to(x.dtype).mul_(x).mul_(scale)
        ctx.scale, ctx.relu = scale, relu
        ctx.save_for_backward(out.relu_() if relu else kept)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (saved,) = ctx.saved_tensors
        d_x = (
            torch.ops.aten.threshold_backward(d_out, saved, 0)
            if ctx.relu
            else saved.to(d_out.dtype).mul_(d_out)
        )
        return d_x.mul_(ctx.scale), None, None, None
