"""The kernels as `torch.library` operators, with their gradients and their shapes for `torch.compile`."""

# torch 2.6 reads an operator's annotations, and knows only `typing.List`.
# ruff: noqa: UP006, UP035

from importlib import import_module
from typing import Any, List

import torch
from torch import Tensor

from dcgcn_pyg.nn.kernels.operands import DIFFERENTIABLE, Operands, accumulator_dtype

KERNELS = {"cpu": "cpu", "cuda": "gpu"}


def _kernel(tensor: Tensor) -> Any:
    """Imported on first use, since numba and Triton are slow to import."""
    return import_module(f"{__package__}.{KERNELS[tensor.device.type]}")


@torch.library.custom_op("dcgcn::group_edges", mutates_args=())
def group_edges(index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """`ptr` `[nodes + 1]` and `order` `[E]`, such that `order[ptr[i]:ptr[i + 1]]` is where `index` is i."""
    return _kernel(index).group(index, nodes)


@group_edges.register_fake
def _(index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    return index.new_empty(nodes + 1), index.new_empty(index.shape)


@torch.library.custom_op("dcgcn::attend", mutates_args=())
def attend(
    target: Tensor, source: Tensor, value: Tensor, att: Tensor, attr: Tensor, weight: Tensor,
    relations: Tensor, keep: Tensor, edge_type: Tensor, edge_index: Tensor, target_ptr: Tensor,
    target_order: Tensor, slope: float,
    source_ptr: Tensor | None, source_order: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The weighted sums `[targets, heads, channels]`, and alpha `[E, heads]` before dropout.

    `Operands` gives the shapes. Only the backward pass needs the grouping by source, and makes it if absent.
    """
    graph = edge_type, edge_index, target_ptr, target_order
    operands = Operands(target, source, value, att, attr, weight, relations, keep, *graph, slope)
    operands.check_shapes()
    return _kernel(value).forward(operands)


@attend.register_fake
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    operands = Operands(*arguments[:-2])
    value, edges, heads = operands.value, operands.edge_index.size(1), operands.att.size(0)
    return value.new_empty(operands.target.shape), value.new_empty(
        edges, heads, dtype=accumulator_dtype(value)
    )


@torch.library.custom_op("dcgcn::attend_backward", mutates_args=())
def attend_backward(
    target: Tensor, source: Tensor, value: Tensor, att: Tensor, attr: Tensor, weight: Tensor,
    relations: Tensor, keep: Tensor, edge_type: Tensor, edge_index: Tensor, target_ptr: Tensor,
    target_order: Tensor, slope: float,
    source_ptr: Tensor, source_order: Tensor, alpha: Tensor, d_out: Tensor, d_alpha: Tensor,
    needs_d_attr: bool,
) -> List[Tensor]:  # fmt: skip
    """The gradients of the first seven operands. That of `attr` has no columns unless it is needed."""
    graph = edge_type, edge_index, target_ptr, target_order
    operands = Operands(target, source, value, att, attr, weight, relations, keep, *graph, slope)
    gradients = _kernel(value).backward(
        operands, source_ptr, source_order, alpha, d_out, d_alpha, needs_d_attr
    )
    return [
        gradient.to(tensor.dtype)
        for gradient, tensor in zip(gradients, operands.tensors[:DIFFERENTIABLE], strict=True)
    ]


@attend_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    gradients = [tensor.new_empty(tensor.shape) for tensor in arguments[:DIFFERENTIABLE]]
    if not arguments[-1]:
        gradients[4] = gradients[4].new_empty(gradients[4].size(0), 0)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.slope, source_ptr, source_order = inputs
    ctx.save_for_backward(*tensors, source_ptr, source_order, output[1])


def _backward(ctx: Any, d_out: Tensor, d_alpha: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, source_ptr, source_order, alpha = ctx.saved_tensors
    operands = Operands._make([*tensors, ctx.slope])
    if source_ptr is None:
        source_ptr, source_order = group_edges(operands.edge_index[0], operands.source.size(0))
    needed = ctx.needs_input_grad
    gradients = attend_backward(*operands, source_ptr, source_order, alpha, d_out, d_alpha, needed[4])
    return tuple(gradients[position] if is_needed else None for position, is_needed in enumerate(needed))


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise RuntimeError(
        'DCGCNConv\'s fused kernel has no double backward: build the layer with backend="scatter"'
    )


attend.register_autograd(_backward, setup_context=_save)
attend_backward.register_autograd(_refuse_second_derivative)
