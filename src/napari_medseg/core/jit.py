"""Compiling hot loops with Numba."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import ArrayLike, NDArray

from .errors import Cancelled
from .progress import COMPILING, report_progress

# Everything that lets sums be vectorized, but not the flags that discard tests for NaN and infinity.
# They can still fold `isfinite`, which Numba computes as x - x, so kernels compare with infinity instead.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with Numba on first use: releasing the GIL, and cached on disk."""
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache directory: compile in each process
        compiled.enable_caching()
    return cast(Function, compiled)


def as_float32(values: ArrayLike) -> NDArray[np.float32]:
    """Convert `values` to the layout that kernels are compiled for, copying only if necessary."""
    return np.require(values, np.float32, ["C", "A", "W", "E"])


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("napari_medseg"):
            with contextlib.suppress(Cancelled):  # Numba would take it for a typing error; the next report raises again
                report_progress(COMPILING)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
