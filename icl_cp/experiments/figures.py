"""What the experiments' figures share."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .config import Config

Outputs = dict[str, tuple[pd.DataFrame, Figure | None]]

STYLES: dict[str, dict[str, Any]] = {
    "icl-probe": {"label": "CP with ICL, probe recipe", "color": "C0", "marker": "o"},
    "icl-poster": {"label": "CP with ICL, poster's recipe", "color": "C1", "marker": "s"},
    "ridge-full": {"label": "ridge full CP (oracle)", "color": "black", "marker": "x", "ls": "--"},
    "ridge-split": {"label": "ridge split CP", "color": "C2", "marker": "^"},
    "standardized": {"label": "CP with ICL, standardised", "color": "C4", "marker": "D"},
}
_AXIS_LABELS = {
    "coverage": "coverage (± 2 standard errors)",
    "coverage_spread": "s.d. of coverage across contexts",
    "width": "median width",
    "width_ratio": "width on the grid, over the oracle's",
    "overlap": "overlap with the oracle",
}
_CAPTION = ("prior", "noise", "n", "d", "layers", "steps", "contexts", "queries", "seed", "device")


def new_figure(config: Config, table: pd.DataFrame, rows: int, columns: int) -> tuple[Figure, Any]:
    """A grid of axes under a line that gives the main settings and any runs that diverged."""
    figure = Figure(figsize=(max(7.5, 3.7 * columns), 2.9 * rows + 0.8), layout="constrained")
    fixed = [name for name in _CAPTION if not isinstance(config.get(name, ()), tuple)]
    caption = ", ".join(f"{name}={config[name]}" for name in fixed)
    if "status" in table and (diverged := (table["status"] == "diverged").sum()):
        caption += f"\n{diverged} of {len(table)} runs diverged"
    figure.suptitle(caption, fontsize="small")
    return figure, figure.subplots(rows, columns, squeeze=False)


def plot_metric(ax: Axes, table: pd.DataFrame, x: str, metric: str, x_label: str) -> None:
    """A line for each method, on a logarithmic x axis."""
    for method, rows in table.groupby("method", sort=False):
        if metric == "width":
            # The grid's length is not the width of a set that runs past it.
            rows = rows.assign(**{metric: rows[metric].where(rows["reaches_grid_end"] < 0.5)})
        error = 2 * rows["coverage_error"] if metric == "coverage" else None
        ax.errorbar(rows[x].astype(float), rows[metric], error, ms=4, lw=1.2, **STYLES[method])
    if metric == "coverage":
        ax.axhline(table["confidence"].iloc[0], color="grey", linewidth=0.8, linestyle=":")
    ax.set(xlabel=x_label, ylabel=_AXIS_LABELS[metric])
    log_x(ax, table[x].unique())


def log_x(ax: Axes, ticks: Sequence[float]) -> None:
    ax.set_xscale("log")
    ax.set_xticks(list(ticks), [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)


def add_legend(figure: Figure, columns: int = 4) -> None:
    """The first axes' legend, under all of them."""
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=columns, fontsize="small")
