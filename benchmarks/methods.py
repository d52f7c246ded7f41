"""Ways to fit on (x, y) and give 90% intervals [m, 2] for x_new: the estimators and their peers."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import icl_cp

CONFIDENCE = 0.9
QUESTIONS = ("bound", "cdf", "groups", "weights", "classes")
# The attention networks' plain intervals, each followed by its answers to the other questions.
LSA_QUESTIONS = {
    features: (features, *(f"{features}-{kind}" for kind in QUESTIONS if kind != "classes"))
    for features in ("linear", "smooth")
}

Array = np.ndarray
Method = Callable[[Array, Array, Array], Array]


class Skipped(NotImplementedError):
    """A benchmark that is left out, and why. asv shows a NotImplementedError as n/a."""


def estimator(name: str, x: Array, y: Array, x_new: Array, **options: Any) -> Array:
    model = getattr(icl_cp, name)(**options).fit(x, y)
    return model.predict_interval(x_new, confidence_level=CONFIDENCE)


def question(kind: str, x: Array, y: Array, x_new: Array, features: str = "auto") -> Array:
    """A learner's answer to one of QUESTIONS, where the others give intervals."""
    if kind == "classes":
        classes = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
        return icl_cp.ICLConformalClassifier().fit(x, classes).predict_set(x_new, CONFIDENCE)

    def extras(rows: Array) -> dict[str, Array]:
        given = {"groups": np.arange(len(rows)) % 4, "weights": np.exp(rows[:, 0] / 4)}
        return {kind: given[kind]} if kind in given else {}

    model = icl_cp.ICLConformalRegressor(features=features).fit(x, y, **extras(x))
    if kind == "bound":
        return model.predict_bound(x_new, CONFIDENCE)
    if kind == "cdf":
        return model.predict_cdf(x_new, [np.median(y)])
    return model.predict_interval(x_new, CONFIDENCE, **extras(x_new))


def online_cp_ridge(x: Array, y: Array, x_new: Array) -> Array:
    from online_cp import ConformalRidgeRegressor

    model = ConformalRidgeRegressor(a=1.0, warnings=False, epsilon=1 - CONFIDENCE)
    model.learn_initial_training_set(x, y)
    return np.array([(one.lower, one.upper) for one in map(model.predict, x_new)])


def mapie_cv_ridge(x: Array, y: Array, x_new: Array) -> Array:
    return _cv_plus(Ridge(), x, y, x_new)[1]


def mapie_cv_trees(x: Array, y: Array, x_new: Array) -> Array:
    return cv_plus_trees(x, y, x_new)[1]


def cv_plus_trees(x: Array, y: Array, x_new: Array) -> tuple[Array, Array]:
    """Predictions and intervals."""
    return _cv_plus(ExtraTreesRegressor(100, random_state=0), x, y, x_new)


def _cv_plus(base: Any, x: Array, y: Array, x_new: Array) -> tuple[Array, Array]:
    regressor = need("mapie.regression").CrossConformalRegressor
    model = regressor(base, CONFIDENCE, method="plus", cv=KFold(5)).fit_conformalize(x, y)
    prediction, intervals = model.predict_interval(x_new)
    return prediction, intervals[..., 0]


# Each name has its method, and the optional package that it needs.
_METHODS: dict[str, tuple[Method, str | None]] = {
    "gated": (functools.partial(estimator, "ICLConformalRegressor", features="gated"), None),
    "linear": (functools.partial(estimator, "ICLConformalRegressor", features="linear"), None),
    "linear-cuda": (
        functools.partial(estimator, "ICLConformalRegressor", features="linear", device="cuda"),
        None,
    ),
    "smooth": (functools.partial(estimator, "ICLConformalRegressor", features="smooth"), None),
    "ridge": (functools.partial(estimator, "RidgeConformalRegressor"), None),
    "split": (functools.partial(estimator, "SplitRidgeConformalRegressor"), None),
    **{kind: (functools.partial(question, kind), None) for kind in QUESTIONS},
    **{
        name: (functools.partial(question, name.partition("-")[2], features=features), None)
        for features, (_, *names) in LSA_QUESTIONS.items()
        for name in names
    },
    "online-cp": (online_cp_ridge, "online_cp"),
    "cv+ridge": (mapie_cv_ridge, "mapie"),
    "cv+trees": (mapie_cv_trees, "mapie"),
}


def need(module: str) -> Any:
    """An optional package's module."""
    if importlib.util.find_spec(package := module.partition(".")[0]) is None:
        raise Skipped(f"this needs {package}: pip install '.[peers,tables]'")
    return importlib.import_module(module)


def get_method(name: str) -> Method:
    method, package = _METHODS[name]
    if package:
        need(package)
    return method
