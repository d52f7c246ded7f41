"""Coverage, its spread, width and overlap against context size, and one query's p-values."""

import pandas as pd
from matplotlib.figure import Figure

from .config import COMMON, COMMON_QUICK, Config, make_run
from .figures import STYLES, Outputs, add_legend, new_figure, plot_metric
from .runs import METHODS, p_value_curve
from .sweep import Sweep

DEFAULTS = COMMON | {"n": (10, 20, 30, 50, 100, 200)}
QUICK = COMMON_QUICK | {"n": (20, 50)}


def run(config: Config, sweep: Sweep) -> Outputs:
    sizes = config["n"]
    table = sweep.table([make_run(method, config, n=n) for n in sizes for method in METHODS])
    figure, axes = new_figure(config, table, 2, 2)
    metrics = ("coverage", "coverage_spread", "width", "overlap")
    for ax, metric in zip(axes.flat, metrics, strict=True):
        plot_metric(ax, table, "n", metric, "context size n")
    add_legend(figure, columns=2)

    middle = config | {"n": sizes[len(sizes) // 2]}
    curves = sweep.table([make_run(method, middle) for method in METHODS], p_value_curve)
    return {
        "coverage": (table, figure),
        "coverage-p-values": (curves.explode(["z", "p_value"]), _plot_curves(middle, curves)),
    }


def _plot_curves(config: Config, curves: pd.DataFrame) -> Figure:
    figure, ((ax,),) = new_figure(config, curves, 1, 1)
    for curve in curves[curves["status"] == "ok"].itertuples():
        ax.step(curve.z, curve.p_value, where="mid", **STYLES[curve.method] | {"marker": ""})
    alpha, label = 1 - config["confidence"], curves["label"].iloc[0]
    ax.axhline(alpha, color="C3", linestyle=":", label=f"α = {alpha:.3g}")
    ax.axvline(label, color="grey", label="true label")
    half_range = 6 * config["noise"] + 0.1 * curves["z"].iloc[0][-1]
    ax.set(xlabel="candidate label z", ylabel="p-value")
    ax.set_xlim(label - half_range, label + half_range)
    add_legend(figure, columns=3)
    return figure
