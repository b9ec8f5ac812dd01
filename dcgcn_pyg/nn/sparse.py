"""A sparse matrix times a table. On a CPU, kernels compute only the table's rows that the matrix reads.

The matrix is a list of terms `(first_row [T], weights [T, k], to [T])`. Entry t of a term adds to row `to[t]`
of the result the `k` rows of the table from `first_row[t]`, times `weights[t]`. Indices are not checked.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from dcgcn_pyg.nn.tracing import needs_standard_operators

KERNEL_COST = 2  # of a row, where one thread of a whole matrix product costs 1


def weighted_rows(table: Tensor, terms: list[tuple[Tensor, Tensor, Tensor]], size: int) -> Tensor:
    """`[size, S]`, for a table `[rows, S]`."""
    out = table.new_zeros(size, table.size(1))
    for first_row, weights, to in terms:
        if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript skips only this exact form.
            if _takes_kernel(table):
                out = out + _WeightedRows.apply(table, first_row, weights.to(table.dtype), to, size)
                continue
        out = out + _plain_weighted_rows(table, first_row, weights.to(table.dtype), to, size)
    return out


def used_outputs(
    linear: nn.Module, x: Tensor, terms: list[tuple[Tensor, Tensor, Tensor]]
) -> tuple[Tensor | None, list[tuple[Tensor, Tensor, Tensor]]]:
    """The rows of `linear(x).mT.flatten(0, 1)` that the terms read, and the terms renumbered for them.

    `x` is `[graphs, S, channels]`. The table is None where the caller must, or had better, compute it whole.
    """
    is_plain = type(linear) is nn.Linear and not (
        linear._forward_hooks or linear._forward_pre_hooks or linear._backward_hooks
    )
    if not (is_plain and _takes_kernel(x)) or torch.is_autocast_enabled("cpu"):
        return None, terms
    weight: Any = linear.weight
    if x.dtype != weight.dtype or x.element_size() < 4 or x.size(2) != weight.size(1):
        return None, terms
    is_used = torch.zeros(len(x) * len(weight), dtype=torch.bool, device=x.device)
    for first_row, weights, _ in terms:
        _kernels().mark(is_used, first_row, weights.size(1))
    used = is_used.nonzero()[:, 0]
    if KERNEL_COST * torch.get_num_threads() * len(used) >= len(is_used):
        return None, terms
    place = is_used.cumsum(dim=0) - 1
    table = _UsedOutputs.apply(x, weight, linear.bias, used)
    return table, [(place.index_select(0, first_row), weights, to) for first_row, weights, to in terms]


def _takes_kernel(tensor: Tensor) -> bool:
    is_watched = torch._C._len_torch_dispatch_stack  # by a FLOP counter, say, which would not see a kernel
    return tensor.is_cpu and not (torch.compiler.is_compiling() or needs_standard_operators() or is_watched())


def _kernels() -> Any:
    return import_module("dcgcn_pyg.nn.kernels.cpu_rows")  # It loads numba.


def _plain_weighted_rows(table: Tensor, first_row: Tensor, weights: Tensor, to: Tensor, size: int) -> Tensor:
    rows = first_row[:, None] + torch.arange(weights.size(1), device=table.device)
    taken = table.index_select(0, rows.flatten()).view(rows.size(0), rows.size(1), table.size(1))
    return table.new_zeros(size, table.size(1)).index_add(0, to, (taken * weights[..., None]).sum(dim=1))


def _plain_used_outputs(x: Tensor, weight: Tensor, bias: Tensor, used: Tensor) -> Tensor:
    return nn.functional.linear(x, weight, bias).mT.flatten(0, 1).index_select(0, used)


def _differentiable_gradients(ctx: Any, plain: Callable[..., Tensor], d_out: Tensor, *more: Any) -> Any:
    """For a double backward, which the kernels cannot serve."""
    saved = ctx.saved_tensors
    # Views keep apart the inputs of which one was computed from another.
    inputs = [tensor.view_as(tensor) for tensor in saved]
    wanted = [tensor for tensor, is_needed in zip(inputs, ctx.needs_input_grad, strict=False) if is_needed]
    found = iter(torch.autograd.grad(plain(*inputs, *more), wanted, d_out, create_graph=True))
    return tuple(next(found) if is_needed else None for is_needed in ctx.needs_input_grad)


class _WeightedRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, first_row: Tensor, weights: Tensor, to: Tensor, size: int) -> Tensor:
        ctx.save_for_backward(table, first_row, weights, to)
        return _kernels().weighted_rows(table, first_row, weights, to, size)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return _differentiable_gradients(ctx, _plain_weighted_rows, d_out, len(d_out))
        d_table, d_weights = _kernels().weighted_rows_backward(*ctx.saved_tensors, d_out)
        return d_table, None, d_weights, None, None


class _UsedOutputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, used: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, bias, used)
        return _kernels().used_outputs(x, weight, bias, used)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return _differentiable_gradients(ctx, _plain_used_outputs, d_out)
        x, weight, _, used = ctx.saved_tensors
        return *_kernels().used_outputs_backward(x, weight, used, d_out), None
