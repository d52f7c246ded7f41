"""The figures of `predict` and `evaluate`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..files import atomic_path
from ..plots import plot_intervals
from .comparison import Score

_DRAWN_ROWS = 500


def save_intervals(path: Path, results: np.ndarray, target: str, confidence: float) -> None:
    """Draw rows of (prediction, lower, upper). Of many, an even sample in order of prediction."""
    positions = np.linspace(0, len(results) - 1, min(len(results), _DRAWN_ROWS))
    drawn = results[results[:, 0].argsort()[positions.round().astype(int)]]
    figure = Figure(layout="constrained")
    ax = plot_intervals(drawn[:, 0], drawn[:, 1:], ax=figure.subplots())
    ax.set_ylabel(target, parse_math=False)
    ax.set_title(f"{100 * confidence:g}% intervals, {len(drawn):,} of {len(results):,} rows")
    _save(figure, path)


def save_comparison(path: Path, scores: list[Score], confidence: float) -> None:
    """Coverage against its target, width and time, side by side."""
    names, coverage, lower, upper, width, seconds = map(np.array, zip(*scores, strict=True))
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharey=True)
    left.errorbar(coverage, names, xerr=[coverage - lower, upper - coverage], fmt="o", capsize=3)
    left.axvline(confidence, color="C3", linestyle="--")
    left.set_xlabel("coverage, with its 95% interval")
    left.invert_yaxis()
    bars = middle.barh(names, np.where(np.isfinite(width), width, 0))
    middle.bar_label(bars, [f"{value:.4g}" for value in width], padding=2)
    middle.set(xlabel="median width", xmargin=0.25)
    right.barh(names, 1000 * seconds)
    right.set_xlabel("ms a split")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=150)
