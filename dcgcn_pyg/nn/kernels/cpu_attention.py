"""Attention within short samples, on packed rows. It spares a CPU the padding and its copies.

A head's row is one vector. The weights of a sample and head are `[queries, keys]`, and all lie end to end.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from dcgcn_pyg.nn.kernels.cpu import as_array, launch, most_threads
from dcgcn_pyg.nn.kernels.cpu_loops import Arrays, compiled, inlined
from dcgcn_pyg.nn.kernels.vectors import add_scaled, dot, load, store, zeros

HEAD = 64
SCALE = np.float32(HEAD**-0.5)
_loop = compiled(_nrt=False)


class Attend(torch.autograd.Function):
    """Rows are float32 `[R, heads * HEAD]`. `counts` `[2, samples]` has each sample's queries and keys."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, counts: ndarray) -> Tensor:
        sizes = np.stack([*counts, counts[0] * counts[1] * (query.size(1) // HEAD)], axis=1)
        ctx.starts = np.concatenate([np.zeros((1, 3), np.int64), sizes.cumsum(axis=0)])
        out, weights = query.new_empty(query.shape), query.new_empty(ctx.starts[-1, 2])
        _run(ctx.starts, False, query, key, value, weights, *[out] * 4)
        ctx.save_for_backward(query, key, value, weights)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [rows.new_empty(rows.shape) for rows in ctx.saved_tensors[:3]]
        _run(ctx.starts, True, *ctx.saved_tensors, d_out, *gradients)
        return *gradients, None


def _run(starts: ndarray, is_backward: bool, *tensors: Tensor) -> None:
    threads, (queries, keys, _) = most_threads(), np.diff(starts, axis=0).max(axis=0)
    scratch = (
        tensors[0].new_empty(threads, HEAD * (max(queries, keys) + math.ceil(queries * keys / HEAD))).numpy()
    )
    arrays = starts, is_backward, scratch, *map(as_array, tensors)
    if threads == 1:
        _part(0, len(starts) - 1, 0, arrays)
    else:
        bounds = np.searchsorted(starts[:, 2], np.arange(threads) * starts[-1, 2] // threads)
        launch(_threaded, np.append(bounds, len(starts) - 1), arrays)


# A head of a sample is `(first, pitch, count)`: its first row's offset, the rows' step and number.
@inlined
def _dots(
    out: ndarray, rows: ndarray, of_rows: Arrays, others: ndarray, of_others: Arrays, near: ndarray
) -> None:
    """`out = rows @ others.T`."""
    (first, pitch, count), columns = of_rows, _bring(near, others, of_others)
    for i in range(count):
        row = load(rows, first + i * pitch, HEAD)
        for j in range(columns):
            out[np.uint64(i * columns + j)] = dot(row, load(near, j * HEAD, HEAD))


@inlined
def _mix(
    out: ndarray, of_out: Arrays, weights: ndarray, down: int, across: int, rows: ndarray, of_rows: Arrays,
    near: ndarray,
) -> None:  # fmt: skip
    """`out = weights @ rows`, where `weights` has the strides `down` and `across`."""
    (first, pitch, count), columns = of_out, _bring(near, rows, of_rows)
    for i in range(count):
        total = zeros(HEAD)
        for j in range(columns):
            total = add_scaled(total, weights[np.uint64(i * down + j * across)], load(near, j * HEAD, HEAD))
        store(out, first + i * pitch, total)


@inlined
def _bring(near: ndarray, rows: ndarray, of_rows: Arrays) -> int:
    """Side by side, a head's rows stay in the first cache."""
    first, pitch, count = of_rows
    for row in range(count):
        store(near, row * HEAD, load(rows, first + row * pitch, HEAD))
    return count


@inlined
def _softmax(scores: ndarray) -> None:
    largest, total = np.float32(-np.inf), np.float32(0)
    for score in scores:
        largest = max(largest, score)
    for j in range(len(scores)):
        scores[j] = np.exp(SCALE * (scores[j] - largest))
        total += scores[j]
    for j in range(len(scores)):
        scores[j] /= total


@inlined
def _softmax_backward(d_weights: ndarray, weights: ndarray) -> None:
    expected = np.float32(0)
    for j in range(len(weights)):
        expected += weights[j] * d_weights[j]
    for j in range(len(weights)):
        d_weights[j] = SCALE * weights[j] * (d_weights[j] - expected)


@_loop
def _part(first: int, stop: int, part: int, arrays: Arrays) -> None:
    """Going backward, `out` is the output's gradient."""
    starts, is_backward, scratch, query, key, value, all_weights, out, d_query, d_key, d_value = arrays
    width = query.shape[1]
    for sample in range(first, stop):
        n, m = starts[sample + 1, 0] - starts[sample, 0], starts[sample + 1, 1] - starts[sample, 1]
        d_scores, near = scratch[part, HEAD * max(n, m) :], scratch[part]
        for head in range(width // HEAD):
            queries = starts[sample, 0] * width + head * HEAD, width, n
            keys = starts[sample, 1] * width + head * HEAD, width, m
            weights = all_weights[starts[sample, 2] + head * n * m :]
            if not is_backward:
                _dots(weights, query, queries, key, keys, near)
                for i in range(n):
                    _softmax(weights[i * m : i * m + m])
                _mix(out, queries, weights, m, 1, value, keys, near)
                continue
            _dots(d_scores, out, queries, value, keys, near)
            for i in range(n):
                _softmax_backward(d_scores[i * m : i * m + m], weights[i * m : i * m + m])
            _mix(d_value, keys, weights, 1, m, out, queries, near)
            _mix(d_query, queries, d_scores, m, 1, key, keys, near)
            _mix(d_key, keys, d_scores, 1, m, query, queries, near)


@compiled(parallel=True)
def _threaded(bounds: ndarray, arrays: Arrays) -> None:
    for part in numba.prange(len(bounds) - 1):
        _part(bounds[part], bounds[part + 1], np.int64(part), arrays)
