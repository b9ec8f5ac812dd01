"""The CPU kernel's loops, which numba compiles on first use and caches on disk.

Node arrays are `[nodes, heads, channels]`, edge arrays are in the caller's order, and
`order[ptr[i]:ptr[i + 1]]` lists the edges of node i. A part writes only to its own nodes and their edges, so
threads need no atomics. Without edge features or dropout, `attr` or `keep` has no columns. Without
edge types, `types` and their vectors are None, and numba compiles loops that never mention them.

A sweep over the channels serves four edges, so that a node's own rows are read and written a quarter as
often. A node's last four are filled up by repeating its last edge, with a weight of zero.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_SETTINGS = {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, **_SETTINGS, **options}
        try:
            return numba.njit(function, cache=True, **settings)
        except RuntimeError:  # Neither the install nor the home folder is writable.
            return numba.njit(function, **settings)

    return decorate


Four = tuple[Any, Any, Any, Any]
Arrays = tuple[Any, ...]
# Nothing here allocates, and counting references to rows would cost about as much as the arithmetic on them.
_loop = compiled(_nrt=False)
# Only loops can call such a function. An entry from Python would add a third to their compile time.
inlined = numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_SETTINGS)


@inlined
def _four(edges: ndarray, first: int) -> Four:
    last = len(edges) - 1
    return edges[first], edges[min(first + 1, last)], edges[min(first + 2, last)], edges[min(first + 3, last)]


@inlined
def _at(values: ndarray, four: Four) -> Four:
    return values[four[0]], values[four[1]], values[four[2]], values[four[3]]


@inlined
def _weights(values: ndarray, four: Four) -> Four:
    a, b, c, d = _at(values, four)
    zero = values.dtype.type(0)
    return (
        a,
        zero if four[1] == four[0] else b,
        zero if four[2] == four[1] else c,
        zero if four[3] == four[2] else d,
    )


@inlined
def _activated(z: float, slope: float) -> float:
    return z if z > 0 else slope * z


@inlined
def _kinds(types: Any, four: Four) -> Four:
    return four if types is None else _at(types, four)


@inlined
def _plus(value: float, vectors: Any, kind: int, h: int, c: int) -> float:
    """With the vector of an edge's type."""
    return value if vectors is None else value + vectors[kind, h, c]


@inlined
def _summands(own: ndarray, table: ndarray, ends: Four, h: int, four: Four, edge_terms: Arrays) -> Arrays:
    """A row, and four rows of a table, whose sums are the edges' arguments to the activation."""
    attr, weight, scratch = edge_terms
    if attr.shape[1] == 0:
        return own, table, ends
    for k in range(4):
        row = scratch[k, h]
        for c in range(len(row)):
            row[c] = own[c] + table[ends[k], h, c]
        for feature in range(attr.shape[1]):
            amount = attr[four[k], feature]
            if amount != 0:  # One-hot labels are cheap.
                for c in range(len(row)):
                    row[c] += amount * weight[feature, h, c]
    return scratch[4, 0], scratch, (0, 1, 2, 3)


@inlined
def _weighted_sum(
    out: ndarray,
    table: ndarray,
    ends: ndarray,
    h: int,
    edges: ndarray,
    shares: ndarray,
    types: Any,
    vectors: Any,
) -> None:
    out[:] = 0
    for first in range(0, len(edges), 4):
        four = _four(edges, first)
        rows, weights, kinds = _at(ends, four), _weights(shares, four), _kinds(types, four)
        for c in range(len(out)):
            total = out[c]
            for k in range(4):
                total += weights[k] * _plus(table[rows[k], h, c], vectors, kinds[k], h, c)
            out[c] = total


@inlined
def _add_gated(
    out: ndarray,
    own: ndarray,
    table: ndarray,
    rows: Four,
    h: int,
    on: Four,
    slope: float,
    kinds: Four,
    vectors: Any,
) -> None:
    """Adds each edge's `on` times the activation's derivative."""
    for c in range(len(out)):
        total = out[c]
        for k in range(4):
            total += (
                on[k] if _plus(own[c] + table[rows[k], h, c], vectors, kinds[k], h, c) > 0 else slope * on[k]
            )
        out[c] = total


@inlined
def _add_gated_to_target(
    out: ndarray, own: ndarray, table: ndarray, rows: Four, h: int, on: Four, slope: float, kinds: Four,
    vectors: Any, d_vectors: ndarray, shares: Four, incoming: ndarray,
) -> None:  # fmt: skip
    """As `_add_gated`, and adds to the types' gradients. `d_vectors[0]` is left for `_finish`."""
    if vectors is None:
        _add_gated(out, own, table, rows, h, on, slope, kinds, vectors)
        return
    for k in range(4):
        other, vector, amount, share = table[rows[k], h], vectors[kinds[k], h], on[k], shares[k]
        d_to_score, d_to_value = d_vectors[0, kinds[k], h], d_vectors[1, kinds[k], h]
        for c in range(len(out)):
            gated = amount if own[c] + other[c] + vector[c] > 0 else slope * amount
            out[c] += gated
            d_to_score[c] += gated
        for c in range(len(out)):
            d_to_value[c] += share * incoming[c]


