"""The CPU kernel's loops, compiled by numba on first use and cached on disk.

Node arrays are `[nodes, heads, channels]`, edge arrays are in the caller's order, and
`order[ptr[i]:ptr[i + 1]]` lists the edges of node i. A part writes only to its own nodes and their edges, so
threads need no atomics. Without edge features or dropout, `attr` or `keep` has no columns.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}


def _compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", **options}
        try:
            return numba.njit(function, cache=True, **settings)
        except RuntimeError:  # Neither the install nor the home folder is writable.
            return numba.njit(function, **settings)

    return decorate


@_compiled()
def group(index: ndarray, ptr: ndarray, order: ndarray) -> None:
    """A stable counting sort. `ptr` starts as zeros."""
    for node in index:
        if not 0 <= node < len(ptr) - 1:
            raise IndexError("edge_index names a node that does not exist")
        ptr[node + 1] += 1
    for node in range(1, len(ptr)):
        ptr[node] += ptr[node - 1]
    free = ptr.copy()
    for edge, node in enumerate(index):
        order[free[node]] = edge
        free[node] += 1


@_compiled()
def is_grouping(own: ndarray, other: ndarray, others: int, ptr: ndarray, order: ndarray) -> bool:
    """Whether the loops below may trust these indices, which they read unchecked."""
    if ptr[0] != 0 or ptr[-1] != len(own) or len(order) != len(own):
        return False
    for node in range(len(ptr) - 1):
        if not ptr[node] <= ptr[node + 1] <= len(own):
            return False
        for edge in order[ptr[node] : ptr[node + 1]]:
            if not (0 <= edge < len(own) and own[edge] == node and 0 <= other[edge] < others):
                return False
    return True


@_compiled(inline="always")
def _add_edge_term(
    row: ndarray, nodes: ndarray, node: int, head: int, attr: ndarray, edge: int, weight: ndarray
) -> None:
    """`row = nodes[node, head] + attr[edge] @ weight[:, head]`. Skipping zeros makes one-hot labels cheap."""
    for c in range(len(row)):
        row[c] = nodes[node, head, c]
    for k in range(attr.shape[1]):
        amount = attr[edge, k]
        if amount != 0:
            for c in range(len(row)):
                row[c] += amount * weight[k, head, c]


@_compiled()
def forward(start: int, stop: int, part: int, operands: tuple[Any, ...]) -> None:
    target, source, value, att, attr, weight, keep, slope, sources, ptr, order, out, alpha = operands
    heads, channels = att.shape
    zero = att.dtype.type(0)
    row = np.empty(channels, att.dtype)
    for i in range(start, stop):
        for h in range(heads):
            largest = att.dtype.type(-np.inf)
            for position in range(ptr[i], ptr[i + 1]):
                edge = order[position]
                j = sources[edge]
                if attr.shape[1] or position == ptr[i]:
                    _add_edge_term(row, target, i, h, attr, edge, weight)
                score = zero
                for c in range(channels):
                    z = row[c] + source[j, h, c]
                    score += att[h, c] * (z if z > 0 else slope * z)
                alpha[edge, h] = score
                largest = max(largest, score)

            total = zero
            for position in range(ptr[i], ptr[i + 1]):
                edge = order[position]
                alpha[edge, h] = np.exp(alpha[edge, h] - largest)
                total += alpha[edge, h]

            for c in range(channels):
                out[i, h, c] = 0
            for position in range(ptr[i], ptr[i + 1]):
                edge = order[position]
                j = sources[edge]
                alpha[edge, h] /= total
                share = alpha[edge, h] * keep[edge, h] if keep.shape[1] else alpha[edge, h]
                for c in range(channels):
                    out[i, h, c] += share * value[j, h, c]


@_compiled()
def backward_to_targets(start: int, stop: int, part: int, operands: tuple[Any, ...]) -> None:
    """`d_score` arrives as alpha's gradient. `d_att` and `d_weight` have a slice for each part."""
    target, source, value, att, attr, weight, keep, slope, sources, ptr, order = operands[:11]
    alpha, d_out, d_score, d_target, d_att, d_attr, d_weight = operands[11:]
    heads, channels = att.shape
    zero = att.dtype.type(0)
    row, d_row = np.empty(channels, att.dtype), np.empty(channels, att.dtype)
    for i in range(start, stop):
        for h in range(heads):
            expected = zero
            for position in range(ptr[i], ptr[i + 1]):
                edge = order[position]
                j = sources[edge]
                d_share = zero
                for c in range(channels):
                    d_share += d_out[i, h, c] * value[j, h, c]
                d_score[edge, h] += d_share * keep[edge, h] if keep.shape[1] else d_share
                expected += alpha[edge, h] * d_score[edge, h]

            for c in range(channels):
                d_row[c] = 0
            for position in range(ptr[i], ptr[i + 1]):
                edge = order[position]
                j = sources[edge]
                d_on = alpha[edge, h] * (d_score[edge, h] - expected)
                d_off = slope * d_on
                d_score[edge, h] = d_on
                if attr.shape[1] or position == ptr[i]:
                    _add_edge_term(row, target, i, h, attr, edge, weight)
                for c in range(channels):
                    z = row[c] + source[j, h, c]
                    gated = d_on if z > 0 else d_off
                    d_row[c] += gated
                    d_att[part, h, c] += gated * z
                if attr.shape[1]:
                    for c in range(channels):
                        row[c] = att[h, c] * (d_on if row[c] + source[j, h, c] > 0 else d_off)
                    for k in range(attr.shape[1]):
                        amount = attr[edge, k]
                        if amount != 0:
                            for c in range(channels):
                                d_weight[part, k, h, c] += amount * row[c]
                    for k in range(d_attr.shape[1]):
                        d_amount = zero
                        for c in range(channels):
                            d_amount += row[c] * weight[k, h, c]
                        d_attr[edge, k] += d_amount
            for c in range(channels):
                d_target[i, h, c] = att[h, c] * d_row[c]


