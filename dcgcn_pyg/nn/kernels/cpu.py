"""The CPU kernel: hands tensors to the numba loops, on as many threads as torch uses."""

import threading
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg.nn import kernels
from dcgcn_pyg.nn.kernels import cpu_loops
from dcgcn_pyg.nn.kernels.operands import DIFFERENTIABLE, Operands, accumulator_dtype

ELEMENTS_PER_THREAD = 2**17  # Below this, starting a thread costs more than it saves.
_launch_lock = threading.Lock()  # numba's fallback thread pool aborts if two threads launch at once.


def group(index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    ptr, order = index.new_zeros(nodes + 1), index.new_empty(len(index))
    cpu_loops.group(as_array(index), ptr.numpy(), order.numpy())
    return ptr, order


def forward(operands: Operands) -> tuple[Tensor, Tensor]:
    dtype = accumulator_dtype(operands.value)
    out = torch.empty(operands.target.shape, dtype=dtype, device="cpu")
    alpha = out.new_empty(operands.edge_index.size(1), len(operands.att))
    shares = torch.empty_like(alpha) if operands.keep.size(1) else alpha
    arrays = *_shared(operands), *_by_target(operands), out.numpy(), alpha.numpy(), shares.numpy()
    _run(cpu_loops.forward, operands.target_ptr, _threads(operands), arrays)
    return out.to(operands.value.dtype), alpha


def backward(
    operands: Operands,
    source_ptr: Tensor,
    source_order: Tensor,
    alpha: Tensor,
    d_out: Tensor,
    d_alpha: Tensor,
    needs_d_attr: bool,
) -> tuple[Tensor, ...]:
    threads, shared = _threads(operands), _shared(operands)
    shares = alpha * operands.keep if operands.keep.size(1) else alpha
    d_rows, d_shares = (as_array(tensor.to(alpha.dtype)) for tensor in (d_out, d_alpha))
    d_score, d_target, d_source, d_value = (alpha.new_empty(like.shape) for like in (alpha, *operands[:3]))
    d_att, d_weight = (alpha.new_zeros(threads, *tensor.shape) for tensor in (operands.att, operands.weight))
    d_attr = alpha.new_zeros(len(alpha), len(operands.weight) if needs_d_attr else 0)
    d_relations = alpha.new_zeros(threads, *operands.relations.shape)

    results = map(as_array, (d_score, d_target, d_att, d_attr, d_weight, d_relations))
    arrays = *shared, *_by_target(operands), as_array(alpha), as_array(shares), d_rows, d_shares, *results
    _run(cpu_loops.backward_to_targets, operands.target_ptr, threads, arrays)
    by_source = _checked(operands.edge_index, 0, len(operands.target), source_ptr, source_order)
    arrays = (
        *shared,
        *by_source,
        as_array(shares),
        d_rows,
        *map(as_array, (d_score, d_source, d_value, d_att)),
    )
    _run(cpu_loops.backward_to_sources, source_ptr, threads, arrays)
    return d_target, d_source, d_value, d_att.sum(dim=0), d_attr, d_weight.sum(dim=0), d_relations.sum(dim=0)


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _shared(operands: Operands) -> tuple[Any, ...]:
    """Half precision is widened here, node by node: CPUs have no arithmetic for it that numba can use."""
    wide = accumulator_dtype(operands.value)
    *arrays, relations, keep = (
        as_array(tensor.to(wide)) for tensor in operands.tensors[: DIFFERENTIABLE + 1]
    )
    types = as_array(operands.edge_type)
    if types.size and not 0 <= types.min() <= types.max() < relations.shape[1]:
        raise IndexError("edge_type names a relation that does not exist")
    typed = (types, *relations) if relations.size else (None, None, None)
    # For each thread, a row for each of four edges and one that stays zero.
    scratch = np.zeros((_threads(operands), 5, *operands.att.shape), keep.dtype)
    return *arrays, keep, keep.dtype.type(operands.slope), scratch, *typed


def _by_target(operands: Operands) -> tuple[np.ndarray, ...]:
    return _checked(operands.edge_index, 1, len(operands.source), operands.target_ptr, operands.target_order)


def _checked(edge_index: Tensor, row: int, others: int, ptr: Tensor, order: Tensor) -> tuple[np.ndarray, ...]:
    """Each edge's other end, and the grouping of the edges by `row`."""
    own, other, grouping = (
        as_array(edge_index[row]),
        as_array(edge_index[1 - row]),
        (as_array(ptr), as_array(order)),
    )
    if not cpu_loops.is_grouping(own, other, others, *grouping):
        raise IndexError("edge_index names a node that does not exist, or is not sorted as it claims")
    return other, *grouping


def _threads(operands: Operands) -> int:
    if kernels.in_forked_child:
        return 1
    worthwhile = operands.edge_index.size(1) * operands.att.numel() // ELEMENTS_PER_THREAD
    return max(1, min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, worthwhile))


def _run(loop: Any, ptr: Tensor, threads: int, arrays: tuple[Any, ...]) -> None:
    nodes = len(ptr) - 1
    if threads == 1:
        loop(0, nodes, 0, arrays)
        return
    work = as_array(ptr) + np.arange(nodes + 1)
    bounds = np.searchsorted(work, np.arange(threads + 1) * int(work[-1]) // threads)
    _launch(cpu_loops.THREADED[loop], bounds, arrays)


def _launch(threaded_loop: Any, bounds: np.ndarray, arrays: tuple[Any, ...]) -> None:
    with _launch_lock:
        torch_threads = torch.get_num_threads()
        numba.set_num_threads(min(torch_threads, numba.config.NUMBA_NUM_THREADS))
        try:
            threaded_loop(bounds, arrays)
        finally:  # numba shares torch's OpenMP runtime, and resets its thread count when it starts up.
            if torch.get_num_threads() != torch_threads:
                torch.set_num_threads(torch_threads)
