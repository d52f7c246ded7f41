"""Tables as people have them, through the estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from icl_cp import ICLConformalRegressor
from icl_cp.cli import app
from icl_cp.cli.options import make_estimator
from icl_cp.cli.results import as_method

from .common import ESTIMATORS, every_learner, mixed_table, rotated_ranks, rotation, table


@every_learner
def test_rotation_with_text_unseen_categories_dates_and_gaps(make):
    frame, y = mixed_table(20)
    assert rotated_ranks(make, frame, y) == list(range(1, 21))
    assert rotation(make, frame, y)[0] == 18


@every_learner
@pytest.mark.parametrize("seed", range(2))
def test_rotation_with_a_column_that_differs_in_its_last_bits(make, seed):
    x, y, _ = table(20, seed=seed)
    shares = np.random.default_rng(seed).dirichlet([1, 1, 1], size=20)
    wider = np.column_stack([x, shares.sum(1)])
    assert len(set(wider[:, -1])) > 1
    assert rotation(make, wider, y) == (18, 18)
    found, expected = (make().fit(t[1:], y[1:]).predict_interval(t[:1]) for t in (wider, x))
    assert_allclose(found, expected)


@every_learner
@pytest.mark.parametrize(("old", "filled"), [("", "see note"), (np.nan, 7.0), (0.0, 7.0)])
def test_a_column_that_only_the_query_fills_is_left_out(make, old, filled):
    x, y, new = table(30)
    model = make().fit(pd.DataFrame(x).assign(note=old).rename(columns=str), y)
    intervals = model.predict_interval(pd.DataFrame(new).assign(note=filled).rename(columns=str))
    assert_allclose(intervals, make().fit(x, y).predict_interval(new), atol=1e-9)


@pytest.mark.parametrize("method", ["icl", "ridge"])
def test_results_reach_their_own_rows_across_blocks_groups_and_chunks(method, monkeypatch):
    frame, y = mixed_table(2_540)
    frame = (
        frame.drop(columns="listed").astype({"rooms": float, "lift": float}).fillna({"side": ""})
    )
    train, y, new = frame[:40], y[:40], frame[40:]
    monkeypatch.setattr("icl_cp.frame.frame._BLOCK_ELEMENTS", 10_000)
    monkeypatch.setattr("icl_cp.estimators.base.CHUNK_ELEMENTS", 10_000)
    predict_rows = as_method(make_estimator(method, "linear", None, "cpu", 0))
    results = predict_rows(train, y, new, 0.9)
    for row in [*range(0, 2_500, 125), 2_499]:
        alone = predict_rows(train, y, new[row : row + 1], 0.9)
        assert_allclose(results[row], alone[0], rtol=1e-5)


def test_a_stray_word_among_numbers_is_named():
    frame = pd.DataFrame({"area": [50, 61.5, "ask", 70]})
    with pytest.raises(ValueError, match="'ask' in column 'area', row 2, which is not a number"):
        ESTIMATORS["linear"]().fit(frame, [1, 2, 3, 4])


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda t: pl.from_pandas(t).cast({"listed": pl.Date, "side": pl.Categorical}),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype({"side": "category", "rooms": "float32"}),
        lambda t: t.astype(object),
        lambda t: t.assign(listed=t["listed"].dt.strftime("%Y-%m-%d")),
        lambda t: t.assign(listed=t["listed"].dt.tz_localize("Asia/Tokyo")),
        lambda t: t.assign(owner=[f"owner {row}" for row in t.index]).iloc[:, ::-1],
    ],
    ids=[
        "polars",
        "polars types",
        "arrow",
        "category",
        "object",
        "ISO",
        "zoned",
        "names, reversed",
    ],
)
def test_every_form_of_a_table_gives_the_same_intervals(convert):
    frame, y = mixed_table(45)
    found, expected = (
        ICLConformalRegressor().fit(t[:40], y[:40]).predict_interval(t[40:])
        for t in (convert(frame), frame)
    )
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, np.ndarray.tolist])
def test_sparse_matrices_and_lists_match_arrays(form):
    x, y, new = table(30)
    x[x < 0], new[new < 0], x[3, 1] = 0, 0, np.nan
    expected = ICLConformalRegressor().fit(x, y).predict_interval(new)
    assert_allclose(ICLConformalRegressor().fit(form(x), y).predict_interval(form(new)), expected)


def check_against_the_command(frame, y, folder, suffix):
    train, new, out = (folder / f"{name}.{suffix}" for name in ("train", "new", "out"))
    getattr(frame.assign(y=y)[:-10], f"to_{suffix}")(train, index=False)
    getattr(frame[-10:], f"to_{suffix}")(new, index=False)
    app(["predict", str(train), str(new), "-t", "y", "-o", str(out)], standalone_mode=False)
    expected = getattr(pd, f"read_{suffix}")(out)[["prediction", "lower", "upper"]]
    found = ICLConformalRegressor().fit(frame[:-10], y[:-10]).predict(frame[-10:], 0.9)
    assert_allclose(np.column_stack(found), expected, atol=2e-3)


@pytest.mark.parametrize(("suffix", "rows"), [("csv", 50), ("parquet", 50), ("csv", 800)])
def test_a_frame_gives_the_commands_intervals(suffix, rows, tmp_path):
    frame, y = mixed_table(rows)  # the form for long tables depends on the columns' order
    check_against_the_command(frame.rename(columns={"lift": "Access"}), y, tmp_path, suffix)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("dtype", ["boolean", object])
def test_booleans_with_gaps_or_a_rare_value_give_the_commands_intervals(suffix, dtype, tmp_path):
    frame, y = mixed_table(220)
    row = np.arange(220)
    frame["lift"] = frame["lift"].astype(dtype).mask(row % 7 == 0)
    frame["pool"] = np.isin(row, [3, 50, 215])
    frame["water"] = pd.Series(~np.isin(row, [8, 60, 216]), dtype=dtype).mask(row == 218)
    check_against_the_command(frame, y + 40 * frame["pool"].to_numpy(), tmp_path, suffix)


def test_a_column_of_booleans_takes_zeros_and_ones_and_nothing_else():
    frame, y = mixed_table(30)
    model, new = ICLConformalRegressor().fit(frame, y), frame[:4]
    assert_allclose(model.predict(new.astype({"lift": float})), model.predict(new))
    for wrong in (2, "maybe"):
        with pytest.raises(ValueError, match=f"'{wrong}' in column 'lift', row 2.*not a boolean"):
            model.predict(new.assign(lift=[1, 0, wrong, 1]))


def test_a_lazy_frame_and_a_column_of_lists_are_named():
    with pytest.raises(TypeError, match="collect it first"):
        ICLConformalRegressor().fit(pl.LazyFrame({"a": [1, 2]}), [1, 2])
    with pytest.raises(TypeError, match="column 'tags' holds more than single values"):
        ICLConformalRegressor().fit(pd.DataFrame({"tags": [["a"], ["b"]]}), [1, 2])
