"""A rotation test, with gaps, for each step that docs/estimators.md marks as kept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from .common import (
    ESTIMATORS,
    every_estimator,
    every_learner,
    full_absolute,
    mixed_table,
    rotated_ranks,
    table,
)

RANKS = list(range(1, 17))
NUMBERS = ["area", "rooms"]


def flats(seed=0, rows=16):
    frame, y = mixed_table(rows, seed)
    return frame[["side", *NUMBERS]].astype({"rooms": float}).fillna({"side": "unknown"}), y


def ranks_after(step, make, frame, y):
    return rotated_ranks(lambda: make_pipeline(step, make()), frame, y)


def by_type(text, numbers="passthrough", **options):
    return make_column_transformer((text, ["side"]), (numbers, NUMBERS), **options)


def learned_step():
    return make_pipeline(by_type(OneHotEncoder(sparse_output=False), SimpleImputer()), PCA(3))


@full_absolute
def test_fixed_steps(make):
    listed = OneHotEncoder(categories=[["east", "north", "roof"]], handle_unknown="ignore")
    numbers = make_pipeline(SimpleImputer(strategy="constant"), FunctionTransformer(np.log1p))
    assert ranks_after(by_type(listed, numbers, sparse_threshold=0), make, *flats()) == RANKS


@full_absolute
def test_a_step_frozen_on_other_rows(make):
    frozen = FrozenEstimator(learned_step().fit(flats(1, 200)[0]))
    assert ranks_after(frozen, make, *flats()) == RANKS


@full_absolute
def test_a_step_fitted_on_all_rows_without_labels(make):
    frame, y = flats()
    assert rotated_ranks(make, learned_step().fit_transform(frame), y) == RANKS


@every_learner
@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, RobustScaler])
def test_a_scaler(make, scaler):
    frame, y = flats()
    assert ranks_after(scaler(), make, frame[NUMBERS], y) == RANKS
    plain, scaled = make(), make_pipeline(scaler(), make())
    train, new = frame[NUMBERS][:12], frame[NUMBERS][12:]
    expected = plain.fit(train, y[:12]).predict_interval(new, 0.6)
    assert_allclose(scaled.fit(train, y[:12]).predict(new, confidence_level=0.6)[1], expected, 1e-5)


@every_learner
@pytest.mark.parametrize(("seed", "sparse_threshold"), [(0, 0), (1, 1), (2, 1)])
def test_a_one_hot_encoder(make, seed, sparse_threshold):
    frame, y = flats(seed)
    frame.loc[:3, "side"] = ["attic", "yard", "cellar", "zone 9"]
    step = by_type(OneHotEncoder(handle_unknown="ignore"), sparse_threshold=sparse_threshold)
    assert ranks_after(step, make, frame, y) == RANKS


def test_a_step_learned_from_the_training_rows_is_not_exact():
    step = by_type("drop", make_pipeline(SimpleImputer(), StandardScaler(), PCA(1)))
    assert ranks_after(step, ESTIMATORS["linear"], *flats()) != RANKS


@every_estimator
def test_a_pipeline_passes_the_level_on(make):
    x, y, new = table(40)
    pipeline, model = make_pipeline(FunctionTransformer(), make()).fit(x, y), make().fit(x, y)
    prediction, intervals = pipeline.predict(new, confidence_level=[0.8, 0.5])
    assert_array_equal(intervals, model.predict_interval(new, [0.8, 0.5]))
    assert_allclose(prediction, model.predict(new), atol=1e-6)
    assert_array_equal(pipeline.predict(new), model.predict(new))
