"""Notices a fork, after which OpenMP threads hang. Imported with the layer, long before numba is."""

import os

in_forked_child = False


def _mark_child() -> None:
    global in_forked_child
    in_forked_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_child)
