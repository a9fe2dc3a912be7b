"""Compiles the loops that NumPy cannot express."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return Numba's `njit`, with its machine code cached on disk wherever a folder can be written."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # The install and the home are both read-only, as in a container.
            return njit(**options)(function)

    return compiled