@inlined
def _finish(d_own: ndarray, own: ndarray, att: ndarray, d_att: ndarray) -> None:
    """The activation is its argument times its derivative, so `att`'s gradient can be summed node by node."""
    for c in range(len(d_own)):
        d_att[c] += d_own[c] * own[c]
        d_own[c] *= att[c]


@inlined
def _finish_rows(d_rows: ndarray, rows: Any, att: ndarray, d_att: ndarray) -> None:
    if rows is not None:
        for row in range(len(rows)):
            for h in range(len(att)):
                _finish(d_rows[row, h], rows[row, h], att[h], d_att[h])


@inlined
def _score(
    scores: ndarray, four: Four, own: ndarray, table: ndarray, rows: Four, h: int, att: ndarray, slope: float,
    kinds: Four, vectors: Any,
) -> None:  # fmt: skip
    s0 = s1 = s2 = s3 = att.dtype.type(0)
    for c in range(len(att)):
        s0 += att[c] * _activated(_plus(own[c] + table[rows[0], h, c], vectors, kinds[0], h, c), slope)
        s1 += att[c] * _activated(_plus(own[c] + table[rows[1], h, c], vectors, kinds[1], h, c), slope)
        s2 += att[c] * _activated(_plus(own[c] + table[rows[2], h, c], vectors, kinds[2], h, c), slope)
        s3 += att[c] * _activated(_plus(own[c] + table[rows[3], h, c], vectors, kinds[3], h, c), slope)
    scores[four[0]], scores[four[1]], scores[four[2]], scores[four[3]] = s0, s1, s2, s3


@inlined
def _dot(
    results: ndarray, four: Four, own: ndarray, table: ndarray, rows: Four, h: int, kinds: Four, vectors: Any
) -> None:
    s0 = s1 = s2 = s3 = own.dtype.type(0)
    for c in range(len(own)):
        s0 += own[c] * _plus(table[rows[0], h, c], vectors, kinds[0], h, c)
        s1 += own[c] * _plus(table[rows[1], h, c], vectors, kinds[1], h, c)
        s2 += own[c] * _plus(table[rows[2], h, c], vectors, kinds[2], h, c)
        s3 += own[c] * _plus(table[rows[3], h, c], vectors, kinds[3], h, c)
    results[four[0]], results[four[1]], results[four[2]], results[four[3]] = s0, s1, s2, s3


@inlined
def _softmax(scores: ndarray, edges: ndarray) -> None:
    largest, total = scores.dtype.type(-np.inf), scores.dtype.type(0)
    for edge in edges:
        largest = max(largest, scores[edge])
    for edge in edges:
        scores[edge] = np.exp(scores[edge] - largest)
        total += scores[edge]
    for edge in edges:
        scores[edge] /= total


@_loop
def forward(start: int, stop: int, part: int, operands: Arrays) -> None:
    """`shares` is alpha after dropout, and without dropout alpha itself."""
    target, source, value, att, attr, weight, keep, slope, scratch, types, to_score, to_value = operands[:12]
    sources, ptr, order, out, alpha, shares = operands[12:]
    edge_terms = attr, weight, scratch[part]
    for i in range(start, stop):
        edges = order[ptr[i] : ptr[i + 1]]
        for h in range(len(att)):
            scores, own, direction = alpha[:, h], target[i, h], att[h]
            for first in range(0, len(edges), 4):
                four = _four(edges, first)
                row, table, rows = _summands(own, source, _at(sources, four), h, four, edge_terms)
                _score(scores, four, row, table, rows, h, direction, slope, _kinds(types, four), to_score)
            _softmax(scores, edges)
            if keep.shape[1]:
                for edge in edges:
                    shares[edge, h] = scores[edge] * keep[edge, h]
            _weighted_sum(out[i, h], value, sources, h, edges, shares[:, h], types, to_value)


@inlined
def _backward_to_edge(
    edge: int,
    d_score: float,
    z: ndarray,
    h: int,
    att: ndarray,
    slope: float,
    edge_arrays: Arrays,
    kind: int,
    vectors: Any,
) -> None:
    """Overwrites `z`. `d_weight` is left for `_finish`."""
    attr, weight, d_attr, d_weight = edge_arrays
    for c in range(len(z)):
        z[c] = d_score if _plus(z[c], vectors, kind, h, c) > 0 else slope * d_score
    for feature in range(attr.shape[1]):
        amount = attr[edge, feature]
        if amount != 0:
            for c in range(len(z)):
                d_weight[feature, h, c] += amount * z[c]
    for feature in range(d_attr.shape[1]):
        total = z.dtype.type(0)
        for c in range(len(z)):
            total += z[c] * att[c] * weight[feature, h, c]
        d_attr[edge, feature] += total


