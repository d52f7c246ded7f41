"""The search of the line against a dense scan, and what the default learner promises."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from icl_cp import ICLConformalRegressor
from icl_cp_kernels import gated_ranks, gated_sets
from icl_cp_kernels.gated import heads

from .tables import LABELS, far_out, table, with_suspects


def scan(x, y, x_query, k, side="both", weights=None):
    """How many kept labels are outside each query's set, and how many dropped ones are inside."""
    sets = gated_sets(x, y, x_query, [k], side=side, weights=weights)
    span, decades = (y.max() - y.min()).item(), np.geomspace(1e-12, 1e9, 100)
    bulk = y.min().item() + span * np.linspace(-1, 2, 400)
    z = np.concatenate([bulk, span * decades, -span * decades, [0], y])
    kept = (gated_ranks(x, y, x_query, torch.tensor(z), side=side, weights=weights) - 1 < k).numpy()
    inside = np.zeros_like(kept)
    np.logical_or.at(inside, sets.row, (sets.lower[:, None] <= z) & (z <= sets.upper[:, None]))
    return (kept & ~inside).sum(1), (inside & ~kept & (z != 0)).sum(1)  # ends close at 0


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(("n", "d", "noise"), [(9, 2, 0.5), (29, 6, 0.5), (59, 3, 0.02)])
def test_a_dense_scan_finds_no_kept_label_outside_the_set(n, d, noise, kind):
    x, y = table(n + 120, d, kind, noise=noise)
    missed, spare = scan(x[:n], y[:n], x[n:], 9 * (n + 1) // 10)
    assert missed.sum() == 0
    assert (spare > 0).mean() < 0.05


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_the_scan_agrees_on_each_side_and_level_with_weights(side, share):
    x, y = table(70, 3, "zeros")
    weights = torch.tensor(np.random.default_rng(0).uniform(0.5, 2, size=40))
    missed, spare = scan(x[:40], y[:40], x[40:], share * weights.sum().item(), side, weights)
    assert missed.sum() == 0
    assert (spare > 0).mean() < 0.05


def test_threads_give_the_same_sets_and_ranks(pool_submissions):
    x, y = table(70, 3, "skewed")

    def run_kernels():
        return *gated_sets(x[:40], y[:40], x[40:], [20, 37]), gated_ranks(x[:40], y[:40], x[40:], y)

    threaded = run_kernels()
    assert pool_submissions
    torch.set_num_threads(1)
    for found, expected in zip(threaded, run_kernels(), strict=True):
        assert_allclose(found, expected, rtol=1e-9)


def test_an_end_is_within_a_millionth_of_the_width_of_a_change_of_rank():
    x, y = table(90, 4, "signed")
    sets = gated_sets(x[:49], y[:49], x[49:], [45])
    step = 1e-6 * (sets.upper - sets.lower)
    z = np.column_stack(
        [sets.lower - step, sets.lower + step, sets.upper - step, sets.upper + step]
    )
    kept = gated_ranks(x[:49], y[:49], x[49:][sets.row], torch.tensor(z)) <= 45
    assert (kept == torch.tensor([False, True, True, False])).all()


@pytest.mark.parametrize("side", ["both", "upper"])
def test_a_bar_that_moves_fast_leaves_no_dropped_label_in_the_set(side):
    rng = np.random.default_rng(19)
    x = torch.tensor(rng.normal(size=(119, 3)))
    y = 10 ** (4 * x[:19, 0] + 1.2 * torch.tensor(rng.normal(size=19)))
    sets = gated_sets(x[:19], y, x[19:], [18], side=side)
    last = np.diff(sets.row, append=100) > 0
    z = torch.tensor(sets.upper[last, None] * [0.999, 1.001])
    kept = gated_ranks(x[:19], y, x[19:], z, side=side) <= 18
    assert (kept == torch.tensor([True, False])).all()


def test_labels_over_twenty_decades_lose_no_kept_label():
    n, rng = 29, np.random.default_rng(0)
    x = rng.normal(size=(n + 400, 2))
    y = np.exp(8 * x[:, 0] + 0.1 * rng.normal(size=len(x)))
    model = ICLConformalRegressor().fit(x[:n], y[:n])
    lower, upper = model.predict_interval(x[n:]).T
    kept = model.p_values(x[n:], y[n:, None])[:, 0] > 0.1001
    assert (lower < upper).all()
    assert np.median(upper / y[n:]) < 2  # as the noise is 10%
    assert ((lower <= y[n:]) & (y[n:] <= upper))[kept].all()


def test_a_prediction_far_below_the_largest_label_still_has_a_finite_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(199, 1))
    y = 10 ** (4 * x[:, 0] + 2 * rng.normal(size=199))
    model = ICLConformalRegressor().fit(x, y)
    assert np.isfinite(model.predict_interval(-np.arange(2.0, 12)[:, None], 0.99)).all()


def test_the_scan_agrees_where_the_bar_is_the_largest_score():
    x, y = table(139, 5, "signed", noise=0.02)
    x[99:] *= 3
    missed, spare = scan(x[:99], y[:99], x[99:], 99)
    assert missed.sum() == 0
    assert (spare > 0).mean() < 0.05


def covered_under_rotation(x, y, scaler=False):
    count = 0
    for row in range(len(y)):
        train, query = np.delete(x, row, 0), x[row : row + 1]
        if scaler:
            train, query = map(StandardScaler().fit(train).transform, (train, query))
        pieces = ICLConformalRegressor().fit(train, np.delete(y, row)).predict_set(query)[0]
        count += ((pieces[:, 0] <= y[row]) & (y[row] <= pieces[:, 1])).any()
    return count


