"""Conformal ridge regression: by refitting at each candidate, and exactly with no grid."""

from .exact import ExactRidge
from .fit import fit_ridge
from .refit import refit_ranks

__all__ = ["ExactRidge", "fit_ridge", "refit_ranks"]
