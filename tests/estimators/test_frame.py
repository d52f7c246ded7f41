"""The frame on its own: symmetry, fills, dropped columns and shared training matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from icl_cp.frame import Frame

from .common import mixed_table

NUMBER = st.sampled_from([np.nan, 0.0, 1.0, 1 + 2**-52]) | st.floats(-100, 100, width=16)
ROWS = st.lists(st.tuples(NUMBER, NUMBER, st.sampled_from([*"aabbcdef", ""])), min_size=2)


def as_table(rows):
    return pd.DataFrame(rows, columns=["u", "v", "kind"]).astype({"kind": "category"})


def groups(train, new):
    frame = Frame(train)
    return list(frame.groups(frame.read(new)))


def tokens(table, query=-1):
    """The framed table, in its own order, with one row as the query."""
    query %= len(table)
    (group,) = groups(table.drop(query), table.loc[[query]])
    return np.insert(group.x, query, group.x_query[0], axis=0)


@given(ROWS)
def test_the_tokens_are_the_same_whichever_row_is_the_query(rows):
    table = as_table(rows)
    first, *others = (tokens(table, row) for row in table.index)
    assert np.isfinite(first).all()
    for other in others:
        assert_array_equal(other, first)


@given(ROWS)
def test_no_column_singles_out_one_token(rows):
    x = tokens(as_table(rows))
    most_equal = np.isclose(x[:, None], x, rtol=1e-15, atol=0).sum(0).max()
    assert most_equal < len(x) - 1 or (x.shape[1] == 1 and not x.any())


@given(ROWS, ROWS)
def test_other_queries_have_no_say(train, new):
    train, new = as_table(train), as_table(new)
    together = groups(train, new)
    assert sorted(np.concatenate([group.rows for group in together])) == list(new.index)
    for group in together:
        (alone,) = groups(train, new.iloc[group.rows[-1:]])
        assert_array_equal(alone.x, group.x)
        assert_array_equal(alone.x_query, group.x_query[-1:])


def test_gaps_take_a_value_between_the_quartiles_and_a_flag():
    x = tokens(pd.DataFrame({"year": [*np.linspace(1990, 2010, 21), np.nan, np.nan]}))
    assert x[-3].tolist() == [2010, 0]
    assert x[-2].tolist() == x[-1].tolist() == [pytest.approx(2000, abs=5), 1]


@pytest.mark.parametrize("seed", range(5))
def test_fills_follow_the_columns_units(seed):
    table = mixed_table(40, seed)[0][["area", "rooms"]].astype(float)
    scale, offset = np.array([0.37, 1e5]), np.array([-11.1, 3])
    assert_allclose(tokens(table * scale + offset)[:, :2], tokens(table)[:, :2] * scale + offset)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "Int64", "Float32", object, str])
def test_numbers_of_any_type_stay_numbers(dtype):
    values = pd.DataFrame({"rooms": [1, 2, 3, 1, 2, 3, 4]})
    assert_array_equal(tokens(values.astype(dtype)), values)


def test_queries_share_few_training_matrices():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5200, 8))
    assert len(groups(x[:200], x[200:])) == 1
    x[rng.random(x.shape) < 0.1] = np.nan
    sizes = sorted(len(group.rows) for group in groups(x[:200], x[200:]))
    assert sum(sizes[-8:]) > 0.95 * 5000


def test_too_many_features_are_refused_with_the_widest_column():
    table = pd.DataFrame({f"c{j}": [f"v{i % (20 + j)}" for i in range(400)] for j in range(12)})
    with pytest.raises(ValueError, match=r"306 features.*limit is 300.*'c11' makes 31"):
        Frame(table, max_features=300)


def test_numbers_in_the_columns_names_sort_by_value():
    names = ["Age", "nm 998", "nm 998.25", "nm 998.5", "nm 1000", "x2", "X10"]
    table = pd.DataFrame(np.eye(7), columns=names[::-1])
    assert Frame(table).names == names
