"""Inputs that are easy to get wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from icl_cp import RidgeConformalRegressor, SplitRidgeConformalRegressor
from icl_cp.estimators import TooFewRowsWarning

from .common import ESTIMATORS, each_of, every_estimator, full_absolute, rotation, table


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "needed"), [("linear", 9), ("smooth", 9), ("ridge", 9), ("signed", 19), ("split", 17)]
)
def test_the_fewest_rows_that_give_finite_intervals(name, needed):
    x, y, _ = table(needed, d=1)
    new = np.quantile(x, [0.25, 0.5, 0.75], axis=0)  # a row far from so few can be unbounded
    assert np.isfinite(ESTIMATORS[name]().fit(x, y).predict_interval(new)).all()
    model = ESTIMATORS[name]().fit(x[1:], y[1:])
    with pytest.warns(TooFewRowsWarning, match=f"at least {needed} training rows") as caught:
        prediction, intervals = model.predict_with_interval(new)
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(intervals, [[-np.inf, np.inf]] * len(new))
    assert np.isfinite(prediction).all()


@pytest.mark.parametrize(("scores", "half_width"), [(19, 18), (20, 19)])
def test_split_half_width(scores, half_width):
    # With one row to fit on and x = 0, the prediction is 0 and each score is its row's label.
    x, labels = np.zeros((scores + 1, 1)), np.arange(scores + 1.0)
    splits = (
        SplitRidgeConformalRegressor(1.0, False, 0.99, seed).fit(x, labels) for seed in range(999)
    )
    model = next(split for split in splits if 0 not in split.calibration_rows_)
    assert_array_equal(model.scores_, labels[1:])
    assert_allclose(model.predict_interval([[0]]), [[-half_width, half_width]], rtol=1e-9)


@pytest.mark.parametrize("level", [90, 0, 1, np.nan, -0.1, "0.9", None, [0.8, 90], [], [[0.9]]])
def test_a_bad_level_is_shown_the_right_form(level):
    x, y, new = table(30)
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        RidgeConformalRegressor().fit(x, y).predict_interval(new, level)


@pytest.mark.parametrize(
    ("name", "value", "word"),
    [("linear", -np.inf, "-inf"), ("ridge", np.inf, "inf"), ("split", np.nan, "NaN")],
)
def test_a_bad_cell_is_named_by_column_and_row(name, value, word):
    make, (x, y, _) = ESTIMATORS[name], table(30)
    bad_x = x.copy()
    bad_x[4, 1] = value
    with pytest.raises(ValueError, match=f"X contains {word} in column 1, row 4"):
        make().fit(bad_x, y)
    with pytest.raises(ValueError, match=f"X contains {word} in column 1, row 4"):
        make().fit(x, y).predict_interval(bad_x)
    with pytest.raises(ValueError, match=r"column 'b', row 4 \(index 104\)"):
        make().fit(pd.DataFrame(bad_x, index=range(100, 130), columns=list("abc")), y)


@every_estimator
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_a_bad_label_is_named_by_its_row(make, value, word):
    x, y, _ = table(30)
    bad_y = np.where(np.arange(30) == 7, value, y)
    with pytest.raises(ValueError, match=f"y contains {word} in column 'price', row 7"):
        make().fit(x, pd.Series(bad_y, name="price"))
    with pytest.raises(ValueError, match=f"candidates contains {word} in row 7"):
        make().fit(x, y).p_values(x, bad_y)


@each_of("gated", "ridge")
@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_a_text_label_points_to_the_classifier(make, kind):
    x = table(30)[0]
    with pytest.raises(ValueError, match=r"'high' in .*row 1, .* use ICLConformalClassifier"):
        make().fit(x, kind(["2.5", "high", "low"] * 10))
    assert make().fit(x, kind(["2.5"] * 30)).predict(x[:1]) == pytest.approx(2.5)


DAYS = np.array([1, 2, "NaT", 4], "timedelta64[D]")
DATES = np.datetime64("2020-01-01") + DAYS


@each_of("linear", "ridge")
@pytest.mark.parametrize(
    "labels",
    [
        DAYS,
        DATES,
        list(DAYS),
        pd.Series(DAYS),
        pd.Series(DATES).dt.tz_localize("UTC"),
        pl.Series(DATES),
        pd.array([1, 2, None, 4], dtype="Int64"),
        np.ma.masked_equal([1, 2, -999, 4], -999),
    ],
    ids=["days", "dates", "list", "series", "zoned", "polars", "nullable", "masked"],
)
def test_a_hidden_gap_in_the_labels_is_named_by_its_row(make, labels):
    with pytest.raises(ValueError, match=r"y contains NaN in .*row 2"):
        make().fit(table(4)[0], labels)


def test_a_masked_cell_is_a_gap():
    x, y, new = table(30)
    masked = np.ma.masked_greater(x, 1.5)
    found, expected = (ESTIMATORS["linear"]().fit(t, y) for t in (masked, masked.filled(np.nan)))
    assert_array_equal(found.predict_interval(new), expected.predict_interval(new))
    with pytest.raises(ValueError, match="X contains NaN in column"):
        RidgeConformalRegressor().fit(masked, y)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["red", "blue"], "column 'b' of X holds .* not numbers"),
        (pd.to_datetime(["2020-01-01", None]), "column 'b' of X holds .* not numbers"),
        (pd.array([1, None], dtype="Int64"), "NaN in column 'b', row 1"),
    ],
)
def test_a_column_that_is_not_numbers_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        RidgeConformalRegressor().fit(pd.DataFrame({"a": [1, 2], "b": column}), [1, 2])


def test_candidates_of_the_wrong_shape():
    x, y, new = table(30)
    with pytest.raises(ValueError, match=r"expected \(g,\) or \(5, g\)"):
        RidgeConformalRegressor().fit(x, y).p_values(new, np.zeros((4, 2)))


@every_estimator
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-9, 0), (1e200, 0), (1e-200, 0)])
def test_intervals_follow_the_labels_units(make, scale, offset):
    x, y, new = table(50)
    moved = make().fit(x, scale * y + offset).predict_interval(new)
    near = offset / 100  # the default learner tells positive labels from signed ones
    expected = make().fit(x, y + near).predict_interval(new) - near
    assert_allclose((moved - offset) / scale, expected, atol=1e-5)


@every_estimator
@pytest.mark.parametrize("label", [0.0, 0.1, 1e9])
def test_constant_labels_give_a_point(make, label):
    x, _, new = table(40)
    prediction, intervals = make().fit(x, np.full(40, label)).predict_with_interval(new)
    assert_array_equal(prediction, label)
    assert_array_equal(intervals, label)


def awkward_table(kind):
    x, y, _ = table(41, d=100 if kind == "wide" else 3)
    extra = {"wide": x[:, :0], "constant": np.full((41, 2), 0.1), "duplicate": x}[kind]
    return np.hstack([x, extra]), y


@every_estimator
@pytest.mark.parametrize("kind", ["constant", "duplicate", "wide"])
def test_awkward_columns_give_finite_intervals(make, kind):
    x, y = awkward_table(kind)
    assert np.isfinite(make().fit(x[1:], y[1:]).predict_interval(x[:1])).all()


@full_absolute
@pytest.mark.parametrize("kind", ["constant", "duplicate", "wide"])
def test_awkward_columns_keep_coverage(make, kind):
    x, y = awkward_table(kind)
    assert rotation(make, x[:10], y[:10], 0.8) == (8, 8)


@every_estimator
@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
def test_reordered_columns_are_refused(make, names):
    x, y, _ = table(30)
    frame = pd.DataFrame(x, columns=names)
    with pytest.raises(ValueError, match=r"same order|fit was given \[0, 1, 2\]"):
        make().fit(frame, y).predict_interval(frame[names[::-1]])


@each_of("linear", "ridge", "signed", "split")
def test_an_interval_goes_far_beyond_the_training_labels(make):
    x, noise, _ = table(200, d=1)
    model = make().fit(x, 100 * x[:, 0] + noise)
    ((lower, upper),) = model.predict_interval([[10.0]])
    assert 300 < lower < upper < 2000
    assert abs(model.predict([[10.0]])[0] - 1000) < 50


@pytest.mark.parametrize(
    ("name", "rows", "queries"),
    [
        ("ridge", 2_000, 100_000),
        ("split", 2_000, 100_000),
        ("linear", 2_000, 10_000),
        ("ridge", 50_000, 500),
        ("linear", 50_000, 500),
    ],
)
def test_memory_follows_input_plus_output(name, rows, queries):
    x, y, new = table(rows, m=queries)
    ESTIMATORS[name]().fit(x[:50], y[:50]).predict_interval(new[:1])  # compile first
    tracemalloc.start()
    try:
        intervals = ESTIMATORS[name]().fit(x, y).predict_interval(new)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.isfinite(intervals).all()
    assert peak < 400 * (rows + queries) + 2**25  # rows × queries would take 160 MB or more


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        *((name, (10**9, 5), "rows, and the limit is 1,000,000") for name in ESTIMATORS),
        *((name, (2_000, 501), "limit is 500") for name in ESTIMATORS),
        ("smooth", (10**6, 21), "21 columns, and the limit is 7 for more than 250,000 training"),
    ],
)
def test_tables_beyond_the_limits_are_refused_before_they_are_copied(name, shape, message):
    with pytest.raises(ValueError, match=message):
        ESTIMATORS[name]().fit(np.broadcast_to(np.float32(0), shape), np.broadcast_to(0, shape[:1]))
