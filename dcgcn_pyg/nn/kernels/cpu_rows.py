"""The CPU kernel of `weighted_rows`."""

from typing import Any

import torch
from numpy import ndarray
from torch import Tensor

from dcgcn_pyg.nn.kernels.cpu import as_array
from dcgcn_pyg.nn.kernels.cpu_loops import compiled


class WeightedRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, first_row: Tensor, weights: Tensor, to: Tensor, size: int) -> Tensor:
        ctx.save_for_backward(table, first_row, weights, to)
        out = table.new_zeros(size, table.size(1))
        _forward(*map(as_array, (table, first_row, weights, to, out)))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        table, _, weights, _ = saved = ctx.saved_tensors
        d_table, d_weights = table.new_zeros(table.shape), weights.new_empty(weights.shape)
        _backward(*map(as_array, (*saved, d_out, d_table, d_weights)))
        return d_table, None, d_weights, None, None


@compiled(_nrt=False)
def _forward(table: ndarray, first_row: ndarray, weights: ndarray, to: ndarray, out: ndarray) -> None:
    for term in range(len(to)):
        total = out[to[term]]
        for k in range(weights.shape[1]):
            row, weight = table[first_row[term] + k], weights[term, k]
            for slot in range(len(row)):
                total[slot] += weight * row[slot]


@compiled(_nrt=False)
def _backward(
    table: ndarray,
    first_row: ndarray,
    weights: ndarray,
    to: ndarray,
    d_out: ndarray,
    d_table: ndarray,
    d_weights: ndarray,
) -> None:
    for term in range(len(to)):
        d_total = d_out[to[term]]
        for k in range(weights.shape[1]):
            row, d_row, weight = table[first_row[term] + k], d_table[first_row[term] + k], weights[term, k]
            d_weight = weights.dtype.type(0)
            for slot in range(len(row)):
                d_weight += d_total[slot] * row[slot]
                d_row[slot] += weight * d_total[slot]
            d_weights[term, k] = d_weight
