"""PyG's `Linear`, with faster matrix products on the CPUs where torch's default library is slow."""

from importlib import import_module
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional


def cpu_name() -> str:
    """Empty where torch does not tell it, as in 2.6."""
    return getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")


def _faster_library() -> str | None:
    """torch gives float32 products to MKL, which is slow on AMD processors and leaves AVX-512 unused."""
    if "AMD" not in cpu_name() or not torch.backends.mkl.is_available():
        return None
    libraries = {"AVX512": "oneDNN" if torch.backends.mkldnn.is_available() else None, "AVX2": "numba"}
    return libraries.get(torch.backends.cpu.get_cpu_capability())


FASTER_LIBRARY = _faster_library()
_is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)  # torch 2.6 has none.
SMALLEST_PRODUCT = {
    "oneDNN": 2**22,
    "numba": 2**26,
}  # multiply-adds; below this, the set-up outweighs the gain


class Linear(torch_geometric.nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript skips only this exact form.
            if _suits_library(x, self.weight):
                return _FasterLinear.apply(x, self.weight, self.bias)
        return functional.linear(x, self.weight, self.bias)


def _suits_library(x: Tensor, weight: Tensor) -> bool:
    return (
        FASTER_LIBRARY is not None
        and not torch.compiler.is_compiling()
        and type(x) is Tensor
        and type(weight) is torch.nn.Parameter
        and x.is_cpu
        and x.layout == torch.strided
        and x.dtype == weight.dtype == torch.float32
        and x.shape[1:] == weight.shape[1:]
        and not needs_standard_operators()
        and len(x) * weight.numel() >= SMALLEST_PRODUCT[FASTER_LIBRARY]
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
    )


class _FasterLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if FASTER_LIBRARY == "numba":
            return import_module("dcgcn_pyg.nn.kernels.cpu_products").product(x, weight.t(), bias)
        if not weight.t().is_contiguous():
            # oneDNN is fast on a matrix or its transpose, and on no other strides.
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        d_x = _FasterLinear.apply(d_out, weight.t(), None) if needs_x else None
        d_weight = None
        if needs_weight:
            # oneDNN copies a first operand that is a transpose, so the narrower one goes there.
            if d_out.size(1) <= x.size(1) or FASTER_LIBRARY == "numba":
                d_weight = _FasterLinear.apply(d_out.t(), x.t(), None)
            else:
                d_weight = _FasterLinear.apply(x.t(), d_out.t(), None).t()
        return d_x, d_weight, d_out.sum(dim=0) if needs_bias else None


def needs_standard_operators() -> bool:
    """Tracing and export must give a portable graph, and `torch.func` and forward mode need rules we lack.

    torch has no public way to ask whether the last two are under way.
    """
    return (
        torch.jit.is_tracing()
        or _is_exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )
