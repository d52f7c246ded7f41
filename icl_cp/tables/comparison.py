"""Baselines on raw rows, and methods' coverage, width and time on the same random splits."""

import time
from collections.abc import Callable
from statistics import median_low
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .. import metrics
from ..frame import Frame
from ..learners.limits import GATED
from ..progress import track, track_parts

# From training rows, their labels, new rows and a level, to rows that end in lower and upper.
Intervals = Callable[[pd.DataFrame, np.ndarray, pd.DataFrame, float], np.ndarray]
# One method on one split: the positions of the test rows, their results, and the seconds taken.
Trial = tuple[np.ndarray, np.ndarray, float]


class Plan(NamedTuple):
    confidence: float
    splits: int
    train_rows: int
    test_rows: int
    seed: int


class Score(NamedTuple):
    method: str
    coverage: float
    coverage_lower: float  # a 95% confidence interval
    coverage_upper: float
    median_width: float
    seconds: float  # the median time to encode, fit and predict one split


class OnNumbers:
    """Runs a method that takes only numbers, once for each training matrix of the frame."""

    def __init__(self, method: Callable[..., np.ndarray]) -> None:
        self.method = method

    def fit(self, train: pd.DataFrame, y: np.ndarray) -> Self:
        GATED.check_size(*train.shape)
        self.frame_, self.y_ = Frame(train, GATED.max_columns(len(train))), y
        return self

    def predict(self, new: pd.DataFrame, level: float) -> list[np.ndarray]:
        """The columns of the method's results."""
        groups = ((group, len(group.rows)) for group in self.frame_.groups(self.frame_.read(new)))
        steps = track_parts(groups, "Predicting", len(new))
        rows, results = zip(
            *((i, self.method(x, self.y_, q, level)) for i, x, q in steps), strict=True
        )
        return list(np.concatenate(results)[np.concatenate(rows).argsort()].T)


def compare(
    methods: dict[str, Intervals], features: pd.DataFrame, y: np.ndarray, plan: Plan
) -> dict[str, list[Trial]]:
    generator = np.random.default_rng(plan.seed)
    trials = {name: list[Trial]() for name in methods}
    for _ in track(range(plan.splits), "Comparing"):
        rows = generator.choice(len(y), plan.train_rows + plan.test_rows, replace=False)
        train, test = np.split(rows, [plan.train_rows])
        split = features.iloc[train], y[train], features.iloc[test]
        for name, method in methods.items():
            start = time.perf_counter()
            results = method(*split, plan.confidence)
            trials[name].append((test, results, time.perf_counter() - start))
    return trials


def score(name: str, trials: list[Trial], y: np.ndarray) -> Score:
    covered = np.array([metrics.covered(y[test], results[:, -2:]) for test, results, _ in trials])
    width = float(np.median([metrics.widths(results[:, -2:]) for _, results, _ in trials]))
    seconds = median_low(trial[2] for trial in trials)  # leaves out a first call that compiles
    return Score(name, *metrics.coverage_over_splits(covered), width, seconds)
