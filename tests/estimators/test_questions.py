"""Bounds, distributions, groups and weights."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from icl_cp import ICLConformalRegressor, RidgeConformalRegressor, plots
from icl_cp.estimators import TooFewRowsWarning

from .common import ESTIMATORS, every_learner, holds, mixed_table, rotated_calls, run_page, table

SITES = np.array(["north"] * 9 + ["south"] * 5 + ["west"] * 4)


def centred(signed=lambda x, labels: labels - labels.mean(1, keepdim=True)):
    """A quick learner whose answers can be worked out by hand."""
    return ICLConformalRegressor(
        SimpleNamespace(scores=lambda x, labels: signed(x, labels).abs(), signed_scores=signed)
    )


def in_set(level):
    return lambda model, query, label, **own: holds(
        model.predict_set(query, level, **own)[0], label
    )


@every_learner
def test_rotation_of_bounds(make):
    def covered(model, query, label):
        lower, upper = (model.predict_bound(query, 0.8, side)[0] for side in ("lower", "upper"))
        return lower <= label, label <= upper

    x, y, _ = table(12, d=1)
    assert rotated_calls(make, x, y, covered).sum(0).tolist() == [10, 10]


@every_learner
def test_rotation_of_the_signed_ranks_is_a_permutation(make):
    def signed_rank(model, query, label):
        (batch,) = model._batches(model._queries(query, None, None, "upper"))
        return 1 + batch.solver.mass_below(batch.x, np.array([[label]])).item()

    assert sorted(rotated_calls(make, *mixed_table(20), signed_rank)) == list(range(1, 21))


@every_learner
def test_rotation_within_each_group(make):
    x, y, _ = table(18, d=1)
    y *= np.where(SITES == "south", 10, 1)
    covered = rotated_calls(make, x, y, in_set(0.7), groups=SITES)
    for site, size in zip(*np.unique(SITES, return_counts=True), strict=True):
        assert covered[site == SITES].sum() == math.ceil(0.7 * size)


@every_learner
@pytest.mark.filterwarnings("ignore::icl_cp.estimators.TooFewRowsWarning")
@pytest.mark.parametrize("groups", [{}, {"groups": SITES == "north"}], ids=["alone", "with groups"])
def test_rotation_covers_the_weighted_share_and_no_row_more(make, groups):
    x, y, _ = table(18, d=1)
    weights = np.exp(np.abs(y - y.mean()) / 2)  # heavy where a plain set misses
    covered = rotated_calls(make, x, y, in_set(0.7), weights=weights, **groups)
    for rows in [SITES == "north", SITES != "north"] if groups else [np.full(18, True)]:
        kept, needed = weights[rows & covered], 0.7 * weights[rows].sum()
        assert needed <= kept.sum() < needed + kept.max()


def test_weights_restore_coverage_under_a_covariate_shift():
    # The new rows come from N(1, 1), not N(0, 1), which is where the noise is large.
    rng, plain, weighted = np.random.default_rng(0), [], []
    for _ in range(60):
        x = rng.normal(size=(170, 1)) + (np.arange(170) >= 150)[:, None]
        y, ratio = x[:, 0] + np.exp(x[:, 0]) * rng.normal(size=170), np.exp(x[:, 0])
        for covered, old, new in [(plain, None, None), (weighted, ratio[:150], ratio[150:])]:
            model = ESTIMATORS["linear"]().fit(x[:150], y[:150], weights=old)
            covered.append(model.p_values(x[150:], y[150:, None], weights=new) > 0.1)
    assert np.mean(plain) < 0.75
    assert 0.88 < np.mean(weighted) < 0.95


def test_bounds_and_the_cdf_are_order_statistics_where_the_learner_ignores_x():
    x, y, new = np.zeros((19, 1)), np.arange(1.0, 20), np.zeros((1, 1))
    model = centred().fit(x, y)
    assert_allclose(model.predict_bound(new, [0.9, 0.5]), [[18, 10]], rtol=1e-5)
    assert_allclose(model.predict_bound(new, 0.95, "lower"), [1], rtol=1e-4)
    assert_allclose(20 * model.predict_cdf(new, [99, 3, 2.5, -5]), [[19.5, 3.5, 2.5, 0.5]])
    model.fit(x, y, groups=y % 2, weights=y)  # the even rows weigh 90
    own = {"groups": [0], "weights": [10]}
    assert_allclose(model.predict_bound(new, 0.55, **own), [14], rtol=1e-5)
    assert_allclose(model.predict_cdf(new, [5], **own), [[(2 + 4 + 10 / 2) / 100]])


@every_learner
def test_the_cdf_rises_and_agrees_with_the_bounds(make):
    x, y, new = table(39, d=2, m=4)
    model, levels = make().fit(x, y), np.array([0.5, 0.8, 0.95])
    assert (np.diff(model.predict_cdf(new, np.linspace(-10, 10, 100))) >= 0).all()
    for side, expected in [("upper", levels), ("lower", 1 - levels)]:
        cdf = model.predict_cdf(new, model.predict_bound(new, levels, side))
        assert np.abs(cdf - expected).max() <= 1 / 40


def test_the_cdf_follows_the_bounds_where_the_rank_turns_back():
    def folded(x, labels):
        return labels.where(labels < 100, 15.5)

    x, y, new = np.zeros((19, 1)), np.arange(1.0, 20), np.zeros((1, 1))
    model = centred(folded).fit(x, y)
    assert_allclose(model.predict_bound(new, [0.75, 0.8]), [[15, np.inf]], rtol=1e-5)
    assert_allclose(20 * model.predict_cdf(new, [30, 14.5]), [[15.5, 14.5]])


@every_learner
def test_one_group_and_equal_weights_change_nothing(make):
    x, y, new = table(29, d=2, m=2)
    plain, model = make().fit(x, y), make().fit(x, y, groups=["a"] * 29, weights=[0.1] * 29)
    own = {"groups": ["a", "a"], "weights": [0.1, 0.1]}
    assert_array_equal(model.p_values(new, y + 0.01, **own), plain.p_values(new, y + 0.01))
    assert_allclose(model.predict_interval(new, **own), plain.predict_interval(new), atol=2e-3)
    assert_array_equal(model.predict(new), plain.predict(new))


def test_each_row_gets_its_own_group_and_weight():
    frame, y = mixed_table(52)
    groups, weights = np.arange(52) % 3, np.linspace(2, 1, 52)
    model = ESTIMATORS["linear"]().fit(frame[:40], y[:40], groups=groups[:40], weights=weights[:40])

    def answers(rows):
        own = {"groups": pl.Series(groups[rows]), "weights": pd.Series(weights)[rows]}
        intervals = model.predict_interval(frame[rows], 0.7, **own)
        return np.hstack([intervals, model.predict_cdf(frame[rows], y[rows, None], **own)])

    alone = np.vstack([answers(slice(row, row + 1)) for row in range(40, 52)])
    assert_allclose(answers(slice(40, 52)), alone, rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            {"groups": SITES},
            {"groups": ["north", "west", "east"]},
            "2 of 3 .* 9 training rows in a row's group, but 'west' has 4, 'east' has none",
        ),
        (
            {"weights": np.full(18, 2)},
            {"weights": [4, 5, 1e308]},
            "2 of 3 .* 9 times as much as the row, but row 1 has the weight 5 against their 36",
        ),
        (
            {"groups": SITES, "weights": np.ones(18)},
            {"groups": ["north", "north", "east"], "weights": [0, 2, 0]},
            "'east' has none; and .* in a row's group .* row 1 has the weight 2 against their 9",
        ),
    ],
)
def test_an_infinite_interval_comes_with_one_message_that_says_why(old, new, message):
    x, y, queries = table(18, m=3)
    with pytest.warns(TooFewRowsWarning, match=message) as caught:
        prediction, intervals = centred().fit(x, y, **old).predict(queries, 0.9, **new)
    assert [warning.filename for warning in caught] == [__file__]
    assert np.isfinite([*prediction, *intervals[0]]).all()
    assert_array_equal(intervals[1:], [[-np.inf, np.inf]] * 2)


def test_an_unseen_group_has_no_distribution():
    x, y, new = table(18, m=1)
    with pytest.warns(TooFewRowsWarning, match="'east' has none"):
        cdf = centred().fit(x, y, groups=SITES).predict_cdf(new, [-9, 9], groups=["east"])
    assert_array_equal(cdf, 0.5)


def test_too_few_rows_give_infinite_bounds():
    x, y, new = table(8)
    with pytest.warns(TooFewRowsWarning, match="the bounds are infinite.* at least 9 training"):
        assert_array_equal(centred().fit(x, y).predict_bound(new, side="lower"), -np.inf)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ({"groups": [1, 1, 2]}, {}, "fit was given groups"),
        ({"weights": [1, 1, 2]}, {}, "fit was given weights"),
        ({}, {"groups": [1, 2]}, "given groups, but fit was not"),
        ({}, {"weights": [1, 2]}, "given weights, but fit was not"),
        ({"groups": "site"}, {}, r"groups has shape \(\); expected .* \(3,\)"),
        ({"groups": [1, 1, 2]}, {"groups": [1]}, r"groups has shape \(1,\); expected .* \(2,\)"),
        ({"weights": [1, -1, 2]}, {}, "negative -1.0 in row 1"),
        ({"weights": [1, 1, None]}, {}, "weights contains NaN in row 2"),
        ({"weights": np.ma.masked_equal([1, 9, 2], 9)}, {}, "weights contains NaN in row 1"),
        ({"weights": [1, 1, 2]}, {"weights": [np.inf, 1]}, "weights contains inf in row 0"),
        ({"weights": ["a", "b", "c"]}, {}, "weights must be numbers"),
        ({"weights": [0, 0, 0]}, {}, "all 0"),
    ],
)
def test_bad_groups_and_weights_are_named(old, new, message):
    x, y, queries = table(3, m=2)
    with pytest.raises(ValueError, match=message):
        centred().fit(x, y, **old).predict_interval(queries, 0.5, **new)


def test_questions_that_cannot_be_answered_say_why():
    x, y, new = table(20)
    with pytest.raises(ValueError, match="side must be 'upper' or 'lower', not 'both'"):
        centred().fit(x, y).predict_bound(new, side="both")
    with pytest.raises(ValueError, match=r"thresholds has shape \(\)"):
        centred().fit(x, y).predict_cdf(new, 1.0)
    with pytest.raises(ValueError, match=r"use ICLConformalRegressor\.fit"):
        RidgeConformalRegressor().fit(x, y).predict_interval(new, groups=[1] * 5)
    unsigned = ICLConformalRegressor(SimpleNamespace(scores=lambda x, labels: labels.abs()))
    with pytest.raises(TypeError, match="need a learner with a `signed_scores` method"):
        unsigned.fit(x, y).predict_bound(new)


def test_no_queries():
    x, y, new = table(18, m=0)
    model, own = centred().fit(x, y, groups=SITES, weights=y**2), {"groups": [], "weights": []}
    assert model.predict_bound(new, [0.5, 0.9], **own).shape == (0, 2)
    assert model.predict_cdf(new, [1.0], **own).shape == (0, 1)


@pytest.mark.parametrize("routing", [False, True])
def test_pipelines_and_group_k_fold(routing):
    x, y, new = table(18, m=2)
    old, own = {"groups": SITES, "weights": y**2}, {"groups": SITES[:2], "weights": [0.1, 0.2]}
    expected = centred().fit(x, y, **old).predict_interval(new, 0.5, **own)
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", centred())])
        split = {"params": {"groups": SITES}} if routing else {"groups": SITES}
        results = cross_validate(pipeline, x, y, cv=GroupKFold(3), return_estimator=True, **split)
        assert np.isfinite(results["test_score"]).all()
        assert results["estimator"][0].predict(new, confidence_level=0.5)[1].shape == (2, 2)
        if routing:
            pipeline[-1].set_fit_request(groups=True, weights=True)
            pipeline[-1].set_predict_request(groups=True, weights=True)
        pipeline.fit(x, y, **{"model__" * (not routing) + name: old[name] for name in old})
        assert_array_equal(pipeline.predict(new, confidence_level=0.5, **own)[1], expected)
        assert np.isfinite(pipeline.score(x, y))


def test_the_plot_has_a_rising_curve_for_each_row():
    ax = plots.plot_cdf([3, 1, 2], [[0.9, 0.1, 0.5], [0.3, 0.1, 0.2]], Figure().subplots())
    assert [line.get_ydata().tolist() for line in ax.lines] == [[0.1, 0.5, 0.9], [0.1, 0.2, 0.3]]
    with pytest.raises(ValueError, match=r"not \(2,\) and \(1, 3\)"):
        plots.plot_cdf([1, 2], [0.1, 0.2, 0.3])


def test_the_documented_examples_run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = run_page("questions.md")
    assert (names["at_least"] < names["prediction"]).all()
    assert (names["prediction"] < names["at_most"]).all()
    assert np.isfinite(names["intervals"]).all()
    assert (names["plausible"] == (names["p"] > 0.05)).all()
