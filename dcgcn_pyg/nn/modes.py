"""Modes of torch in which our own operators must stand aside."""

import torch
from torch.autograd import forward_ad


def needs_standard_operators() -> bool:
    """Tracing and export must give a portable graph, and `torch.func` and forward mode need rules we lack."""
    return (
        torch.jit.is_tracing()
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )
