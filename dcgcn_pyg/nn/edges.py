"""The forms in which PyG passes a graph and its options, checked and brought to one."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor, to_edge_index

from dcgcn_pyg.nn.tracing import is_inside_torch_func


def edge_list(adjacency: Adj) -> tuple[Tensor, OptTensor]:
    """`[2, E]` from source to target, and a sparse matrix's values. Sparse matrices come transposed."""
    if isinstance(adjacency, SparseTensor):
        targets, sources, values = adjacency.coo()
        return torch.stack([sources, targets]), values
    if is_torch_sparse_tensor(adjacency):
        transposed, entries = to_edge_index(adjacency)
        return transposed.flip(0), entries
    return adjacency, None


def check_edges(edge_index: Tensor, rows: int, columns: int) -> None:
    """Raise unless row 0 of `edge_index` counts among `rows` nodes and row 1 among `columns`."""
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"edge_index must be [2, E] of int64 or int32, not {edge_index.dtype} {edge_index.shape}"
        )
    if not torch.compiler.is_compiling() and _can_read(edge_index):
        lowest, highest = (
            edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        ).aminmax(dim=1)
        for row, nodes in enumerate((rows, columns)):
            if lowest[row] < 0 or highest[row] >= nodes:
                found = int(lowest[row] if lowest[row] < 0 else highest[row])
                raise IndexError(f"edge_index[{row}] holds {found}, out of range for {nodes} nodes")


def sized(edge_index: EdgeIndex, rows: int, columns: int) -> EdgeIndex:
    """An `EdgeIndex` without a size guesses one from its largest index, which misses isolated last nodes."""
    if edge_index.sparse_size() == (rows, columns) and edge_index.dtype == torch.int64:
        return edge_index
    return EdgeIndex(
        edge_index.as_tensor().long(), sparse_size=(rows, columns), sort_order=edge_index.sort_order
    )


def check_index(name: str, index: Tensor, count: int, bound: int, bounded_by: str) -> None:
    """Raise unless `index` is `count` integers below `bound`."""
    if index.shape != (count,) or index.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} must be [{count}] of int64 or int32, not {index.dtype} {index.shape}")
    if not torch.compiler.is_compiling() and _can_read(index):
        lowest, highest = map(int, index.aminmax())
        if lowest < 0 or highest >= bound:
            raise IndexError(
                f"{name} holds {lowest if lowest < 0 else highest}, out of range for {bounded_by}"
            )


def passing_options(given: dict[str, Any]) -> dict[str, Any]:
    """`MessagePassing`'s arguments, for a layer whose messages are `[edges, heads, channels]`."""
    if given.get("node_dim", 0) not in (0, -2):  # Both name the rows of `[nodes, channels]`.
        raise ValueError(f"x is [nodes, channels], so node_dim must be 0 or -2, not {given['node_dim']}")
    aggr, mode = given.get("aggr", "add"), (given.get("aggr_kwargs") or {}).get("mode", "cat")
    if aggr is None or (isinstance(aggr, list | tuple) and len(aggr) > 1 and mode == "cat"):
        raise ValueError("aggr must keep the messages' width: name one, or several with a mode such as 'sum'")
    # Decomposing saves memory and changes no value. It would cut the heads' channels, so it is left off.
    return given | {"aggr": aggr, "node_dim": 0, "decomposed_layers": 1}


def _can_read(index: Tensor) -> bool:
    """Reading the values would stall a GPU, whose kernels assert on them instead."""
    return index.is_cpu and index.numel() > 0 and not is_inside_torch_func()
