"""One pretrained model on tasks whose input range, weight scale or noise has changed."""

from dataclasses import replace

from .config import COMMON, COMMON_QUICK, Config, make_run
from .figures import Outputs, add_legend, new_figure, plot_metric
from .sweep import Sweep

DEFAULTS = COMMON | {"factors": (0.25, 0.5, 1.0, 1.5, 2.0, 4.0)}
QUICK = COMMON_QUICK | {"factors": (1.0, 4.0)}

_SHIFTS = {"input_scale": "input range", "weight_scale": "weight scale", "noise": "noise"}


def run(config: Config, sweep: Sweep) -> Outputs:
    pretrained = make_run("icl-probe", config)
    runs, shifts = [], []
    for name in _SHIFTS:
        for factor in config["factors"]:
            oracle = make_run("ridge-full", config, **{name: factor * config[name]})
            raw = replace(pretrained, evaluation=oracle.evaluation)
            runs += [raw, replace(raw, standardize=True), oracle]
            shifts += [(name, factor)] * 3
    table = sweep.table(runs)
    table[["shifted", "factor"]] = shifts

    figure, axes = new_figure(config, table, 3, 3)
    lines = table.assign(method=table["method"].mask(table["standardize"], "standardized"))
    for column, (name, label) in zip(axes.T, _SHIFTS.items(), strict=True):
        for ax, metric in zip(column, ("coverage", "width_ratio", "overlap"), strict=True):
            rows = lines[lines["shifted"] == name]
            plot_metric(ax, rows, "factor", metric, f"{label}, over that of pretraining")
    for first, *others in axes:
        for ax in others:
            ax.sharey(first)
        first.autoscale(axis="y")
    axes[1, 0].set_yscale("log")
    add_legend(figure)
    return {"shift": (table, figure)}