@_compiled()
def backward_to_sources(start: int, stop: int, part: int, operands: tuple[Any, ...]) -> None:
    """Over the edges grouped by source, once `backward_to_targets` has finished `d_score`."""
    target, source, _, att, attr, weight, keep, slope, targets, ptr, order = operands[:11]
    alpha, d_out, d_score, d_source, d_value = operands[11:]
    heads, channels = att.shape
    row, d_row = np.empty(channels, att.dtype), np.empty(channels, att.dtype)
    for j in range(start, stop):
        for h in range(heads):
            for c in range(channels):
                d_row[c] = 0
                d_value[j, h, c] = 0
            for position in range(ptr[j], ptr[j + 1]):
                edge = order[position]
                i = targets[edge]
                d_on = d_score[edge, h]
                d_off = slope * d_on
                share = alpha[edge, h] * keep[edge, h] if keep.shape[1] else alpha[edge, h]
                if attr.shape[1]:
                    # Summed in the forward pass's order, so that both sides see the same sign.
                    _add_edge_term(row, target, i, h, attr, edge, weight)
                    for c in range(channels):
                        d_row[c] += d_on if row[c] + source[j, h, c] > 0 else d_off
                        d_value[j, h, c] += share * d_out[i, h, c]
                else:
                    for c in range(channels):
                        d_row[c] += d_on if target[i, h, c] + source[j, h, c] > 0 else d_off
                        d_value[j, h, c] += share * d_out[i, h, c]
            for c in range(channels):
                d_source[j, h, c] = att[h, c] * d_row[c]


# numba can cache these only if each names its loop outright.
@_compiled(parallel=True)
def _forward_threaded(bounds: ndarray, operands: tuple[Any, ...]) -> None:
    for part in numba.prange(len(bounds) - 1):
        forward(bounds[part], bounds[part + 1], np.int64(part), operands)


@_compiled(parallel=True)
def _targets_threaded(bounds: ndarray, operands: tuple[Any, ...]) -> None:
    for part in numba.prange(len(bounds) - 1):
        backward_to_targets(bounds[part], bounds[part + 1], np.int64(part), operands)


@_compiled(parallel=True)
def _sources_threaded(bounds: ndarray, operands: tuple[Any, ...]) -> None:
    for part in numba.prange(len(bounds) - 1):
        backward_to_sources(bounds[part], bounds[part + 1], np.int64(part), operands)


THREADED = {
    forward: _forward_threaded,
    backward_to_targets: _targets_threaded,
    backward_to_sources: _sources_threaded,
}