@pytest.mark.parametrize("scaler", [False, True])
@pytest.mark.parametrize("kind", LABELS)
def test_the_rotation_test_is_exact(kind, scaler):
    x, y = table(30, 5, kind)
    assert covered_under_rotation(x.numpy(), y.numpy(), scaler) == 27


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("distinct", [4, 15])
def test_repeated_rows_never_fall_short(distinct, noise):
    x, y = table(distinct, 3, "skewed", noise=noise)
    rows = np.arange(30) % distinct
    assert covered_under_rotation(x.numpy()[rows], y.numpy()[rows]) >= 27


def intervals(x, y, new):
    return np.column_stack(ICLConformalRegressor().fit(x, y).predict(new, confidence_level=0.9))


@pytest.mark.parametrize("kind", ["signed", "skewed", "zeros"])
def test_results_ignore_order_other_queries_and_units(kind):
    x, y = (part.numpy() for part in table(70, 5, kind))
    expected, close = intervals(x[:40], y[:40], x[40:]), {"rtol": 0, "atol": 1e-5}
    assert_allclose(intervals(x[39::-1], y[39::-1], x[40:]), expected, **close)
    assert_allclose(intervals(x[:40], y[:40], x[47:48]), expected[7:8], **close)
    moved = x * [1e-150, 3, 1e200, 0.7, 1e3] + [0, -50, 0, 9, 1]
    for unit in (1e-200, 7, 1e200):
        assert_allclose(intervals(moved[:40], unit * y[:40], moved[40:]) / unit, expected, **close)


def test_a_huge_first_row_does_not_make_repeats_of_the_others():
    x, y = (part.numpy() for part in table(30, 1, "signed"))
    x[0], y[0] = 1e20, 1e3
    assert_allclose(intervals(x, y, x[:3]), intervals(x[::-1], y[::-1], x[:3]), rtol=1e-5)


@pytest.mark.parametrize("kind", ["skewed", "zeros", "counts"])
def test_intervals_are_finite_and_stay_at_or_above_zero_even_far_out(kind):
    x, y = (part.numpy() for part in table(129, 5, kind))
    new = np.concatenate([x[29:], 30 * x[29:], -1e6 * x[29:]])
    prediction, lower, upper = intervals(x[:29], y[:29], new).T
    assert ((lower >= 0) & (lower <= upper) & np.isfinite(upper) & (prediction >= 0)).all()


def test_a_far_row_gets_no_higher_piece_from_a_warp_that_the_others_reject():
    x, y = (part.numpy() for part in far_out(39))
    upper = intervals(x[:39], y[:39], x[39:])[0, 2]
    assert_allclose(upper, y[39], rtol=0.05)


@pytest.mark.parametrize("offset", [0, 20], ids=["signed", "positive"])
def test_on_a_clean_table_no_row_gets_a_piece_where_a_worse_head_would_put_it(offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(229, 4))
    x[29:] *= 2
    y = offset + x.sum(1) + 0.01 * rng.normal(size=229)
    assert np.diff(intervals(x[:29], y[:29], x[29:])[:, 1:]).max() < 0.15


@pytest.mark.parametrize("offset", [0, -10], ids=["positive", "signed"])
def test_the_rotation_test_is_exact_with_several_suspects(offset):
    x, y, _ = with_suspects(offset)
    assert covered_under_rotation(x.numpy(), y.numpy()) == 36


@pytest.mark.parametrize("tied", [False, True])
def test_the_rotation_test_is_exact_when_only_a_warp_explains_the_largest_label(tied):
    x, y = (part.numpy() for part in far_out(0, rows=30))
    y[: 1 + tied] = 3 * y[0]
    assert covered_under_rotation(x, y) == 27


def test_neighbouring_columns_of_a_spectrum_lend_each_other_strength():
    rng = np.random.default_rng(0)
    peaks = np.exp(-((np.linspace(0, 1, 400) - np.linspace(0.1, 0.9, 5)[:, None]) ** 2) / 0.02)
    amounts = rng.random((70, 5))
    x, y = amounts @ peaks + 0.5 * rng.normal(size=(70, 400)), amounts[:, 2]
    ordered, shuffled = (
        np.diff(intervals(view[:60], y[:60], view[60:])[:, 1:]).mean()
        for view in (x, rng.permutation(x, axis=1))
    )
    assert ordered < 0.9 * shuffled


def test_tied_largest_scores_let_no_interval_below_zero():
    x, y = np.zeros((19, 1)), np.arange(19.0) % 2
    assert intervals(x, y, x[:1])[0, 1] == 0


@pytest.mark.parametrize("label", [0.0, -3.0, 2.5e-7])
def test_constant_labels_give_that_label_alone(label):
    x = table(32, 3, "signed")[0].numpy()
    assert_allclose(intervals(x[:29], np.full(29, label), x[29:]), label, rtol=1e-12)


def test_waves_give_nearly_the_exact_kernels_widths(monkeypatch):
    x, y = (part.numpy() for part in table(460, 4, "signed", noise=0.2))
    exact = np.diff(intervals(x[:400], y[:400], x[400:])[:, 1:])
    monkeypatch.setattr(heads, "EXACT_TOKENS", 400)
    waves = np.diff(intervals(x[:400], y[:400], x[400:])[:, 1:])
    assert 0 < abs(waves.mean() / exact.mean() - 1) < 0.1


def test_widths_follow_the_noise_of_a_skewed_label():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(99, 2))
    y = np.exp(x[:, 0] + 0.2 * rng.normal(size=99))
    pipeline = make_pipeline(StandardScaler(), ICLConformalRegressor()).fit(x, y)
    ends = pipeline.predict([[-1, 0], [1, 0]], confidence_level=0.9)[1]
    assert_allclose(np.log(ends), [[-1.33, -0.67], [0.67, 1.33]], atol=0.15)
