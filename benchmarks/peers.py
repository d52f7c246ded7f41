"""What a practitioner would use instead. Each gives predictions [m] and 90% intervals [m, 2]."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from icl_cp.ridge.jackknife import jackknife_plus

from .methods import CONFIDENCE, Array, cv_plus_trees, need
from .public_tables import Draw


def jackknife(draw: Draw) -> tuple[Array, Array]:
    intervals = jackknife_plus(draw.x, draw.y, draw.x_new, CONFIDENCE)
    return intervals.mean(1), intervals


def clipped_jackknife(draw: Draw) -> tuple[Array, Array]:
    return _clip(draw, *jackknife(draw))


def trees(draw: Draw) -> tuple[Array, Array]:
    return _clip(draw, *cv_plus_trees(draw.x, draw.y, draw.x_new))


def forest(draw: Draw) -> tuple[Array, Array]:
    return crepes_answers(draw, calibrated_forest(draw, normalised=True))


def crepes_answers(draw: Draw, model: Any) -> tuple[Array, Array]:
    intervals = model.predict_int(draw.x_new, confidence=CONFIDENCE)
    return _clip(draw, model.predict(draw.x_new), intervals)


def calibrated_forest(draw: Draw, normalised: bool, **options: Any) -> Any:
    """crepes on a random forest, calibrated out of bag so that it holds out no rows.

    Normalising divides a residual by the variance of the trees' predictions, scaled to [0, 1], plus
    beta. On the "tune" tables, crepes's default beta of 0.01 scores about 50% worse than this one.
    """
    model = need("crepes").WrapRegressor(RandomForestRegressor(oob_score=True, random_state=0))
    model.fit(draw.x, draw.y)
    if normalised:
        options["de"] = need("crepes.extras").DifficultyEstimator()
        options["de"].fit(X=draw.x, learner=model.learner, scaler=True, beta=0.3)
    return model.calibrate(draw.x, draw.y, oob=True, seed=0, **options)


def split_forest(draw: Draw, **options: Any) -> Any:
    """The plain forest with crepes's guarantee: fitted on half the rows, calibrated on the rest."""
    half = len(draw.y) // 2
    model = need("crepes").WrapRegressor(RandomForestRegressor(random_state=0))
    model.fit(draw.x[:half], draw.y[:half])
    return model.calibrate(draw.x[half:], draw.y[half:], seed=0, **options)


def _clip(draw: Draw, prediction: Array, intervals: Array) -> tuple[Array, Array]:
    least = 0 if draw.y.min() >= 0 else -np.inf
    return prediction.clip(least), intervals.clip(least)


CLIPPED = {"jackknife+ clipped": clipped_jackknife, "cv+trees": trees, "forest": forest}
