"""The layer's per-edge work, fused. `docs/speed.md` explains how."""

import os

# OpenMP's threads hang after a fork. This has to see every fork, so it is here, and not where numba is.
in_forked_child = False


def _mark_child() -> None:
    global in_forked_child
    in_forked_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_child)
