"""Float32 matrix products for AMD processors with AVX2, on which torch's libraries are slow.

As in BLIS (Van Zee and van de Geijn, 2015), a block of the right matrix is copied into panels that stay
in the cache, and a tile of the result is summed in registers. Where most of the left matrix is zero, as after
a ReLU, a second loop visits only the rest. A matrix is its flat memory, with a stride for each axis.
"""

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from dcgcn_pyg.nn.kernels.cpu import launch, most_threads
from dcgcn_pyg.nn.kernels.cpu_loops import Arrays, compiled, inlined
from dcgcn_pyg.nn.kernels.vectors import add_scaled, load, prefetch, store, store_transposed, zeros

# A tile's 6 rows of 16 fill twelve of the sixteen registers. A block fills half of the smallest second cache.
TILE_ROWS, TILE_WIDTH, BLOCK_ROWS, BLOCK_DEPTH, BLOCK_WIDTH = 6, 16, 96, 256, 256
PITCH = BLOCK_DEPTH + 16  # Rows that lie a power of two apart would push each other out of the cache.
# Skipping zeros, a tile is one row of 64, and a panel fills half of the first cache.
SPARSE_WIDTH, SPARSE_ROWS, SPARSE_DEPTH = 64, 256, 64
DENSE_ROOM = BLOCK_DEPTH * BLOCK_WIDTH + BLOCK_ROWS // TILE_ROWS * 8 * PITCH
SPARSE_ROOM = 3 * SPARSE_ROWS * SPARSE_DEPTH
DENSEST_SPARSE, SAMPLES = 0.55, 509
LEAST_ROWS_A_THREAD = 96  # Each thread copies the whole right matrix.
LARGEST_COPY = 2**23  # Skipping zeros, it holds that copy all at once.

_loop = compiled(_nrt=False)
_index = np.uint64  # numba tests a signed index for being negative.


