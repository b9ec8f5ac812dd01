"""Grouping edges by one of their ends, on the CPU."""

from numpy import ndarray

from dcgcn_pyg.nn.kernels.cpu_compiler import compiled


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
