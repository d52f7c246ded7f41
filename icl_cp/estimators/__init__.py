"""scikit-learn estimators that give conformal intervals and sets."""

from .base import ConformalRegressor
from .classifier import ICLConformalClassifier, UnseenClassWarning
from .icl import ICLConformalRegressor
from .peers import TooFewRowsWarning
from .ridge import RidgeConformalRegressor, SplitRidgeConformalRegressor

__all__ = [
    "ConformalRegressor",
    "ICLConformalClassifier",
    "ICLConformalRegressor",
    "RidgeConformalRegressor",
    "SplitRidgeConformalRegressor",
    "TooFewRowsWarning",
    "UnseenClassWarning",
]