@_loop
def backward_to_targets(start: int, stop: int, part: int, operands: Arrays) -> None:
    """Also fills `d_score`. `d_att`, `d_weight` and `d_vectors` have a slice for each part."""
    target, source, value, att, attr, weight, keep, slope, scratch, types, to_score, to_value = operands[:12]
    sources, ptr, order, alpha, shares, d_out, d_alpha = operands[12:19]
    d_score, d_target, d_att, d_attr, d_weight, d_vectors = operands[19:]
    edge_terms, edge_arrays = (attr, weight, scratch[part]), (attr, weight, d_attr, d_weight[part])
    for i in range(start, stop):
        edges = order[ptr[i] : ptr[i + 1]]
        for h in range(len(att)):
            d_scores, own, d_own, incoming = d_score[:, h], target[i, h], d_target[i, h], d_out[i, h]
            for first in range(0, len(edges), 4):
                four = _four(edges, first)
                _dot(d_scores, four, incoming, value, _at(sources, four), h, _kinds(types, four), to_value)
            expected = att.dtype.type(0)
            for edge in edges:
                if keep.shape[1]:
                    d_scores[edge] *= keep[edge, h]
                d_scores[edge] += d_alpha[edge, h]
                expected += alpha[edge, h] * d_scores[edge]
            for edge in edges:
                d_scores[edge] = alpha[edge, h] * (d_scores[edge] - expected)

            d_own[:] = 0
            for first in range(0, len(edges), 4):
                four = _four(edges, first)
                row, table, rows = _summands(own, source, _at(sources, four), h, four, edge_terms)
                kinds, on, sent = _kinds(types, four), _weights(d_scores, four), _weights(shares[:, h], four)
                _add_gated_to_target(
                    d_own, row, table, rows, h, on, slope, kinds, to_score, d_vectors[part], sent, incoming
                )
                if attr.shape[1]:
                    for k, edge in enumerate(edges[first : first + 4]):
                        _backward_to_edge(
                            edge,
                            d_scores[edge],
                            table[k, h],
                            h,
                            att[h],
                            slope,
                            edge_arrays,
                            kinds[k],
                            to_score,
                        )
            _finish(d_own, own, att[h], d_att[part, h])
    _finish_rows(d_weight[part], weight, att, d_att[part])
    _finish_rows(d_vectors[part, 0], to_score, att, d_att[part])


@_loop
def backward_to_sources(start: int, stop: int, part: int, operands: Arrays) -> None:
    """Over the edges grouped by source, once `backward_to_targets` has finished."""
    target, source, _, att, attr, weight, _, slope, scratch, types, to_score, _ = operands[:12]
    targets, ptr, order, shares, d_out, d_score, d_source, d_value, d_att = operands[12:]
    edge_terms = attr, weight, scratch[part]
    for j in range(start, stop):
        edges = order[ptr[j] : ptr[j + 1]]
        for h in range(len(att)):
            d_scores, own, d_own = d_score[:, h], source[j, h], d_source[j, h]
            d_own[:] = 0
            for first in range(0, len(edges), 4):
                four = _four(edges, first)
                row, table, rows = _summands(own, target, _at(targets, four), h, four, edge_terms)
                _add_gated(
                    d_own, row, table, rows, h, _weights(d_scores, four), slope, _kinds(types, four), to_score
                )
            _finish(d_own, own, att[h], d_att[part, h])
            _weighted_sum(d_value[j, h], d_out, targets, h, edges, shares[:, h], None, None)


# numba can cache these only if each names its loop outright.
@compiled(parallel=True)
def _forward_threaded(bounds: ndarray, operands: Arrays) -> None:
    for part in numba.prange(len(bounds) - 1):
        forward(bounds[part], bounds[part + 1], np.int64(part), operands)


@compiled(parallel=True)
def _targets_threaded(bounds: ndarray, operands: Arrays) -> None:
    for part in numba.prange(len(bounds) - 1):
        backward_to_targets(bounds[part], bounds[part + 1], np.int64(part), operands)


@compiled(parallel=True)
def _sources_threaded(bounds: ndarray, operands: Arrays) -> None:
    for part in numba.prange(len(bounds) - 1):
        backward_to_sources(bounds[part], bounds[part + 1], np.int64(part), operands)


THREADED = {
    forward: _forward_threaded,
    backward_to_targets: _targets_threaded,
    backward_to_sources: _sources_threaded,
}


@compiled()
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


@compiled()
def is_grouping(own: ndarray, other: ndarray, others: int, ptr: ndarray, order: ndarray) -> bool:
    """Whether the loops may trust these indices, which they read unchecked."""
    if ptr[0] != 0 or ptr[-1] != len(own) or len(order) != len(own):
        return False
    for node in range(len(ptr) - 1):
        if not ptr[node] <= ptr[node + 1] <= len(own):
            return False
        for edge in order[ptr[node] : ptr[node + 1]]:
            if not (0 <= edge < len(own) and own[edge] == node and 0 <= other[edge] < others):
                return False
    return True
