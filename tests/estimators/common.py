"""Estimators, tables and checks that the estimators' tests share."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from icl_cp import ICLConformalRegressor, RidgeConformalRegressor, SplitRidgeConformalRegressor
from icl_cp.checkpoint import SHIPPED

LEARNERS = [name for name in SHIPPED if name != "auto"]
ESTIMATORS = {
    **{name: partial(ICLConformalRegressor, features=name) for name in LEARNERS},
    "ridge": RidgeConformalRegressor,
    "signed": lambda: RidgeConformalRegressor(residual="signed"),
    "split": SplitRidgeConformalRegressor,
}


def each_of(*names):
    """Run a test with `make` set to each named estimator's constructor."""
    return pytest.mark.parametrize("make", [ESTIMATORS[name] for name in names], ids=names)


every_estimator = each_of(*ESTIMATORS)
every_learner = each_of(*LEARNERS)
full_absolute = each_of(*LEARNERS, "ridge")


def table(n, d=3, m=5, seed=0):
    """Training rows x and y of a noisy linear task, and m more rows to predict."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n + m, d))
    y = x @ rng.normal(size=d) + rng.normal(size=n + m)
    return x[:n], y[:n], x[n:]


def holds(pieces, z):
    """Whether each z lies in one of a set's pieces."""
    z = np.asarray(z)[..., None]
    return ((pieces[:, 0] <= z) & (z <= pieces[:, 1])).any(-1)


def rotations(x, y):
    """For each row in turn: the others' x and y, then its own x and label."""
    rows = np.arange(len(y))
    for row in rows:
        others, own = _safe_indexing(x, np.delete(rows, row)), _safe_indexing(x, [row])
        yield others, np.delete(y, row), own, y[row]


def rotation(make, x, y, confidence_level=0.9):
    """Hold out each row in turn: how many labels lie in their set, and in their interval."""
    in_set = in_interval = 0
    for x_train, y_train, query, label in rotations(x, y):
        model = make().fit(x_train, y_train)
        ((lower, upper),) = model.predict_interval(query, confidence_level)
        in_set += holds(model.predict_set(query, confidence_level)[0], label)
        in_interval += lower <= label <= upper
    return in_set, in_interval


def rotated_calls(make, x, y, call, **columns):
    """`call(model, query, label, **own)` for each held-out row, given its groups or weights."""
    results = []
    for row, (x_train, y_train, query, label) in enumerate(rotations(x, y)):
        others = {name: np.delete(values, row) for name, values in columns.items()}
        own = {name: values[[row]] for name, values in columns.items()}
        results.append(call(make().fit(x_train, y_train, **others), query, label, **own))
    return np.array(results)


def rotated_ranks(make, x, y):
    """Each row's rank at its own label, sorted. Symmetric, distinct scores give 1, 2, … N."""

    def p_value(model, query, label):
        if isinstance(model, Pipeline):
            model, query = model[-1], model[:-1].transform(query)
        return model.p_values(query, [label]).item()

    return sorted(np.rint(len(y) * (1 - rotated_calls(make, x, y, p_value))) + 1)


def mixed_table(rows, seed=0):
    """Text with a rare and a lone category, dates, flags, counts and gaps, and labels."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": rng.normal(70, 20, rows).round(1),
            "rooms": pd.array(rng.integers(1, 6, rows), dtype="Int64"),
            "side": [*rng.choice(["north", "south", "west"], rows - 3), "east", "east", "roof"],
            "listed": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=rows), "D"),
            "lift": rng.random(rows) < 0.5,
        }
    )
    y = frame["area"] + 30 * (frame["side"] == "south") + 5 * rng.normal(size=rows)
    for name, share in {"area": 0.15, "rooms": 0.05, "side": 0.1, "listed": 0.1}.items():
        frame.loc[rng.choice(rows - 3, round(share * rows), replace=False), name] = None
    return frame, y.to_numpy()


def run_page(name):
    """Run the Python examples of a page of the docs, and return their variables."""
    page, names = (Path(__file__).parents[2] / "docs" / name).read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return names
