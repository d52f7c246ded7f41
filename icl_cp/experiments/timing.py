"""Seconds from a context to the intervals of all its queries, against context size.

Timings belong to a machine and its load, so they are taken one at a time and never reused.
"""

import os
import platform
from collections.abc import Callable

import pandas as pd
import torch

from .. import conformal
from ..progress import track
from ..ridge import refit_ranks
from ..timing import measure
from .config import COMMON, Config, make_run
from .figures import Outputs, add_legend, log_x, new_figure
from .runs import Run, icl_ranks, ridge_regressor
from .sweep import Sweep

DEFAULTS = {
    name: value for name, value in COMMON.items() if name not in ("contexts", "set_queries")
}
DEFAULTS |= {"n": (25, 50, 100, 200, 400), "steps": 300, "queries": 50, "seconds": 0.3}
QUICK = {"n": (25, 100), "steps": 20, "queries": 4, "candidates": 128, "seconds": 0.01}

# The poster's table is for 100 context points. It names no hardware, query count or grid.
_POSTER_N = 100
_POSTER_SECONDS = {"ICL, PyTorch": 0.32, "ridge, refit at each z": 0.42, "ridge split": 0.41}


def run(config: Config, sweep: Sweep) -> Outputs:
    machine = {
        "threads": torch.get_num_threads(),
        "cores": os.cpu_count(),
        "platform": platform.platform(),
        "torch": torch.__version__,
    }
    rows = []
    for n in track(config["n"], "Timing"):
        icl = make_run("icl-probe", config, n=n, contexts=2)
        for method, call in interval_calls(icl).items():
            timing = measure(call, seconds=config["seconds"])  # the warm-up call trains the model
            seconds = {"seconds": timing.median, "lower": timing.lower, "upper": timing.upper}
            poster = {"poster_seconds": _POSTER_SECONDS.get(method) if n == _POSTER_N else None}
            rows.append(icl.columns() | machine | {"method": method} | seconds | poster)
    table = pd.DataFrame(rows).drop(columns=["contexts", "set_queries"])

    figure, ((ax,),) = new_figure(config, table, 1, 1)
    figure.set_figheight(4.5)
    for method, line in table.groupby("method", sort=False):
        ax.plot(line["n"], line["seconds"], "o-", markersize=4, label=method)
        ax.fill_between(line["n"], line["lower"], line["upper"], alpha=0.2)
    ax.set(xlabel="context size n", ylabel="seconds (median and quartiles)", yscale="log")
    log_x(ax, config["n"])
    add_legend(figure, columns=3)
    return {"timing": (table, figure)}


def interval_calls(icl: Run) -> dict[str, Callable[[], object]]:
    """Each method, as a call that goes from the first context to its queries' intervals."""
    evaluation, n = icl.evaluation, icl.evaluation.n
    tasks, level = evaluation.tasks(), evaluation.confidence
    x, y, x_query, z = tasks.x[0, :n], tasks.y[0, :n], tasks.x[0, n:], evaluation.grid()
    noise = float(tasks.noise[0])
    penalty = ridge_regressor("ridge-full", noise, evaluation).penalty

    def on_grid(ranks: torch.Tensor) -> object:
        return conformal.grid_intervals(ranks, z, level, n)

    def refit() -> object:
        x_, y_, x_query_, z_ = (tensor.to(icl.device) for tensor in (x, y, x_query, z))
        return on_grid(refit_ranks(x_, y_, x_query_, z_, penalty))

    def estimator(method: str) -> object:
        ridge = ridge_regressor(method, noise, evaluation).fit(x.numpy(), y.numpy())
        return ridge.predict_interval(x_query.numpy(), level)

    return {
        "ICL, PyTorch": lambda: on_grid(icl_ranks(icl, x, y, x_query, z, backend="reference")),
        "ridge, refit at each z": refit,
        "ridge split": lambda: estimator("ridge-split"),
        "ICL, fused kernel": lambda: on_grid(icl_ranks(icl, x, y, x_query, z)),
        "ridge, exact": lambda: estimator("ridge-full"),
    }
