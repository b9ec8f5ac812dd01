"""The GPU kernel's Triton programs: one instance for each node and head.

An instance holds `EDGES` edges by `BLOCK` channels in registers, in float32 whatever the tensors' type. Rows
of nodes that do not exist read as zeros, so a wrong index is never a stray read.
"""

from typing import TYPE_CHECKING

import triton
import triton.language as tl

if TYPE_CHECKING:
    from typing import Any as Value
else:
    Value = tl.tensor


@triton.jit
def _rows(
    table: Value, nodes: Value, valid: Value, columns: Value, in_head: Value, WIDTH: tl.constexpr
) -> Value:
    """`[EDGES, BLOCK]` of a node table."""
    mask = valid[:, None] & in_head[None, :]
    return tl.load(table + nodes[:, None] * WIDTH + columns[None, :], mask, other=0.0).to(tl.float32)


@triton.jit
def _edges(order: Value, ends: Value, first: Value, stop: Value, nodes: Value, EDGES: tl.constexpr) -> Value:
    """The next edges of a node, their other ends, and which of them are real."""
    positions = first + tl.arange(0, EDGES)
    edges = tl.load(order + positions, positions < stop, other=0)
    others = tl.load(ends + edges, positions < stop, other=-1)
    return edges, others, (others >= 0) & (others < nodes)


@triton.jit
def _add_edge_term(
    z: Value, attr: Value, weight: Value, edges: Value, valid: Value, columns: Value, in_head: Value,
    WIDTH: tl.constexpr, EDGE_DIM: tl.constexpr,
) -> Value:  # fmt: skip
    for k in range(EDGE_DIM):
        amount = tl.load(attr + edges * EDGE_DIM + k, valid, other=0.0).to(tl.float32)
        z += (
            amount[:, None]
            * tl.load(weight + k * WIDTH + columns, in_head, other=0.0).to(tl.float32)[None, :]
        )
    return z


@triton.jit
def _add_type(
    rows: Value, vectors: Value, types: Value, edges: Value, valid: Value, columns: Value, in_head: Value,
    WIDTH: tl.constexpr, TYPES: tl.constexpr,
) -> Value:  # fmt: skip
    if TYPES:
        kinds = tl.load(types + edges, valid, other=-1)
        rows += _rows(vectors, kinds, (kinds >= 0) & (kinds < TYPES), columns, in_head, WIDTH)
    return rows


@triton.jit
def _add_to_type(
    d_vectors: Value, d_rows: Value, types: Value, edges: Value, valid: Value, columns: Value, in_head: Value,
    WIDTH: tl.constexpr, TYPES: tl.constexpr,
) -> None:  # fmt: skip
    if TYPES:
        kinds = tl.load(types + edges, valid, other=-1)
        mask = ((kinds >= 0) & (kinds < TYPES))[:, None] & in_head[None, :]
        tl.atomic_add(d_vectors + kinds[:, None] * WIDTH + columns[None, :], d_rows, mask, "relaxed")


