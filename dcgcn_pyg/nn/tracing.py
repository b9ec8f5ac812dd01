"""When torch must see its own operators, so that our kernels have to stand aside."""

import torch
from torch.autograd import forward_ad

_is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)  # torch 2.6 has none.


def is_inside_torch_func() -> bool:
    """Whether a transform such as `torch.func.grad` is under way. torch has no public way to ask."""
    return torch._C._are_functorch_transforms_active()


def needs_standard_operators() -> bool:
    """Tracing and export must give a portable graph, and `torch.func` and forward mode need rules we lack."""
    is_in_forward_mode = forward_ad._current_level >= 0
    return torch.jit.is_tracing() or _is_exporting() or is_inside_torch_func() or is_in_forward_mode
