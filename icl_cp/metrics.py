"""Coverage and width of intervals shaped (m, 2), or (m, 2, k) for k levels."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from .conformal import exact_level


class Coverage(NamedTuple):
    """The share of labels covered, and its confidence interval. Each is a float, or (k,)."""

    estimate: Any
    lower: Any
    upper: Any


def covered(y: Any, intervals: Any) -> np.ndarray:
    """Whether each label lies in its closed interval, (m,) or (m, k). NaN ends mean empty."""
    lower, upper = _ends(intervals)
    labels = np.asarray(y, dtype=np.float64)
    if labels.shape != lower.shape[:1]:
        raise ValueError(f"y has shape {labels.shape}, but there are {len(lower)} intervals")
    if len(bad := np.flatnonzero(~np.isfinite(labels))):
        raise ValueError(f"y must be finite, but row {bad[0]} is {labels[bad[0]]}")
    return ((labels >= lower.T) & (labels <= upper.T)).T


def coverage(y: Any, intervals: Any, confidence_level: float = 0.95) -> Coverage:
    """The share of labels in their intervals, with a Clopper–Pearson confidence interval.

    That interval treats the rows as independent trials. For rows predicted from one training set,
    it bounds the coverage given that set, which varies around the guaranteed average.
    """
    return _share(covered(y, intervals), confidence_level)


def coverage_over_splits(inside: np.ndarray) -> Coverage:
    """From whether each test row was covered, (splits, m), with a 95% confidence interval."""
    estimate, lower, upper = map(float, _share(inside.ravel(), 0.95))
    # Rows of one split share a fit, so the binomial interval alone can be too narrow.
    error = inside.mean(axis=1).std(ddof=1) / len(inside) ** 0.5
    margin = float(stdtrit(len(inside) - 1, 0.975) * error)
    lower, upper = min(lower, estimate - margin), max(upper, estimate + margin)
    return Coverage(estimate, max(0.0, lower), min(1.0, upper))


def _share(inside: np.ndarray, confidence_level: float) -> Coverage:
    tail = float(1 - exact_level(confidence_level)) / 2
    if not len(inside):
        raise ValueError("coverage needs at least one row")
    hits, misses = inside.sum(0), (~inside).sum(0)
    lower = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0.0)
    upper = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1.0)
    return Coverage(hits / len(inside), lower[()], upper[()])


def widths(intervals: Any) -> np.ndarray:
    """Upper minus lower, (m,) or (m, k): infinite for an unbounded interval, 0 for an empty one."""
    lower, upper = _ends(intervals)
    return np.subtract(upper, lower, out=np.zeros(lower.shape), where=upper > lower)


def _ends(intervals: Any) -> tuple[np.ndarray, np.ndarray]:
    ends = np.asarray(intervals, dtype=np.float64)
    if ends.ndim not in (2, 3) or ends.shape[1] != 2:
        raise ValueError(f"intervals has shape {ends.shape}; expected (m, 2) or (m, 2, k)")
    return ends[:, 0], ends[:, 1]
