"""What every estimator promises: shapes, invariances, and scikit-learn's conventions."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from icl_cp import RidgeConformalRegressor
from icl_cp.estimators import TooFewRowsWarning

from .common import (
    ESTIMATORS,
    LEARNERS,
    each_of,
    every_estimator,
    full_absolute,
    holds,
    rotation,
    table,
)


@parametrize_with_checks([make() for make in ESTIMATORS.values()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@full_absolute
@pytest.mark.parametrize(("rows", "level", "covered"), [(20, 0.9, 18), (21, 0.9, 19), (7, 0.8, 6)])
def test_rotation(make, rows, level, covered):
    x, y, _ = table(rows)
    assert rotation(make, x, y, level) == (covered, covered)


def test_rotation_with_signed_residuals_misses_two_rows_a_tail():
    x, y, _ = table(40)
    assert rotation(ESTIMATORS["signed"], x, y) == (36, 36)


@each_of(*LEARNERS, "ridge", "signed")
@pytest.mark.parametrize("seed", range(3))
def test_rotation_keeps_tied_rows(make, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(2, size=(24, 2)), 0.1 * rng.integers(3, size=24) + 0.7
    assert min(rotation(make, x, y, 0.75)) >= 18


@every_estimator
def test_several_levels_match_one_at_a_time(make):
    x, y, new = table(60)
    model, levels = make().fit(x, y), [0.9, 0.5, 0.9, 0.8]
    prediction, intervals = model.predict_with_interval(new, levels)
    assert intervals.shape == (5, 2, 4)
    assert_allclose(prediction, model.predict(new), atol=1e-6)
    sets = model.predict_set(new, levels)
    for column, level in enumerate(levels):
        assert_allclose(intervals[..., column], model.predict_interval(new, level), atol=1e-6)
        hulls = [[row[column][0, 0], row[column][-1, 1]] for row in sets]
        assert_array_equal(hulls, intervals[..., column])
    assert model.predict_interval(new, [0.9]).shape == (5, 2, 1)


@every_estimator
def test_an_unsupported_level_leaves_the_others_finite(make):
    x, y, new = table(40)
    model = make().fit(x, y)
    with pytest.warns(TooFewRowsWarning, match="0.999"):
        intervals = model.predict_interval(new, [0.999, 0.8, 0.99])
    assert np.isinf(intervals[..., [0, 2]]).all()
    assert_allclose(intervals[..., 1], model.predict_interval(new, 0.8))


@every_estimator
def test_sets_hold_the_labels_whose_p_value_exceeds_alpha(make):
    x, y, new = table(39)
    model, z = make().fit(x, y), np.linspace(-8, 8, 301)
    p = model.p_values(new, z)
    assert_array_equal([holds(pieces, z) for pieces in model.predict_set(new, 0.8)], p > 0.2)
    assert_array_equal(model.p_values(new, np.tile(z, (5, 1))), p)


@every_estimator
def test_results_ignore_row_order_and_the_other_queries(make):
    x, y, new = table(50)
    expected = make().fit(x, y).predict_interval(new)
    model = make().fit(x[::-1], y[::-1])
    assert_allclose(model.predict_interval(new[::-1]), expected[::-1], atol=1e-6)
    beside_an_outlier = model.predict_interval(np.vstack([new[0], [1e6, 0, 0]]))
    assert_allclose(beside_an_outlier[0], expected[0], atol=1e-6)


@every_estimator
def test_results_ignore_the_columns_offsets(make):
    x, y, new = table(50)
    moved = make().fit(x + 1e8, y).predict_interval(new + 1e8)
    assert_allclose(moved, make().fit(x, y).predict_interval(new), atol=1e-5)


@every_estimator
def test_chunks_join_up(make, monkeypatch):
    x, y, new = table(40, m=7)
    model, z = make().fit(x, y), np.linspace(-5, 5, 28).reshape(7, 4)
    intervals, p = model.predict_interval(new, [0.5, 0.8]), model.p_values(new, z)
    monkeypatch.setattr("icl_cp.estimators.base.CHUNK_ELEMENTS", 3 * (32 + 3))  # three rows
    assert_allclose(model.predict_interval(new, [0.5, 0.8]), intervals, atol=1e-6)
    assert_array_equal(model.p_values(new, z), p)


@every_estimator
def test_no_queries(make):
    x, y, new = table(40, m=0)
    model = make().fit(x, y)
    assert model.predict(new).shape == (0,)
    assert model.predict_interval(new, [0.8, 0.9]).shape == (0, 2, 2)
    assert model.predict_set(new) == []
    assert model.p_values(new, [1.0, 2.0]).shape == (0, 2)
    assert model.p_values(x, []).shape == (40, 0)


@every_estimator
def test_a_fit_outlives_its_inputs_and_a_pickle(make):
    x, y, new = table(40)
    model = make().fit(x, y)
    expected = model.predict_interval(new)
    x[:], y[:] = 0, 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_interval(new), expected)


@every_estimator
def test_data_frames_match_arrays(make):
    x, y, new = table(40)
    model = make().fit(pd.DataFrame(x, columns=list("abc")), pd.Series(y))
    intervals = model.predict_interval(pd.DataFrame(new, columns=list("abc")))
    assert_allclose(intervals, make().fit(x, y).predict_interval(new), atol=1e-6)


def test_a_failed_fit_leaves_no_stale_model():
    x, y, new = table(30)
    model = RidgeConformalRegressor().fit(x, y)
    with pytest.raises(ValueError, match="X has 30 rows but y has 29"):
        model.fit(x, y[1:])
    with pytest.raises(NotFittedError):
        model.predict_interval(new)


def test_a_pickle_of_the_first_release_asks_for_a_new_fit():
    x, y, new = table(30)
    model = RidgeConformalRegressor().fit(x, y)
    stored = ["ridge_", "n_scores_", "tails_", "n_features_in_", *model.get_params()]
    model.__dict__ = {name: getattr(model, name) for name in stored}
    for call in (model.predict, model.predict_interval):
        with pytest.raises(NotFittedError, match="call fit again"):
            call(new)
    assert model.fit(x, y).predict_interval(new).shape == (5, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_answers_after_its_parent_has():
    code = f"""
import os, signal, numpy as np, torch
from icl_cp import ICLConformalRegressor
torch.set_num_threads(2)
x = np.random.default_rng(0).normal(size=(320, 8))
def answers():
    models = (ICLConformalRegressor(features=name).fit(x[20:], x[20:, 0]) for name in {LEARNERS})
    return np.array([model.predict_interval(x[:20]) for model in models])
expected = answers()
if not os.fork():
    signal.alarm(60)
    os._exit(int(not np.allclose(answers(), expected)))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_the_package_does_not_import_torch():
    code = "import sys, icl_cp, icl_cp.progress; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
