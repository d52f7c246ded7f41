"""What the estimator asks of a learner. Every tensor is float64, and on the estimator's device."""

from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from icl_cp_kernels import Sets
from icl_cp_kernels.problem import Count

from .limits import STANDARD, Limits

_CHUNK_QUERIES = 256


@runtime_checkable
class Learner(Protocol):
    """Scores for N tokens. These members are optional:

    - `signed_scores(x, labels)`, like `scores`, but rising with a token's own label. Bounds and
      distributions need it.
    - `limits`, of type `Limits`.
    - `chunk_queries(n, d) -> int`, for a `CountingLearner`: how many queries it wants in a call.
    """

    def scores(self, x: Tensor, labels: Tensor) -> Tensor:
        """How strange each token is, [g, N], for inputs x [N, d] and g sets of labels [g, N].

        The query's token is last, but coverage needs that reordering the tokens only reorders
        their scores.
        """
        ...


@runtime_checkable
class CountingLearner(Learner, Protocol):
    """A learner with its own route to every answer, from x [n, d], y [n] and x_query [m, d]."""

    def mass_below(self, x: Tensor, y: Tensor, x_query: Tensor, z: Tensor, count: Count) -> Tensor:
        """Σ_{i ≤ n} w_i·1[R_i < R_N], float64 [m, g], for the candidates z [m, g]."""
        ...

    def sets_within(
        self, x: Tensor, y: Tensor, x_query: Tensor, budgets: np.ndarray, count: Count
    ) -> Sets:
        """Predictions [m], and {z : mass_below < budget} for positive budgets [m, levels].

        A budget above the total weight gives the whole line. There may be no levels.
        """
        ...


def limits_of(learner: Learner) -> Limits:
    """The tables that a learner takes."""
    return getattr(learner, "limits", STANDARD)


def chunk_queries_of(learner: Learner, n: int, d: int) -> int:
    """How many queries to give a learner at a time."""
    return learner.chunk_queries(n, d) if hasattr(learner, "chunk_queries") else _CHUNK_QUERIES
