"""Name a bad cell as its owner knows it."""

from typing import Any

import numpy as np
from scipy import sparse


def place(source: Any, row: int, column: int | None = None) -> str:
    """A cell's position, with the labels of `source` if it is a DataFrame or a Series."""
    where = f"row {row}"
    if hasattr(source, "iloc") and str(source.index[row]) != str(row):
        where += f" (index {source.index[row]})"
    if column is not None:
        name = list(source.columns)[column] if hasattr(source, "columns") else column
    else:
        name = getattr(source, "name", None)
    return where if name is None else f"column {name!r}, {where}"


def check_finite(
    name: str, values: np.ndarray | sparse.csr_array, source: Any, allow_nan: bool = False
) -> None:
    """Raise a ValueError for the first infinity or NaN in `values`, which came from `source`."""
    stored = values if isinstance(values, np.ndarray) else values.data
    bad = np.isinf(stored) if allow_nan else ~np.isfinite(stored)
    if not bad.any():
        return
    first = int(bad.argmax())
    if isinstance(values, np.ndarray):
        position = np.unravel_index(first, values.shape)
    else:
        position = tuple(axis[first] for axis in values.tocoo().coords)
    value = stored.flat[first]
    where = place(source, *map(int, position))
    raise ValueError(f"{name} contains {'NaN' if np.isnan(value) else value} in {where}")
