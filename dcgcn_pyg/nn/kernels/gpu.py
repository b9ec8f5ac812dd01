"""The GPU kernel: launches the Triton programs. Nothing here waits for the device."""

from typing import Any

import torch
import triton
from torch import Tensor

from dcgcn_pyg.nn.kernels import gpu_programs
from dcgcn_pyg.nn.kernels.operands import Operands

TILE_ELEMENTS = 4096  # of edges x channels: 32 values for each thread of four warps


def group(index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    values, order = index.sort(stable=True)
    ptr = torch.searchsorted(values, torch.arange(nodes + 1, device=index.device))
    torch._assert_async(
        (ptr[0] == 0) & (ptr[-1] == len(index)), "edge_index names a node that does not exist"
    )
    return ptr, order


def constants(heads: int, channels: int, edge_dim: int, dropout: bool, types: int) -> dict[str, Any]:
    block = triton.next_power_of_2(channels)
    edges = min(16, max(2, TILE_ELEMENTS // block))
    return {
        "HEADS": heads,
        "CHANNELS": channels,
        "EDGE_DIM": edge_dim,
        "DROPOUT": dropout,
        "TYPES": types,
        "BLOCK": block,
        "EDGES": edges,
    }


def forward(operands: Operands) -> tuple[Tensor, Tensor]:
    target, source, value, att, attr, weight, relations, keep, types, edge_index, ptr, order = _contiguous(
        operands
    )
    sources, targets = edge_index
    torch._assert_async(((sources >= 0) & (sources < len(source))).all(), "edge_index names a missing source")
    if len(types):
        torch._assert_async(((types >= 0) & (types < relations.size(1))).all(), "edge_type is out of range")
    out = value.new_empty(target.shape)
    scores = out.new_empty(len(order), len(att), dtype=torch.float32)
    maxima, totals = scores.new_empty(2, len(target), len(att))
    tensors = target, source, value, att, attr, weight, keep, sources, ptr, order, out, scores, maxima, totals
    _launch(
        gpu_programs.forward, operands, len(target), *tensors, *relations, types, operands.slope, len(source)
    )
    return out, (scores - maxima.index_select(0, targets)).exp_() / totals.index_select(0, targets)


def backward(
    operands: Operands,
    source_ptr: Tensor,
    source_order: Tensor,
    alpha: Tensor,
    d_out: Tensor,
    d_alpha: Tensor,
    needs_d_attr: bool,
) -> tuple[Tensor, ...]:
    target, source, value, att, attr, weight, relations, keep, types, edge_index, ptr, order = _contiguous(
        operands
    )
    sources, targets = edge_index
    by_target, by_source = (sources, ptr, order), (targets, source_ptr, source_order)
    d_out, slope = d_out.contiguous(), operands.slope

    d_weights, expected = torch.empty_like(alpha), alpha.new_empty(len(target), len(att))
    d_relations = alpha.new_zeros(relations.shape)
    of_score, of_value = ((*pair, types) for pair in zip(relations, d_relations, strict=True))
    tensors: tuple[Tensor, ...] = (
        value,
        keep,
        *by_target,
        alpha,
        d_out,
        d_alpha.contiguous(),
        d_weights,
        expected,
    )
    _launch(gpu_programs.backward_to_alpha, operands, len(target), *tensors, *of_value, len(source))
    d_score = alpha * (d_weights - expected.index_select(0, targets))

    d_target, d_source, d_value = (torch.empty_like(tensor) for tensor in (target, source, value))
    d_att, d_weight = alpha.new_empty(target.shape), alpha.new_zeros(weight.shape)
    d_attr = alpha.new_zeros(len(alpha), len(weight) if needs_d_attr else 0)
    tensors = target, source, att, attr, weight, *by_target, d_score, d_target, d_att, d_attr, d_weight
    _launch(
        gpu_programs.backward_to_targets,
        operands,
        len(target),
        *tensors,
        *of_score,
        slope,
        len(source),
        needs_d_attr,
    )
    tensors = target, source, att, attr, weight, keep, *by_source, alpha, d_out, d_score, d_source, d_value
    _launch(
        gpu_programs.backward_to_sources,
        operands,
        len(source),
        *tensors,
        relations[0],
        types,
        slope,
        len(target),
    )
    return d_target, d_source, d_value, d_att.sum(dim=0), d_attr, d_weight, d_relations


def _contiguous(operands: Operands) -> list[Tensor]:
    return [tensor.contiguous() for tensor in operands.tensors]


def _launch(program: Any, operands: Operands, nodes: int, *arguments: object) -> None:
    heads, channels = operands.att.shape
    settings = constants(
        heads, channels, len(operands.weight), operands.keep.size(1) > 0, operands.relations.size(1)
    )
    if nodes:
        with torch.cuda.device_of(operands.value):
            program[nodes, heads](*arguments, **settings)
