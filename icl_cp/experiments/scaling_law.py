"""The law error = E + A/Nᵃ + B/Dᵇ for N parameters and D pretraining tasks, and its advice."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from torch.utils.flop_counter import FlopCounterMode

from ..model import LSA, build_model
from ..settings import TrainSettings
from ..tasks import seeded
from ..training import dense_loss

_HUBER_KNEE = 0.1  # in the logarithm of the error, so that a failed run does not steer the fit
_LARGEST_EXPONENT = 8.0


class Law(NamedTuple):
    E: float
    A: float
    a: float
    B: float
    b: float

    def error(self, parameters: Any, tasks: Any) -> Any:
        return self.E + self.A * (1 / parameters) ** self.a + self.B * (1 / tasks) ** self.b


class Advice(NamedTuple):
    layers: int
    parameters: int
    steps: int
    tasks: int
    predicted_error: float


@functools.cache
def step_cost(settings: TrainSettings) -> tuple[int, int]:
    """The model's parameters, and the counted FLOPs of one step's matrix products."""
    model = build_model(settings)
    assert isinstance(model, LSA)
    with FlopCounterMode(display=False) as counter:
        dense_loss(model, settings, seeded(0)).backward()
    return sum(weights.numel() for weights in model.parameters()), counter.get_total_flops()


def fit_law(runs: pd.DataFrame, start: Law | None = None) -> Law:
    """Fit the columns `parameters`, `tasks` and `error`, by a Huber loss on the logarithm."""
    sizes = np.log(runs[["parameters", "tasks"]].to_numpy(float))
    if len(np.unique(sizes, axis=0)) < len(Law._fields):
        raise ValueError("the law needs finished runs at five or more pairs of depth and budget")
    centre = sizes.mean(0)  # makes each coefficient nearly independent of its exponent
    log_n, log_d = (sizes - centre).T
    observed = np.log(runs["error"].to_numpy(float).clip(min=1e-6))

    def misfit(p: np.ndarray) -> np.ndarray:
        terms = np.logaddexp(p[1] - p[2] * log_n, p[3] - p[4] * log_d)
        return np.logaddexp(p[0], terms) - observed

    lower, upper = [-20, -30, 0, -30, 0], [1, 10, _LARGEST_EXPONENT, 10, _LARGEST_EXPONENT]
    if start is None:
        level = observed.mean() - 1
        starts = [[level, level, a, level, b] for a, b in itertools.product((0.5, 2.0), repeat=2)]
    else:
        log_a, log_b = np.log([start.A, start.B]) - centre * [start.a, start.b]
        starts = [[np.log(start.E), log_a, start.a, log_b, start.b]]
    options = {"bounds": (lower, upper), "loss": "huber", "f_scale": _HUBER_KNEE}
    fits = [least_squares(misfit, np.clip(p, lower, upper), **options) for p in starts]
    p = min(fits, key=lambda fit: fit.cost).x
    coefficients = np.exp([p[0], p[1] + p[2] * centre[0], p[3] + p[4] * centre[1]]).tolist()
    return Law(coefficients[0], coefficients[1], float(p[2]), coefficients[2], float(p[4]))


def bootstrap(runs: pd.DataFrame, law: Law, resamples: int, seed: int) -> list[Law]:
    """The law refitted to resamples of the runs. Those too few to fix a law are left out."""
    generator = np.random.default_rng(seed)
    samples = (runs.sample(frac=1, replace=True, random_state=generator) for _ in range(resamples))
    enough = len(Law._fields)
    return [
        fit_law(s, law) for s in samples if s.value_counts(["parameters", "tasks"]).size >= enough
    ]


def spend(law: Law, budget: float, settings: TrainSettings) -> Advice:
    """What `budget` FLOPs buy at the depth of `settings`."""
    parameters, steps = step_cost(settings)[0], affordable_steps(budget, settings)
    tasks = steps * settings.batch_size
    return Advice(settings.layers, parameters, steps, tasks, law.error(parameters, tasks))


def affordable_steps(budget: float, settings: TrainSettings) -> int:
    flops = step_cost(settings)[1]
    if not flops <= budget < np.inf:
        raise ValueError(
            f"a budget must be finite and pay for one step, which is {flops:.3g} FLOPs at"
            f" {settings.layers} layers; {budget:g} does not"
        )
    return int(budget // flops)


def best_size(law: Law, budget: float, settings: TrainSettings, depths: Iterable[int]) -> Advice:
    """The depth and the amount of data with the least predicted error for `budget` FLOPs."""
    options = (spend(law, budget, dataclasses.replace(settings, layers=depth)) for depth in depths)
    return min(options, key=lambda advice: advice.predicted_error)


def fitted_runs(table: pd.DataFrame) -> pd.DataFrame:
    return table[~table["held_out"] & (table["status"] == "ok")]


def advise(path: str | os.PathLike[str], budget: float) -> Advice:
    """The best model and data size for `budget` FLOPs, from a scaling.csv.

    It considers every depth up to the largest in that table.
    """
    table = pd.read_csv(path)
    if "held_out" not in table:
        raise ValueError(f"{path} is not a scaling.csv from `icl-cp reproduce scaling`")
    first = table.filter(regex="^train_").to_dict("records")[0]
    settings = TrainSettings(**{name.removeprefix("train_"): v for name, v in first.items()})
    depths = range(1, table["train_layers"].max() + 1)
    return best_size(fit_law(fitted_runs(table)), budget, settings, depths)
