"""A disk cache for Numba kernels that can cost a compilation, but never a call.

Numba's own raises if no folder is writable, if the disk is full, or if a file was cut short.
"""

import contextlib
from typing import Any

from numba.core.caching import FunctionCache


class _ForgivingCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # a new index, so that the next compilation is saved
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # saving reads the index too
            super().save_overload(sig, data)


def cached(compiled: Any) -> Any:
    """Put this above `numba.njit`, in place of its `cache=True`."""
    with contextlib.suppress(RuntimeError):  # no writable folder
        compiled._cache = _ForgivingCache(compiled.py_func)
    return compiled
