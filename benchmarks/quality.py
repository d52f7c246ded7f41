"""Coverage, width and overlap with the oracle, on independent linear tasks."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats

from icl_cp import metrics

from .cases import NOISE, linear_task, size
from .methods import CONFIDENCE, Array, estimator, get_method

# A method, n and d. Where N is a multiple of 10, exact coverage is the nominal 90%.
_JOBS = [(method, 49, 5) for method in ("gated", "linear", "smooth", "ridge", "split")]
_JOBS += [("gated", n, d) for n, d in ((19, 2), (29, 60), (100, 10), (299, 30))]
QUALITY_JOBS = {f"{method}:n={n},d={d}": (method, n, d) for method, n, d in _JOBS}
_TASKS = {"smoke": 40, "default": 500, "full": 5_000}
_FALSE_ALARM = 1e-3


class Quality(NamedTuple):
    """Means over the tasks, each with its standard error."""

    coverage: float
    coverage_error: float
    width: float
    width_error: float
    excess: float  # width over the oracle's
    excess_error: float
    overlap: float  # intersection over union with the oracle's interval
    overlap_error: float
    tasks: int


@functools.cache
def measure_quality(job: str) -> Quality:
    """Raises AssertionError if the method covers too little."""
    name, n, d = QUALITY_JOBS[job]
    method, tasks = get_method(name), _tasks(n, d)
    intervals = np.concatenate([method(x[:n], y[:n], x[n:]) for x, y in tasks])
    labels = np.array([y[n] for _, y in tasks])
    covered = metrics.covered(labels, intervals)
    check_coverage(int(covered.sum()), len(tasks))
    ends = np.stack([intervals, _oracle(n, d)])
    shared = ends[..., 1].min(0) - ends[..., 0].max(0)
    overlap = shared.clip(0) / (ends[..., 1].max(0) - ends[..., 0].min(0))
    widths, oracle_widths = np.diff(ends)[..., 0]
    columns = (covered.astype(float), widths, widths / oracle_widths, overlap)
    return Quality(*(float(f(c)) for c in columns for f in (np.mean, stats.sem)), len(tasks))


def check_coverage(covered: int, tasks: int) -> None:
    """Each task has one query, so a valid method's count is at least binomial."""
    bound = int(stats.binom.ppf(_FALSE_ALARM, tasks, CONFIDENCE))
    if covered < bound:
        raise AssertionError(f"covered {covered} of {tasks}, below the binomial bound of {bound}")


@functools.cache
def _tasks(n: int, d: int) -> list[tuple[Array, Array]]:
    generator = torch.Generator().manual_seed(0)
    tasks = (linear_task(n + 1, d, generator) for _ in range(_TASKS[size()]))
    return [(x.double().numpy(), y.double().numpy()) for x, y in tasks]


@functools.cache
def _oracle(n: int, d: int) -> Array:
    """Full CP with ridge at λ = σ²/γ², the Bayes predictor for these tasks."""
    options = {"penalty": NOISE**2 * d, "fit_intercept": False}
    ridge = functools.partial(estimator, "RidgeConformalRegressor", **options)
    return np.concatenate([ridge(x[:n], y[:n], x[n:]) for x, y in _tasks(n, d)])
