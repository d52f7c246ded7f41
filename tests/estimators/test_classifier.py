"""Sets of classes: exact coverage, the unseen class, labels and scikit-learn's conventions."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from icl_cp import ICLConformalClassifier
from icl_cp.estimators import TooFewRowsWarning, UnseenClassWarning


def table(rows, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    x = rng.normal(size=(rows, 3)) + rng.normal(size=(classes, 3))[y]
    x[:, 0] = np.exp(x[:, 0])
    return pd.DataFrame(x, columns=["a", "b", "c"]), y


def rotation(X, y, level, **peers):
    """Hold out each row in turn: whether its set holds its class, and that class's p-value."""
    covered, p = [], []
    for row in range(len(y)):
        new, rest = np.arange(len(y)) == row, np.arange(len(y)) != row
        fitted, asked = ({k: v[rows] for k, v in peers.items()} for rows in (rest, new))
        model = ICLConformalClassifier().fit(X[rest], y[rest], **fitted)
        column = pd.Index(model.classes_).get_indexer(y[new])[0]  # −1, the last, if unseen
        covered.append(model.predict_set(X[new], level, unseen=True, **asked)[0, column])
        p.append(model.p_values(X[new], unseen=True, **asked)[0, column])
    return np.array(covered), np.array(p)


@parametrize_with_checks([ICLConformalClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("rows", "classes", "level"), [(20, 2, 0.9), (21, 5, 0.9), (7, 3, 0.8)])
def test_rotation_gives_each_rank_once(rows, classes, level):
    covered, p = rotation(*table(rows, classes), level)
    assert covered.sum() == math.ceil(level * rows)
    assert_allclose(np.sort(p) * rows, np.arange(1, rows + 1))


@pytest.mark.parametrize(("rows", "columns"), [(20, 30), (20, 50), (20, 140), (130, 3)])
def test_rotation_on_wide_and_longer_tables(rows, columns):
    rng, y = np.random.default_rng(0), np.arange(rows) % 3
    X = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(3, columns))[y]
    X[:, ::2] = np.exp(X[:, ::2])
    covered, p = rotation(X, y, 0.9)
    assert covered.sum() == rows * 9 // 10
    assert_allclose(np.sort(p) * rows, np.arange(1, rows + 1))


def test_rotation_with_text_gaps_and_a_column_that_is_nearly_constant():
    X, y = table(20)
    X["site"] = ["north", "south"] * 8 + ["east", "east", "west", None]
    X["rare"] = np.arange(20) == 4
    X.loc[[2, 9], "b"] = np.nan
    covered, p = rotation(X, np.array(["x", "y", "z"])[y], 0.9)
    assert covered.sum() == 18
    assert_allclose(np.sort(p) * 20, np.arange(1, 21))


def test_rotation_keeps_duplicate_rows_together():
    X, y = table(10)
    covered, p = rotation(pd.concat([X, X]), np.tile(y, 2), 0.85)
    assert covered.sum() == 18  # the 17th ties with the 18th
    assert_allclose(np.sort(p) * 20, np.repeat(np.arange(2, 21, 2), 2))


def test_rotation_with_a_class_of_one_row_and_one_of_two():
    X, y = table(20)
    y[0], y[1:3] = 7, 8
    covered, p = rotation(X, y, 0.9)
    assert (covered.sum(), covered[0]) == (18, False)
    assert_allclose(np.sort(p) * 20, np.arange(1, 21))


def test_rotation_counts_on_the_unseen_class_when_many_classes_have_one_row():
    X, y = table(20)
    y[:3] = 7, 8, 9
    covered, p = rotation(X, y, 0.9)
    assert covered.all()
    assert_allclose(np.sort(p) * 20, [3, 3, *range(3, 21)])


def test_rotation_when_all_rows_but_one_have_one_class():
    X, _ = table(10)
    covered, _ = rotation(X, np.arange(10) == 0, 0.9)
    assert_array_equal(covered, np.arange(10) > 0)


def test_rotation_within_groups():
    groups = np.repeat(["few", "many"], [10, 15])
    covered, _ = rotation(*table(25), 0.8, groups=groups)
    assert (covered[:10].sum(), covered[10:].sum()) == (8, 12)


def test_rotation_with_weights():
    weights = np.random.default_rng(0).uniform(0.5, 3, 24)
    covered, p = rotation(*table(24), 0.8, weights=weights)
    shares = weights / weights.sum()
    assert 0.8 <= shares[covered].sum() < 0.8 + shares.max()
    assert_allclose(np.sort(p), shares[p.argsort()].cumsum())


