"""Find the queries that can share a fit."""

import numpy as np


def group_equal_rows(choices: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row of `choices` [m, k], in rising order within a group."""
    varying = choices[:, (choices != choices[:1]).any(0)]
    if not varying.size:
        return [np.arange(len(choices))] if len(choices) else []
    # Whole rows as bytes sort far faster than `np.unique(axis=0)` sorts them field by field.
    keys = np.ascontiguousarray(varying).view(f"V{varying[0].nbytes}")[:, 0]
    order = np.argsort(keys, kind="stable")
    return np.split(order, 1 + np.flatnonzero(keys[order[1:]] != keys[order[:-1]]))
