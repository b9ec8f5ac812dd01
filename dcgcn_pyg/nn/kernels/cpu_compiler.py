"""How the CPU kernel is compiled: by numba, on first use, and cached on disk."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", **options}
        try:
            return numba.njit(function, cache=True, **settings)
        except RuntimeError:  # Neither the install nor the home folder is writable.
            return numba.njit(function, **settings)

    return decorate
