"""Exact ridge against refitting and against online-cp, and the split baseline."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from icl_cp import RidgeConformalRegressor, SplitRidgeConformalRegressor, conformal
from icl_cp.ridge import refit_ranks

from .common import holds, rotation, table


def refit(x, y, new, z, penalty):
    return refit_ranks(*(torch.tensor(array) for array in (x, y, new, z)), penalty).numpy()


def assert_matches_refitting(x, y, new, penalty, levels):
    """Compare on a grid over the whole line, and just inside and outside every end."""
    model = RidgeConformalRegressor(penalty, fit_intercept=False).fit(x, y)
    sets = model.predict_set(new, levels)
    for query, row in zip(new[:, None], sets, strict=True):
        ends = np.concatenate(row).ravel()
        ends = ends[np.isfinite(ends)]
        grid = 3 * np.tan(np.linspace(-1.57, 1.57, 100))
        z = np.concatenate([grid, ends * (1 - 1e-6), ends * (1 + 1e-6)])
        ranks = refit(x, y, query, z, penalty)
        assert_array_equal(model.p_values(query, z), conformal.p_values(ranks, len(y)))
        for level, pieces in zip(levels, row, strict=True):
            assert (np.diff(pieces.ravel()) >= 0).all()
            assert_array_equal(holds(pieces, z), ranks[0] <= conformal.max_rank(level, len(y)))
    return sets


@pytest.mark.filterwarnings("ignore::icl_cp.estimators.TooFewRowsWarning")
@given(
    n=st.sampled_from([1, 2, 9, 30, 300]),
    d=st.sampled_from([1, 3, 17, 40]),
    penalty=st.sampled_from([0.01, 1.0, 100.0]),
    distance=st.sampled_from([1, 5, 300]),
    seed=st.integers(0, 999),
)
def test_exact_ridge_matches_refitting(n, d, penalty, distance, seed):
    x, y, new = table(n, d, m=2, seed=seed)
    assert_matches_refitting(x, y, distance * new, penalty, [0.1, 0.5, 0.52, 0.9])


def test_far_queries_have_sets_in_pieces():
    x, y, new = table(15, m=40)
    sets = assert_matches_refitting(x, y, 8 * new, 0.1, [0.5, 0.8])
    bounded = [pieces for row in sets for pieces in row if np.isfinite(pieces).all()]
    assert any(len(pieces) > 1 for pieces in bounded)
    assert len(bounded) < 80


def test_many_queries_on_threads_keep_their_pieces(pool_submissions):
    x, y, new = table(40, d=10, m=2000)
    model = RidgeConformalRegressor(0.1).fit(x, y)
    threaded = model.predict_set(8 * new)
    start, stop = pool_submissions[0]
    assert any(len(pieces) > 1 for pieces in threaded[start:stop])
    torch.set_num_threads(1)
    expected = model.predict_set(8 * new)
    assert list(map(len, threaded)) == list(map(len, expected))
    assert_allclose(np.concatenate(threaded), np.concatenate(expected))


@pytest.mark.parametrize("d", [3, 30])
def test_the_intercept_matches_refitting_scikit_learn(d):
    x, y, new = table(19, d, m=1)
    x, y, z = x + 1, y + 5, np.linspace(-10, 20, 40)
    rows = np.vstack([x, new])
    labels = np.vstack([np.tile(y[:, None], len(z)), z])
    scores = abs(labels - Ridge(2.0).fit(rows, labels).predict(rows))
    model = RidgeConformalRegressor(2.0).fit(x, y)
    assert_allclose(model.p_values(new, z)[0], (scores >= scores[-1]).mean(0))
    assert_allclose(model.predict(new), Ridge(2.0).fit(x, y).predict(new))


@pytest.mark.parametrize(
    ("n", "d", "distance"), [(25, 3, 1), (200, 8, 1), (40, 100, 1), (30, 3, 9)]
)
def test_signed_ridge_matches_online_cp(n, d, distance):
    online_cp = pytest.importorskip("online_cp")
    x, y, new = table(n, d, m=20)
    peer = online_cp.ConformalRidgeRegressor(a=0.5, warnings=False)
    peer.learn_initial_training_set(x, y)
    theirs = [peer.predict(row, epsilon=0.1, bounds="both") for row in distance * new]
    ours = RidgeConformalRegressor(0.5, False, "signed").fit(x, y).predict_interval(distance * new)
    assert_allclose(ours, [(interval.lower, interval.upper) for interval in theirs], rtol=1e-7)


@pytest.mark.parametrize("kind", ["wide", "collinear", "mixed units"])
def test_rotation_where_the_normal_equations_fail(kind):
    x, y, _ = table(20, d=50)
    columns = {
        "wide": 1e8 * x,
        "collinear": 1e8 * np.hstack([x[:, :3], x[:, :3]]),
        "mixed units": x[:, :3] * [1e17, 1, 1e-3],
    }[kind]
    in_set, in_interval = rotation(RidgeConformalRegressor, columns, y, 0.8)
    assert in_set == 16 <= in_interval


def test_no_penalty_is_least_squares_and_needs_independent_columns():
    x, y, new = table(30)
    prediction = RidgeConformalRegressor(0, False).fit(x, y).predict(new)
    assert_allclose(prediction, new @ np.linalg.lstsq(x, y)[0])
    with pytest.raises(ValueError, match=r"column 3 of X .* raise the penalty"):
        RidgeConformalRegressor(0).fit(np.hstack([x, x]), y)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (RidgeConformalRegressor, "penalty", -1),
        (RidgeConformalRegressor, "penalty", np.nan),
        (RidgeConformalRegressor, "residual", "squared"),
        (SplitRidgeConformalRegressor, "calibration_fraction", 50),
        (SplitRidgeConformalRegressor, "random_state", "one"),
    ],
)
def test_a_bad_parameter_is_named(kind, name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        kind(**{name: value}).fit(*table(30)[:2])


def test_refitting_takes_task_axes_and_per_query_grids():
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 3, 9, 2), (2, 3, 9), (2, 3, 4, 2), (2, 3, 4, 5)
    tensors = [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]
    ranks = refit_ranks(*tensors, 1.0)
    assert (ranks.shape, ranks.dtype) == ((2, 3, 4, 5), torch.int32)
    assert torch.equal(ranks[1, 2], refit_ranks(*(tensor[1, 2] for tensor in tensors), 1.0))


def test_split_fits_on_the_rows_that_it_does_not_calibrate_on():
    x, y, new = table(41)
    model = SplitRidgeConformalRegressor().fit(x, y)
    held = model.calibration_rows_
    ridge = Ridge().fit(np.delete(x, held, 0), np.delete(y, held))
    half_width = np.sort(abs(y[held] - ridge.predict(x[held])))[19]  # ⌈0.9 × 22⌉ = 20 of 21
    expected = ridge.predict(new)[:, None] + [-half_width, half_width]
    assert_allclose(model.predict_interval(new), expected)


def test_the_split_does_not_favour_any_rank_of_the_label():
    rng, held = np.random.default_rng(0), np.zeros(10)
    for _ in range(400):
        y = np.sort(rng.normal(size=10))
        held[SplitRidgeConformalRegressor().fit(y[:, None], y).calibration_rows_] += 1
    assert (abs(held - 200) < 40).all()  # four standard deviations
