"""Dropout that is cheap on a CPU, where torch's own draws a whole random number for each element."""

from typing import Any

import torch
from torch import Tensor, nn

_LEVELS = 2**16  # One 64-bit draw decides four elements, so a probability is rounded to a 65,536th.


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
        kept = (levels >= dropped_levels - _LEVELS // 2).view(torch.uint8)
        return _Drop.apply(x, kept, _LEVELS / (_LEVELS - dropped_levels), self.relu)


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