def product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    """`left @ right + bias`. Shapes that the loops do not suit go to torch."""
    (rows, depth), width, threads = left.shape, right.size(1), most_threads()
    if width % SPARSE_WIDTH or rows < threads * LEAST_ROWS_A_THREAD:
        return left @ right if bias is None else torch.addmm(bias, left, right)
    left, right = (each if each.t().is_contiguous() else each.contiguous() for each in (left, right))
    skips_zeros = _should_skip_zeros(left, right)
    if bias is None and rows % SPARSE_WIDTH == 0 and not skips_zeros and _should_skip_zeros(right, left):
        return product(right.t(), left.t(), None).t().contiguous()

    out = left.new_empty(rows, width)
    room = (depth + SPARSE_ROWS) * width + SPARSE_ROOM if skips_zeros else DENSE_ROOM
    start = _flat(out.new_zeros(width) if bias is None else bias.contiguous())
    factors = _flat(left), *left.stride(), _flat(right), *right.stride()
    arrays = _flat(out), start, *factors, depth, width, out.new_empty(threads, room).numpy(), skips_zeros
    if threads == 1:
        _part(0, rows, 0, arrays)
    else:
        launch(_threaded, np.arange(threads + 1) * rows // threads, arrays)
    return out


def _should_skip_zeros(matrix: Tensor, other: Tensor) -> bool:
    """By a sample. Both loops give the product, so a wrong guess costs only time."""
    return other.numel() <= LARGEST_COPY and _share_of_nonzeros(_flat(matrix)) <= DENSEST_SPARSE


def _flat(tensor: Tensor) -> ndarray:
    return tensor.detach().numpy().ravel("K")


@_loop
def _share_of_nonzeros(values: ndarray) -> float:
    found = 0
    for sample in range(SAMPLES):
        found += values[sample * 2654435761 % len(values)] != 0
    return found / SAMPLES


@inlined
def _pack(panels: ndarray, width: int, right: Arrays, top: int, depth: int, first: int, columns: int) -> None:
    """Copies `right[top:][:depth, first:][:, :columns]` as `[columns / width, depth, width]`."""
    values, down, across = right
    corner = top * down + first * across
    if across == 1:
        for k in range(depth):
            for n in range(0, columns, 16):
                prefetch(values, corner + (k + 4) * down + n)
                to = (n // width * depth + k) * width + n % width
                store(panels, to, load(values, corner + k * down + n, 16))
        return
    for n in range(0, columns, 4):
        at, to = corner + n * across, n // width * depth * width + n % width
        for k in range(0, depth - 3, 4):
            prefetch(values, at + (4 + k // 4 % 4) * across + k)
            a, b = load(values, at + k, 4), load(values, at + across + k, 4)
            c, d = load(values, at + 2 * across + k, 4), load(values, at + 3 * across + k, 4)
            store_transposed(panels, to + k * width, width, (a, b, c, d))
        for k in range(depth // 4 * 4, depth):
            for j in range(4):
                panels[to + k * width + j] = values[at + j * across + k]


@inlined
def _copy(
    to: ndarray, pitch: int, values: ndarray, corner: int, stride: int, lines: int, length: int
) -> None:
    for line in range(lines):
        at = corner + line * stride
        for i in range(0, length - 15, 16):
            prefetch(values, at + TILE_ROWS * stride + i)
            store(to, line * pitch + i, load(values, at + i, 16))
        for i in range(length // 16 * 16, length):
            to[line * pitch + i] = values[at + i]


@inlined
def _copy_columns(to: ndarray, values: ndarray, corner: int, stride: int, depth: int, rows: int) -> None:
    """Of a transposed matrix, as `[tiles, PITCH, 8]`, of which a tile uses `TILE_ROWS`."""
    for k in range(depth):
        at = corner + k * stride
        for i in range(0, rows + 15, 16):
            prefetch(values, at + 8 * stride + i)
        for tile, i in enumerate(range(0, rows, TILE_ROWS)):
            if at + i + 8 <= len(values):
                store(to, (tile * PITCH + k) * 8, load(values, at + i, 8))
            else:
                for j in range(rows - i):
                    to[(tile * PITCH + k) * 8 + j] = values[at + i + j]


@inlined
def _tiles(
    out: ndarray, at: int, width: int, rows: int, columns: int, start: ndarray, left: ndarray, down: int,
    across: int, panels: ndarray, depth: int,
) -> None:  # fmt: skip
    """Up to `TILE_ROWS` rows from `out[at]`. A missing row is summed from stale numbers, and not stored."""
    for n in range(0, columns, TILE_WIDTH):
        for row in range(rows):
            prefetch(out, at + row * width + n)
        c0 = c1 = c2 = c3 = c4 = c5 = load(start, n, TILE_WIDTH) if len(start) else zeros(TILE_WIDTH)
        for k in range(depth):
            b = load(panels, n * depth + k * TILE_WIDTH, TILE_WIDTH)
            c0 = add_scaled(c0, left[_index(k * across)], b)
            c1 = add_scaled(c1, left[_index(k * across + down)], b)
            c2 = add_scaled(c2, left[_index(k * across + 2 * down)], b)
            c3 = add_scaled(c3, left[_index(k * across + 3 * down)], b)
            c4 = add_scaled(c4, left[_index(k * across + 4 * down)], b)
            c5 = add_scaled(c5, left[_index(k * across + 5 * down)], b)
        sums = c0, c1, c2, c3, c4, c5
        for row in range(TILE_ROWS):
            if row < rows:
                to = at + row * width + n
                store(
                    out, to, sums[row] if len(start) else add_scaled(sums[row], 1, load(out, to, TILE_WIDTH))
                )


@_loop
def _dense(first: int, stop: int, scratch: ndarray, arrays: Arrays) -> None:
    (out, start, left, down, across), right, (whole_depth, width) = arrays[:5], arrays[5:8], arrays[8:10]
    panels, block = scratch[: BLOCK_DEPTH * BLOCK_WIDTH], scratch[BLOCK_DEPTH * BLOCK_WIDTH :]
    block[:] = 0  # Stale subnormal numbers would be slow.
    for n in range(0, width, BLOCK_WIDTH):
        columns = min(BLOCK_WIDTH, width - n)
        for k in range(0, whole_depth, BLOCK_DEPTH):
            depth, before = min(BLOCK_DEPTH, whole_depth - k), start[:0] if k else start[n:]
            _pack(panels, TILE_WIDTH, right, k, depth, n, columns)
            for m in range(first, stop, BLOCK_ROWS):
                rows = min(BLOCK_ROWS, stop - m)
                if across != 1:
                    _copy_columns(block, left, m + k * across, across, depth, rows)
                for i in range(0, rows, TILE_ROWS):
                    at, some = (m + i) * width + n, min(TILE_ROWS, rows - i)
                    if across == 1:
                        _copy(block, PITCH, left, (m + i) * down + k, down, some, depth)
                        _tiles(out, at, width, some, columns, before, block, PITCH, 1, panels, depth)
                    else:
                        tile = block[i // TILE_ROWS * 8 * PITCH :]
                        _tiles(out, at, width, some, columns, before, tile, 1, 8, panels, depth)


@_loop
def _sparse(first: int, stop: int, scratch: ndarray, arrays: Arrays) -> None:
    (out, start, left, down, across), right, (whole_depth, width) = arrays[:5], arrays[5:8], arrays[8:10]
    panels, rest = scratch[: whole_depth * width], scratch[whole_depth * width :]
    sums, rest = rest[: SPARSE_ROWS * width], rest[SPARSE_ROWS * width :]
    amounts, rest = rest[: SPARSE_ROWS * SPARSE_DEPTH], rest[SPARSE_ROWS * SPARSE_DEPTH :]
    ends, places = rest[:SPARSE_ROWS].view(np.uint32), rest[SPARSE_ROWS:].view(np.uint16)
    block = rest[SPARSE_ROWS + SPARSE_ROWS * SPARSE_DEPTH // 2 :]
    for k in range(0, whole_depth, SPARSE_DEPTH):
        _pack(panels[k * width :], SPARSE_WIDTH, right, k, min(SPARSE_DEPTH, whole_depth - k), 0, width)
    for m in range(first, stop, SPARSE_ROWS):
        rows = min(SPARSE_ROWS, stop - m)
        for row in range(rows):
            for n in range(0, width, SPARSE_WIDTH):
                store(sums, n * rows + row * SPARSE_WIDTH, load(start, n, SPARSE_WIDTH))
        for k in range(0, whole_depth, SPARSE_DEPTH):
            depth, count = min(SPARSE_DEPTH, whole_depth - k), _index(0)
            values, corner, by_row, step = left, m * down + k, down, 1
            if across != 1:
                _copy(block, SPARSE_ROWS + 16, left, m + k * across, across, depth, rows)
                values, corner, by_row, step = block, 0, 1, SPARSE_ROWS + 16
            for row in range(rows):
                for j in range(0, depth, 16):
                    prefetch(values, corner + (row + 4) * by_row + j)
                for j in range(depth):
                    amount = values[_index(corner + row * by_row + j * step)]
                    amounts[count], places[count] = amount, j * SPARSE_WIDTH
                    count += _index(amount != 0)
                ends[row] = count
            for n in range(0, width, SPARSE_WIDTH):
                panel, entry = panels[k * width + n * depth :], _index(0)
                for row in range(rows):
                    total, end = load(sums, n * rows + row * SPARSE_WIDTH, SPARSE_WIDTH), ends[row]
                    while entry < end:
                        total = add_scaled(total, amounts[entry], load(panel, places[entry], SPARSE_WIDTH))
                        entry += _index(1)
                    store(sums, n * rows + row * SPARSE_WIDTH, total)
        for row in range(rows):
            for n in range(0, width, SPARSE_WIDTH):
                store(out, (m + row) * width + n, load(sums, n * rows + row * SPARSE_WIDTH, SPARSE_WIDTH))


@_loop
def _part(first: int, stop: int, part: int, arrays: Arrays) -> None:
    if arrays[11]:
        _sparse(first, stop, arrays[10][part], arrays)
    else:
        _dense(first, stop, arrays[10][part], arrays)


@compiled(parallel=True)
def _threaded(bounds: ndarray, arrays: Arrays) -> None:
    for part in numba.prange(len(bounds) - 1):
        _part(bounds[part], bounds[part + 1], np.int64(part), arrays)
