"""Fused loops: numba's for a CPU, and Triton's for a GPU.

`DCGCNConv` scores an edge from a term for each end, so every matrix product is done once a node. Its kernel
groups the edges by target and keeps only one number an edge and head. The backward pass works out each
activation again, by target and then by source, so a thread writes only its own nodes' rows.
"""

import os

# OpenMP's threads hang after a fork. This has to see every fork, so it is here, and not where numba is.
in_forked_child = False


def _mark_child() -> None:
    global in_forked_child
    in_forked_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_child)
