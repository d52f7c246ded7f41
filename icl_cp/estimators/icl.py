"""Full conformal prediction with a learner that fits in context."""

import functools
import os
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch

from .. import checkpoint
from ..learners import Learner, Limits
from ..learners.protocol import limits_of
from ..model import Model
from .base import Batch, ConformalRegressor, Levels, Queries, intervals_of
from .distribution import guard_candidates, make_monotone
from .forks import fork_safe
from .framed import FramedEstimator, count_of
from .inputs import check_candidates
from .solvers import as_tensor, learner_solver


class ICLConformalRegressor(FramedEstimator, ConformalRegressor):
    """Full conformal prediction by in-context learning, with nothing to train or tune.

    `fit` stores the rows and the learner. X may hold text, categories, dates and gaps. These are
    encoded, and the columns and the label scaled, together with each query, which keeps the
    guarantee and makes units irrelevant.

    Args:
        model: the path of a checkpoint, a loaded model or any `Learner`. None takes a shipped one.
        features: which shipped model. "auto" is "gated", the most accurate, or what `model`
            brings. "linear" and "smooth" are attention networks on the columns, and on nonlinear
            features of them.
        device: "cpu", or a CUDA device such as "cuda" to run the Triton kernel.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model | Learner | None = None,
        features: str = "auto",
        device: str | torch.device = "cpu",
    ) -> None:
        self.model = model
        self.features = features
        self.device = device

    def predict_bound(
        self,
        X: Any,
        confidence_level: Levels = 0.9,
        side: Literal["upper", "lower"] = "upper",
        *,
        groups: Any = None,
        weights: Any = None,
    ) -> np.ndarray:
        """A value that the label is at most, or at least: (m,), or (m, k) for k levels."""
        if side not in ("upper", "lower"):
            raise ValueError(f"side must be 'upper' or 'lower', not {side!r}")
        queries = self._queries(X, groups, weights, side)
        return intervals_of(*self._predict_sets(queries, confidence_level))[:, int(side == "upper")]

    def predict_cdf(
        self, X: Any, thresholds: Any, *, groups: Any = None, weights: Any = None
    ) -> np.ndarray:
        """The probability that the label is at most each threshold, (m, g), for (g,) or (m, g).

        It moves in steps of 1/N, from 1/2N to 1 − 1/2N.
        """
        queries = self._queries(X, groups, weights, "lower")
        asked = check_candidates(thresholds, queries.table.shape[0], "thresholds")
        guards, cdf, g = guard_candidates(self.y_), np.empty(asked.shape), asked.shape[1]
        queries.standing.warn_of_unseen_groups()
        for rows, x, solver, _ in self._chunks(queries, "Distributions", g + len(guards)):
            z = np.hstack([asked[rows], np.tile(guards, (len(rows), 1))])
            # The lower side's p-value is the share of signed scores at or below the query's.
            shares = queries.standing.p_values(rows, solver.mass_below(x, z), own=0.5)
            cdf[rows] = make_monotone(shares, z)[:, :g]
        return cdf

    def _prepare(self) -> Limits:
        _check_device(self.device)
        self.learner_ = choose_learner(self.model, self.features)
        return limits_of(self.learner_)

    def _batches(self, queries: Queries) -> Iterator[Batch]:
        device = _check_device(self.device)
        y, count = as_tensor(self.y_, device), count_of(queries, device)
        for rows, x, x_query in self._framed(queries):
            route = learner_solver(self.learner_, as_tensor(x, device), y, count)
            yield Batch(rows, x_query, *route)


@fork_safe
def choose_learner(
    model: str | os.PathLike[str] | Model | Learner | None, features: str
) -> Learner:
    """The learner that an estimator's `model` and `features` stand for."""
    shipped = checkpoint.shipped_path(features)  # also refuses an unknown name
    if model is None:
        return _shipped_learner(shipped)
    if isinstance(model, str | os.PathLike):
        model = checkpoint.load(model)[0]
    if isinstance(model, Model):
        if features not in ("auto", model.features):
            raise ValueError(
                f"the model was trained with features={model.features!r},"
                f" but the estimator has features={features!r}"
            )
        return model.learner()
    if not isinstance(model, Learner):
        raise TypeError(
            "model must be a checkpoint's path, a loaded model or a learner with a `scores`"
            f" method, not {type(model).__name__}"
        )
    if features != "auto":
        raise ValueError(f"a learner brings its own features, so leave out features={features!r}")
    return model


@functools.cache
def _shipped_learner(path: os.PathLike[str]) -> Learner:
    return checkpoint.load(path)[0].learner()


def _check_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or of the form 'cuda:0', not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(f"device is {str(device)!r}, but PyTorch finds {found} CUDA devices")
    return device