def test_a_warning_says_where_an_unseen_class_would_be_kept():
    X, y = table(32)
    y[:3] = 7, 8, 9
    model = ICLConformalClassifier().fit(X[:29], y[:29])
    with pytest.warns(UnseenClassWarning, match=r"3 of 3 sets .* one row \(3\)") as caught:
        kept = model.predict_set(X[29:], 0.9)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        model.predict_set(X[29:], 0.8)
        marked = model.predict_set(X[29:], 0.9, unseen=True)
    assert_array_equal(marked, np.column_stack([kept, [True] * 3]))


def test_a_small_or_new_group_gets_every_class_and_one_warning():
    X, y = table(33)
    model = ICLConformalClassifier().fit(X[:30], y[:30], groups=["big"] * 27 + ["small"] * 3)
    with pytest.warns(TooFewRowsWarning, match="2 of 3 sets hold every class.*'new' has") as caught:
        kept = model.predict_set(X[30:], groups=["big", "small", "new"])
    assert [warning.filename for warning in caught] == [__file__]
    assert kept[1:].all()
    with pytest.raises(ValueError, match="needs the new rows' groups"):
        model.predict_set(X[30:])
    assert model.predict(X[30:]).shape == (3,)


def test_sets_are_the_classes_with_large_p_values_whatever_the_other_rows():
    X, y = table(69, 4)
    model, new = ICLConformalClassifier().fit(X[:39], y[:39]), X[39:]
    p, (likeliest, kept) = model.p_values(new), model.predict(new, [0.9, 0.5, 0.9])
    assert_array_equal(kept, p[..., None] > [0.1, 0.5, 0.1])
    assert_array_equal(likeliest, model.predict(new))
    assert_array_equal(p[:5], np.vstack([model.p_values(new[i : i + 1]) for i in range(5)]))
    assert model.predict_set(new[:0]).shape == (0, 4)


def test_the_units_and_the_names_of_the_classes_do_not_matter():
    X, y = table(50)
    p = ICLConformalClassifier().fit(X[:40], y[:40]).p_values(X[40:])
    moved = sparse.csr_array(X.to_numpy() * [1e-9, 3, 1e9] + [0, 50, 0])
    model = ICLConformalClassifier().fit(moved[:40], np.array(["c", "b", "a"])[y[:40]])
    assert_array_equal(model.p_values(moved[40:]), p[:, ::-1])


def test_a_class_between_two_others_is_found():
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=299)
    x = np.column_stack([y + 0.15 * rng.normal(size=299), rng.normal(size=299)])
    model = ICLConformalClassifier().fit(x[:99], y[:99])
    assert model.score(x[99:], y[99:]) > 0.95
    assert model.predict_set(x[99:]).sum(1).mean() < 1.05


@pytest.mark.parametrize("dtype", [int, float, bool, "Int64", "boolean", object, "category", str])
def test_predictions_have_the_type_of_the_labels(dtype):
    X, y = table(20, 2)
    labels = pd.Series(y).astype(dtype)
    model = ICLConformalClassifier().fit(X, labels)
    assert model.classes_.tolist() == labels[:2].tolist()
    plain = ICLConformalClassifier().fit(X, y).predict(X)
    assert model.predict(X).tolist() == labels[plain].tolist()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, 2.5], "continuous, with 2.5 in row 2. Use ICLConformalRegressor"),
        (["a", np.nan, "b"], "gap in row 1"),
        (pd.Series(["a", "b", None], dtype="category", name="kind"), "column 'kind', row 2"),
        (np.ma.array([1, 2, 1], mask=[0, 1, 0]), "gap in row 1"),
        ([1, 2, np.inf], "inf in row 2"),
        (["a", 1, "b"], "holds int, str"),
        ([1, 2], "3 rows but y has 2"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        ICLConformalClassifier().fit(np.eye(3), y)


@pytest.mark.parametrize(
    ("rows", "classes", "message"),
    [(202, 101, "101 classes, and the limit .* is 100"), (50_000, 50, "a sample of 40,000 rows")],
)
def test_too_many_classes(rows, classes, message):
    with pytest.raises(ValueError, match=message):
        ICLConformalClassifier().fit(np.zeros((rows, 1)), np.arange(rows) % classes)


@pytest.mark.parametrize("routing", [False, True])
def test_pipelines_and_group_k_fold(routing):
    X, y = table(40)
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), ICLConformalClassifier())
        _, kept = pipeline.fit(X[:30], y[:30]).predict(X[30:], confidence_level=0.8)
        groups = {"groups": np.arange(40) % 4}
        arguments = {"params": groups} if routing else groups
        scores = cross_validate(pipeline, X, y, cv=GroupKFold(2), **arguments)["test_score"]
    assert_array_equal(kept, ICLConformalClassifier().fit(X[:30], y[:30]).predict_set(X[30:], 0.8))
    assert (scores > 1 / 3).all()
