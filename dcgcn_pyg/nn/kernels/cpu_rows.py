"""The CPU kernels of `nn/sparse.py`, which gives their shapes."""

import torch
from numpy import ndarray
from torch import Tensor

from dcgcn_pyg.nn.kernels.cpu import as_array
from dcgcn_pyg.nn.kernels.cpu_loops import compiled, inlined


def weighted_rows(table: Tensor, first_row: Tensor, weights: Tensor, to: Tensor, size: int) -> Tensor:
    out = table.new_zeros(size, table.size(1))
    _forward(*map(as_array, (table, first_row, weights, to, out)))
    return out


def weighted_rows_backward(
    table: Tensor, first_row: Tensor, weights: Tensor, to: Tensor, d_out: Tensor
) -> tuple[Tensor, Tensor]:
    d_table, d_weights = table.new_zeros(table.shape), weights.new_empty(weights.shape)
    _backward(*map(as_array, (table, first_row, weights, to, d_out, d_table, d_weights)))
    return d_table, d_weights


def mark(is_used: Tensor, first_row: Tensor, count: int) -> None:
    _mark(is_used.numpy(), as_array(first_row), count)


def used_outputs(x: Tensor, weight: Tensor, bias: Tensor, used: Tensor) -> Tensor:
    ptr, outputs = _by_graph(used, len(x), len(weight))
    table = x.new_empty(len(used), x.size(1))
    _outputs(*map(as_array, (x, weight, ptr, outputs, table)))
    return table.add_(bias.index_select(0, outputs)[:, None])


def used_outputs_backward(x: Tensor, weight: Tensor, used: Tensor, d_table: Tensor) -> tuple[Tensor, ...]:
    ptr, outputs = _by_graph(used, len(x), len(weight))
    d_x, d_weight = x.new_empty(x.shape), weight.new_zeros(weight.shape)
    _outputs_backward(*map(as_array, (x, weight, ptr, outputs, d_table, d_x, d_weight)))
    return d_x, d_weight, weight.new_zeros(len(weight)).index_add_(0, outputs, d_table.sum(dim=1))


def _by_graph(used: Tensor, graphs: int, width: int) -> tuple[Tensor, Tensor]:
    """Graph g uses the outputs `outputs[ptr[g]:ptr[g + 1]]`."""
    return torch.searchsorted(used, width * torch.arange(graphs + 1, device=used.device)), used % width


@compiled(_nrt=False)
def _mark(is_used: ndarray, first_row: ndarray, count: int) -> None:
    for first in first_row:
        for k in range(count):
            is_used[first + k] = True


@compiled(_nrt=False)
def _outputs(x: ndarray, weight: ndarray, ptr: ndarray, outputs: ndarray, table: ndarray) -> None:
    """A sweep over the channels serves four rows and two slots. The last ones are repeated to fill it."""
    slots = x.shape[1]
    for g in range(len(x)):
        last = ptr[g + 1] - 1
        for r0 in range(ptr[g], last + 1, 4):
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            w0, w1, w2, w3 = (
                weight[outputs[r0]],
                weight[outputs[r1]],
                weight[outputs[r2]],
                weight[outputs[r3]],
            )
            for s in range(0, slots, 2):
                t = min(s + 1, slots - 1)
                one, other = x[g, s], x[g, t]
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = x.dtype.type(0)
                for c in range(len(one)):
                    a0, b0 = a0 + w0[c] * one[c], b0 + w0[c] * other[c]
                    a1, b1 = a1 + w1[c] * one[c], b1 + w1[c] * other[c]
                    a2, b2 = a2 + w2[c] * one[c], b2 + w2[c] * other[c]
                    a3, b3 = a3 + w3[c] * one[c], b3 + w3[c] * other[c]
                table[r0, s], table[r1, s], table[r2, s], table[r3, s] = a0, a1, a2, a3
                table[r0, t], table[r1, t], table[r2, t], table[r3, t] = b0, b1, b2, b3


@inlined
def _add_rows(out: ndarray, amounts: ndarray, table: ndarray, rows: ndarray | None) -> None:
    """Adds `amounts @ table[rows]`, four rows in a sweep."""
    whole = len(amounts) // 4 * 4
    for k in range(0, whole, 4):
        i = (k, k + 1, k + 2, k + 3) if rows is None else (rows[k], rows[k + 1], rows[k + 2], rows[k + 3])
        a0, a1, a2, a3 = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
        t0, t1, t2, t3 = table[i[0]], table[i[1]], table[i[2]], table[i[3]]
        for c in range(len(out)):
            out[c] += a0 * t0[c] + a1 * t1[c] + a2 * t2[c] + a3 * t3[c]
    for k in range(whole, len(amounts)):
        amount, row = amounts[k], table[k if rows is None else rows[k]]
        for c in range(len(out)):
            out[c] += amount * row[c]


@compiled(_nrt=False)
def _outputs_backward(
    x: ndarray,
    weight: ndarray,
    ptr: ndarray,
    outputs: ndarray,
    d_table: ndarray,
    d_x: ndarray,
    d_weight: ndarray,
) -> None:
    for g in range(len(x)):
        start, stop = ptr[g], ptr[g + 1]
        d_x[g] = 0
        for first in range(start, stop, 8):  # These few rows stay in the first cache for all slots.
            end = min(first + 8, stop)
            for s in range(x.shape[1]):
                _add_rows(d_x[g, s], d_table[first:end, s], weight, outputs[first:end])
        for row in range(start, stop):
            _add_rows(d_weight[outputs[row]], d_table[row], x[g], None)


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
