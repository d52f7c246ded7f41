"""Interval quality against model size and data size, at fixed budgets of pretraining FLOPs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ..settings import TrainSettings
from .config import COMMON, Config, make_run
from .figures import Outputs, add_legend, log_x, new_figure
from .scaling_law import (
    Advice,
    Law,
    affordable_steps,
    best_size,
    bootstrap,
    fit_law,
    fitted_runs,
    spend,
    step_cost,
)
from .sweep import Sweep

# A cold start, since the gradient-descent weights make a deep model good before it sees any data.
DEFAULTS = {name: value for name, value in COMMON.items() if name != "steps"} | {
    "n": 20,
    "d": 10,
    "cold_start": True,
    "batch_size": 32,
    "queries": 20,
    "layers": (1, 2, 3, 4, 6, 8),
    "budgets": (4e8, 8e8, 1.6e9, 3.2e9),
    "held_out_budget": 6.4e9,
    "repeats": 3,
    "resamples": 300,
}
QUICK = {
    "d": 3,
    "contexts": 12,
    "layers": (1, 2, 4),
    "budgets": (4e6, 8e6),
    "held_out_budget": 1.6e7,
    "repeats": 2,
    "resamples": 10,
}


def run(config: Config, sweep: Sweep) -> Outputs:
    budget, depths = config["held_out_budget"], range(1, max(config["layers"]) + 1)
    if budget in config["budgets"]:
        raise ValueError(f"held_out_budget must not be one of the budgets, but {budget:g} is")
    if min(config["repeats"], config["resamples"]) < 1:
        raise ValueError("repeats and resamples must be at least 1")
    settings = _training(config, config["layers"][0])
    table = _measure(config, sweep, config["budgets"], config["layers"]).assign(held_out=False)
    if (table["status"] == "ok").sum() == 0:
        return {"scaling": (table, None)}
    law = fit_law(fitted_runs(table))
    advice = best_size(law, budget, settings, depths)
    test = _measure(config, sweep, [budget], sorted({*config["layers"], advice.layers}))
    table = pd.concat([table, test.assign(held_out=True)], ignore_index=True)
    table["predicted_error"] = law.error(table["parameters"], table["tasks"])
    table["advised"] = table["held_out"] & (table["train_layers"] == advice.layers)

    laws = [law, *bootstrap(fitted_runs(table), law, config["resamples"], config["seed"])]
    draws = pd.DataFrame(laws)
    # Where compute is proportional to N·D, the best N grows as this power of the budget.
    draws["size_exponent"] = draws["b"] / (draws["a"] + draws["b"])
    draws["advised_layers"] = [best_size(one, budget, settings, depths).layers for one in laws]
    draws["error_at_advice"] = [one.error(advice.parameters, advice.tasks) for one in laws]
    lower, upper = draws[1:].quantile(0.025), draws[1:].quantile(0.975)
    fit = pd.DataFrame({"estimate": draws.iloc[0], "lower": lower, "upper": upper})
    return {
        "scaling": (table, _plot(config, table, law, advice)),
        "scaling-fit": (fit.reset_index(names="quantity"), None),
    }


def _training(config: Config, layers: int) -> TrainSettings:
    settings = make_run("icl-probe", config, layers=layers).training
    assert settings is not None
    return settings


def _measure(
    config: Config, sweep: Sweep, budgets: Iterable[float], depths: Iterable[int]
) -> pd.DataFrame:
    """Train each depth on as many tasks as each budget pays for. All share one set of tests."""
    runs, costs = [], []
    for budget in budgets:
        for layers in depths:
            settings = _training(config, layers)
            (parameters, flops), steps = step_cost(settings), affordable_steps(budget, settings)
            for seed in range(settings.seed, settings.seed + config["repeats"]):
                training = replace(settings, steps=steps, seed=seed)
                runs.append(
                    replace(make_run("icl-probe", config, layers=layers), training=training)
                )
                costs.append((budget, steps * flops, parameters, steps * settings.batch_size))
    sizes = pd.DataFrame(costs, columns=["budget", "flops", "parameters", "tasks"])
    # Far from the labels, a deep raw network blows up and adds stray pieces to its set. They would
    # swamp the effect of model and data size, so the law is for the overlap near the oracle.
    return sweep.table(runs).join(sizes).eval("error = 1 - near_overlap")


def _plot(config: Config, table: pd.DataFrame, law: Law, advice: Advice) -> Figure:
    figure, ((curves, by_data, check),) = new_figure(config, table, 1, 3)
    figure.set_figheight(4.4)
    depths = range(min(config["layers"]), max(config["layers"]) + 1)
    for index, (budget, runs) in enumerate(table.groupby("budget")):
        held_out, color = runs["held_out"].any(), f"C{index}"
        label = f"{budget:.2g} FLOPs" + (" (held out)" if held_out else "")
        line = pd.DataFrame([spend(law, budget, _training(config, depth)) for depth in depths])
        style = {"color": color, "linestyle": "--" if held_out else "-", "linewidth": 1}
        dots = {"color": color, "markersize": 3, "alpha": 0.7}
        curves.plot(line["parameters"], line["predicted_error"], label=label, **style)
        curves.plot(runs["parameters"], runs["error"], "o", **dots)
        by_data.plot(line["tasks"], line["predicted_error"], **style)
        by_data.plot(runs["tasks"], runs["error"], "o", **dots)
        check.plot(runs["predicted_error"], runs["error"], "o", **dots)
    star = {"color": "black", "markersize": 11, "label": f"advice: {advice.layers} layers"}
    curves.plot(advice.parameters, advice.predicted_error, "*", **star)
    by_data.plot(advice.tasks, advice.predicted_error, "*", **star)
    ends = np.array([table["error"].min(), table["error"].max()])
    check.plot(ends, ends, color="grey", linewidth=0.8)
    curves.set(
        xlabel="parameters N (lines: the fitted law)",
        ylabel="1 − overlap near the oracle",
        yscale="log",
    )
    log_x(curves, sorted(fitted_runs(table)["parameters"].unique()))
    curves.tick_params("x", labelsize="small")
    by_data.set(xlabel="pretraining tasks D", xscale="log", yscale="log")
    check.set(xlabel="predicted", ylabel="measured", xscale="log", yscale="log")
    for axis in (curves.yaxis, by_data.yaxis, check.xaxis, check.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    add_legend(figure, columns=6)
    return figure
