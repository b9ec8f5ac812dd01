"""A sparse matrix times a dense one. On a CPU, a kernel spares it a row for each of the matrix's entries."""

from importlib import import_module

import torch
from torch import Tensor

from dcgcn_pyg.nn.linear import needs_standard_operators


def weighted_rows(table: Tensor, first_row: Tensor, weights: Tensor, to: Tensor, size: int) -> Tensor:
    """`[size, S]`. Term t adds to row `to[t]` the `k` table rows from `first_row[t]`, times `weights[t]`.

    `table` is `[rows, S]` and `weights` `[terms, k]`. The caller has checked the indices.
    """
    if table.is_cpu and not (torch.compiler.is_compiling() or needs_standard_operators()):
        kernel = import_module("dcgcn_pyg.nn.kernels.cpu_rows")  # It loads numba.
        return kernel.WeightedRows.apply(table, first_row, weights, to, size)
    rows = first_row[:, None] + torch.arange(weights.size(1), device=table.device)
    taken = table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return table.new_zeros(size, table.size(1)).index_add(0, to, (taken * weights[..., None]).sum(dim=1))
