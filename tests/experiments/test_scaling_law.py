import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from icl_cp.experiments.scaling_law import Law, best_size, bootstrap, fit_law, step_cost
from icl_cp.settings import TrainSettings

TRUTH = Law(E=0.02, A=30.0, a=0.9, B=40.0, b=0.6)


def runs_from(law, scatter=0.0):
    sizes = itertools.product(np.geomspace(100, 1e4, 6), np.geomspace(1e3, 1e6, 6))
    runs = pd.DataFrame(sizes, columns=["parameters", "tasks"])
    factors = np.random.default_rng(0).lognormal(sigma=scatter, size=len(runs))
    return runs.assign(error=law.error(runs["parameters"], runs["tasks"]) * factors)


def test_the_fit_recovers_a_known_law():
    assert fit_law(runs_from(TRUTH)) == pytest.approx(TRUTH, rel=1e-4)


def test_bootstrap_intervals_hold_the_known_law():
    runs = runs_from(TRUTH, scatter=0.05)
    lower, upper = np.quantile(bootstrap(runs, fit_law(runs), 100, 0), [0.025, 0.975], axis=0)
    assert (lower < TRUTH).all()
    assert (upper > TRUTH).all()
    assert upper[2] - lower[2] < 0.2


def test_too_few_sizes_are_refused():
    with pytest.raises(ValueError, match="five or more"):
        fit_law(runs_from(TRUTH)[:4])


def test_flops_are_counted_as_by_hand():
    n, size, batch = 10, 4, 8
    settings = TrainSettings(n=n, d=size - 1, layers=3, batch_size=batch)
    (small, fewer), (large, more) = step_cost(settings), step_cost(replace(settings, layers=4))
    assert (small, large) == (6 * size**2, 8 * size**2)
    # A layer has four matrix products and one of a row, and the backward pass doubles each.
    assert more - fewer == 3 * batch * 2 * (4 * size**3 + size**2)


def test_advice_fits_the_budget_and_grows_with_it():
    settings = TrainSettings(n=10, d=3, batch_size=8)
    small, large = (best_size(TRUTH, budget, settings, range(1, 25)) for budget in (1e6, 1e8))
    assert small.layers < large.layers
    assert small.tasks < large.tasks
    flops = step_cost(replace(settings, layers=large.layers))[1]
    assert large.steps * flops <= 1e8 < (large.steps + 1) * flops
    with pytest.raises(ValueError, match="pay for one step"):
        best_size(TRUTH, 10, settings, [1])
