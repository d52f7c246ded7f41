"""Coverage and width against the number of inputs, with a model trained for each."""

from .config import COMMON, COMMON_QUICK, Config, make_run
from .figures import Outputs, add_legend, new_figure, plot_metric
from .runs import METHODS
from .sweep import Sweep

DEFAULTS = COMMON | {"n": 100, "d": (1, 2, 5, 10, 20, 40)}
QUICK = COMMON_QUICK | {"n": 50, "d": (2, 5)}


def run(config: Config, sweep: Sweep) -> Outputs:
    table = sweep.table([make_run(method, config, d=d) for d in config["d"] for method in METHODS])
    figure, axes = new_figure(config, table, 1, 3)
    for ax, metric in zip(axes.flat, ("coverage", "width", "overlap"), strict=True):
        plot_metric(ax, table, "d", metric, "input dimension d")
    add_legend(figure)
    return {"dimension": (table, figure)}
