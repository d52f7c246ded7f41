"""Training rows, ready to answer for a chunk of queries x [m, d], in NumPy arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from icl_cp_kernels import Sets

from ..learners import Count, CountingLearner, GenericRoute, Learner
from ..learners.protocol import chunk_queries_of
from .forks import fork_safe


class Solver(Protocol):
    """The methods of a `CountingLearner`, with the training rows and the count filled in."""

    def of_queries(self, rows: np.ndarray, /) -> "Solver":
        """The solver for the queries at these positions in X."""

    def mass_below(self, x: np.ndarray, z: np.ndarray, /) -> np.ndarray: ...

    def sets_within(self, x: np.ndarray, budgets: np.ndarray, /) -> Sets: ...


class Ranker(Protocol):
    """Ranks [m, g], and the sets {z : rank ≤ k} for rising k from 1 to n."""

    def ranks(self, x: np.ndarray, z: np.ndarray, /) -> np.ndarray: ...

    def sets(self, x: np.ndarray, max_ranks: Sequence[int], /) -> Sets: ...


class ByRanks(NamedTuple):
    """A solver for the plain count, where every query has the same rising budgets: its ranks."""

    ranker: Ranker
    n: int

    def of_queries(self, rows: np.ndarray) -> Solver:
        return self

    def mass_below(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self.ranker.ranks(x, z) - 1

    def sets_within(self, x: np.ndarray, budgets: np.ndarray) -> Sets:
        max_ranks = [int(k) for k in budgets[0] if k <= self.n]
        sets = self.ranker.sets(x, max_ranks)
        rows = np.arange(len(x))
        for level in range(len(max_ranks), budgets.shape[1]):
            whole_line = np.broadcast_arrays(rows, level, -np.inf, np.inf)
            pieces: Any = map(np.append, sets[1:], whole_line)
            sets = Sets(sets.prediction, *pieces)
        return sets


def learner_solver(learner: Learner, x: Tensor, y: Tensor, count: Count) -> tuple[Solver, int]:
    """The learner's own route or the generic one, and how many queries that wants at a time."""
    if not isinstance(learner, CountingLearner):
        learner = GenericRoute(learner)
    return _Counting(learner, x, y, count), chunk_queries_of(learner, *x.shape)


class _Counting(NamedTuple):
    learner: CountingLearner
    x: Tensor
    y: Tensor
    how: Count

    def of_queries(self, rows: np.ndarray) -> Solver:
        return self._replace(how=self.how.of_queries(rows))

    @fork_safe
    def mass_below(self, x_query: np.ndarray, z: np.ndarray) -> np.ndarray:
        tensors = self.x, self.y, as_tensor(x_query, self.x.device), as_tensor(z, self.x.device)
        return self.learner.mass_below(*tensors, self.how).numpy(force=True)

    @fork_safe
    def sets_within(self, x_query: np.ndarray, budgets: np.ndarray) -> Sets:
        queries = as_tensor(x_query, self.x.device)
        return self.learner.sets_within(self.x, self.y, queries, budgets, self.how)


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    # PyTorch refuses negative strides and read-only memory, so those are copied.
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)
