"""Plots of intervals, p-values and distributions. Each returns its axes, or draws on `ax`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .conformal import exact_level
from .metrics import covered

_LEGEND_ROWS = 10  # as many as Matplotlib has colours


def plot_intervals(prediction: Any, intervals: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """One bar a row, in order of prediction, with the labels `y` marked as covered or missed.

    An infinite end runs to the edge of the plot and carries an arrow.
    """
    prediction, intervals = np.asarray(prediction, float), np.asarray(intervals, float)
    if prediction.ndim != 1 or not len(prediction) or intervals.shape != (len(prediction), 2):
        raise ValueError(
            "expected m ≥ 1 predictions and intervals of shape (m, 2),"
            f" not {prediction.shape} and {intervals.shape}"
        )
    ax = ax or _new_axes()
    position = prediction.argsort().argsort()
    ax.plot(position, prediction, "_", color="C0", label="prediction")
    if y is not None:
        labels, inside = np.asarray(y, float), covered(y, intervals)
        ax.plot(position[inside], labels[inside], ".", color="black", label="covered")
        ax.plot(position[~inside], labels[~inside], "x", color="C3", label="missed")
    ax.update_datalim([(0, end) for end in intervals[np.isfinite(intervals)]])
    ax.autoscale_view()
    edges = ax.set_ylim(ax.get_ylim())
    ax.vlines(position, *intervals.clip(*edges).T, color="C0", alpha=0.4, label="interval")
    for ends, edge, arrow in zip(intervals.T, edges, "v^", strict=True):
        if len(unbounded := position[np.isinf(ends)]):
            ax.plot(unbounded, np.full(len(unbounded), edge), arrow, color="C0", clip_on=False)
    ax.set(xlabel="rows, in order of prediction", ylabel="label")
    ax.legend()
    return ax


def plot_p_values(
    candidates: Any, p_values: Any, confidence_level: float = 0.9, ax: Axes | None = None
) -> Axes:
    """One row's p-value at each candidate label, shaded where it is above α: that is the set."""
    z, p = np.asarray(candidates, float), np.asarray(p_values, float)
    if z.ndim != 1 or p.shape not in (z.shape, (1, len(z))):
        raise ValueError(
            f"expected candidates (g,) and one row's p-values (g,), not {z.shape} and {p.shape}"
        )
    level = exact_level(confidence_level)
    alpha, order = float(1 - level), z.argsort()
    z, p = z[order], p.ravel()[order]
    ax = ax or _new_axes()
    ax.step(z, p, where="mid", label="p-value")
    ax.fill_between(
        z, p, where=p > alpha, step="mid", alpha=0.2, label=f"{float(100 * level):g}% set"
    )
    ax.axhline(alpha, color="C3", linestyle="--", label=f"α = {alpha:g}")
    ax.set(xlabel="candidate label", ylabel="p-value", ylim=(0, 1.05))
    ax.legend()
    return ax


def plot_cdf(thresholds: Any, cdf: Any, ax: Axes | None = None) -> Axes:
    """One curve for each row of `predict_cdf`, (m, g) or (g,), at its thresholds."""
    z, shares = np.asarray(thresholds, float), np.atleast_2d(np.asarray(cdf, float))
    if shares.ndim != 2 or z.shape not in (shares.shape, shares.shape[1:]):
        raise ValueError(
            f"expected thresholds (g,) or (m, g) and a cdf (m, g), not {z.shape} and {shares.shape}"
        )
    ax = ax or _new_axes()
    for row, (labels, share) in enumerate(zip(*np.broadcast_arrays(z, shares), strict=True)):
        order = labels.argsort()
        ax.plot(labels[order], share[order], label=f"row {row}")
    ax.set(xlabel="threshold", ylabel="probability that the label is at most this", ylim=(0, 1))
    if 1 < len(shares) <= _LEGEND_ROWS:
        ax.legend()
    return ax


def _new_axes() -> Axes:
    # Importing pyplot picks a GUI back end, which a caller with its own axes may not want.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