@triton.jit
def forward(
    target: Value, source: Value, value: Value, att: Value, attr: Value, weight: Value, keep: Value,
    sources: Value, ptr: Value, order: Value, out: Value, scores: Value, maxima: Value, totals: Value,
    to_score: Value, to_value: Value, types: Value, slope: Value, source_count: Value,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, EDGE_DIM: tl.constexpr, DROPOUT: tl.constexpr,
    TYPES: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """One pass, with a running softmax. Alpha is `exp(scores - maxima) / totals`."""
    WIDTH: tl.constexpr = HEADS * CHANNELS
    i, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    columns, in_head = head * CHANNELS + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < CHANNELS
    own = tl.load(target + i * WIDTH + columns, in_head, other=0.0).to(tl.float32)
    direction = tl.load(att + columns, in_head, other=0.0).to(tl.float32)
    largest, total = tl.full([], -float("inf"), tl.float32), tl.zeros([], tl.float32)
    summed = tl.zeros([BLOCK], tl.float32)
    first, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    while first < stop:
        edges, j, valid = _edges(order, sources, first, stop, source_count, EDGES)
        z = own[None, :] + _rows(source, j, valid, columns, in_head, WIDTH)
        z = _add_edge_term(z, attr, weight, edges, valid, columns, in_head, WIDTH, EDGE_DIM)
        z = _add_type(z, to_score, types, edges, valid, columns, in_head, WIDTH, TYPES)
        score = tl.sum(direction[None, :] * tl.where(z > 0, z, slope * z), axis=1)
        tl.store(scores + edges * HEADS + head, score, valid)
        score = tl.where(valid, score, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(score, axis=0))
        shrink, share = tl.exp(largest - new_largest), tl.exp(score - new_largest)
        largest, total = new_largest, total * shrink + tl.sum(share, axis=0)
        if DROPOUT:
            share *= tl.load(keep + edges * HEADS + head, valid, other=0.0)
        sent = _rows(value, j, valid, columns, in_head, WIDTH)
        sent = _add_type(sent, to_value, types, edges, valid, columns, in_head, WIDTH, TYPES)
        summed = summed * shrink + tl.sum(share[:, None] * sent, axis=0)
        first += EDGES
    tl.store(out + i * WIDTH + columns, summed / tl.where(total == 0, 1.0, total), in_head)
    tl.store(maxima + i * HEADS + head, largest)
    tl.store(totals + i * HEADS + head, total)


@triton.jit
def backward_to_alpha(
    value: Value, keep: Value, sources: Value, ptr: Value, order: Value, alpha: Value, d_out: Value,
    d_alpha: Value, d_weights: Value, expected: Value, to_value: Value, d_to_value: Value, types: Value,
    source_count: Value,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, EDGE_DIM: tl.constexpr, DROPOUT: tl.constexpr,
    TYPES: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Alpha's whole gradient, and its mean under alpha for each target."""
    WIDTH: tl.constexpr = HEADS * CHANNELS
    i, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    columns, in_head = head * CHANNELS + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < CHANNELS
    incoming = tl.load(d_out + i * WIDTH + columns, in_head, other=0.0).to(tl.float32)
    mean = tl.zeros([], tl.float32)
    first, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    while first < stop:
        edges, j, valid = _edges(order, sources, first, stop, source_count, EDGES)
        slots = edges * HEADS + head
        sent = _rows(value, j, valid, columns, in_head, WIDTH)
        sent = _add_type(sent, to_value, types, edges, valid, columns, in_head, WIDTH, TYPES)
        gradient, weight = tl.sum(incoming[None, :] * sent, axis=1), tl.load(alpha + slots, valid, other=0.0)
        share = weight
        if DROPOUT:
            kept = tl.load(keep + slots, valid, other=0.0)
            gradient, share = gradient * kept, weight * kept
        d_sent = share[:, None] * incoming[None, :]
        _add_to_type(d_to_value, d_sent, types, edges, valid, columns, in_head, WIDTH, TYPES)
        gradient += tl.load(d_alpha + slots, valid, other=0.0)
        tl.store(d_weights + slots, gradient, valid)
        mean += tl.sum(gradient * weight, axis=0)
        first += EDGES
    tl.store(expected + i * HEADS + head, mean)


@triton.jit
def backward_to_targets(
    target: Value, source: Value, att: Value, attr: Value, weight: Value, sources: Value, ptr: Value,
    order: Value, d_score: Value, d_target: Value, d_att: Value, d_attr: Value, d_weight: Value,
    to_score: Value, d_to_score: Value, types: Value, slope: Value, source_count: Value,
    ATTR_GRADIENT: tl.constexpr,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, EDGE_DIM: tl.constexpr, DROPOUT: tl.constexpr,
    TYPES: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """`d_att` has a row for each target. Only the gradients of edge features and types need atomics."""
    WIDTH: tl.constexpr = HEADS * CHANNELS
    i, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    columns, in_head = head * CHANNELS + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < CHANNELS
    own = tl.load(target + i * WIDTH + columns, in_head, other=0.0).to(tl.float32)
    direction = tl.load(att + columns, in_head, other=0.0).to(tl.float32)
    d_own, d_direction = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    first, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    while first < stop:
        edges, j, valid = _edges(order, sources, first, stop, source_count, EDGES)
        z = own[None, :] + _rows(source, j, valid, columns, in_head, WIDTH)
        z = _add_edge_term(z, attr, weight, edges, valid, columns, in_head, WIDTH, EDGE_DIM)
        z = _add_type(z, to_score, types, edges, valid, columns, in_head, WIDTH, TYPES)
        gated = tl.load(d_score + edges * HEADS + head, valid, other=0.0)[:, None] * tl.where(
            z > 0, 1.0, slope
        )
        d_own += tl.sum(gated, axis=0)
        d_direction += tl.sum(gated * z, axis=0)
        d_z = gated * direction[None, :]
        _add_to_type(d_to_score, d_z, types, edges, valid, columns, in_head, WIDTH, TYPES)
        for k in range(EDGE_DIM):
            amount = tl.load(attr + edges * EDGE_DIM + k, valid, other=0.0).to(tl.float32)
            tl.atomic_add(
                d_weight + k * WIDTH + columns, tl.sum(amount[:, None] * d_z, axis=0), in_head, "relaxed"
            )
            if ATTR_GRADIENT:
                row = tl.load(weight + k * WIDTH + columns, in_head, other=0.0).to(tl.float32)
                tl.atomic_add(
                    d_attr + edges * EDGE_DIM + k, tl.sum(d_z * row[None, :], axis=1), valid, "relaxed"
                )
        first += EDGES
    tl.store(d_target + i * WIDTH + columns, d_own * direction, in_head)
    tl.store(d_att + i * WIDTH + columns, d_direction, in_head)


@triton.jit
def backward_to_sources(
    target: Value, source: Value, att: Value, attr: Value, weight: Value, keep: Value, targets: Value,
    ptr: Value, order: Value, alpha: Value, d_out: Value, d_score: Value, d_source: Value, d_value: Value,
    to_score: Value, types: Value, slope: Value, target_count: Value,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, EDGE_DIM: tl.constexpr, DROPOUT: tl.constexpr,
    TYPES: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Over the edges grouped by source."""
    WIDTH: tl.constexpr = HEADS * CHANNELS
    j, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    columns, in_head = head * CHANNELS + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < CHANNELS
    own = tl.load(source + j * WIDTH + columns, in_head, other=0.0).to(tl.float32)
    d_own, d_sent = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    first, stop = tl.load(ptr + j), tl.load(ptr + j + 1)
    while first < stop:
        edges, i, valid = _edges(order, targets, first, stop, target_count, EDGES)
        slots = edges * HEADS + head
        z = _rows(target, i, valid, columns, in_head, WIDTH) + own[None, :]
        z = _add_edge_term(z, attr, weight, edges, valid, columns, in_head, WIDTH, EDGE_DIM)
        z = _add_type(z, to_score, types, edges, valid, columns, in_head, WIDTH, TYPES)
        d_own += tl.sum(
            tl.load(d_score + slots, valid, other=0.0)[:, None] * tl.where(z > 0, 1.0, slope), axis=0
        )
        share = tl.load(alpha + slots, valid, other=0.0)
        if DROPOUT:
            share *= tl.load(keep + slots, valid, other=0.0)
        d_sent += tl.sum(share[:, None] * _rows(d_out, i, valid, columns, in_head, WIDTH), axis=0)
        first += EDGES
    direction = tl.load(att + columns, in_head, other=0.0).to(tl.float32)
    tl.store(d_source + j * WIDTH + columns, d_own * direction, in_head)
    tl.store(d_value + j * WIDTH + columns, d_sent, in_head)
