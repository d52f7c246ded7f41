"""What the in-context regressor and classifier share: raw tables, groups and weights."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags

from ..frame import Frame, Group
from ..frame.cells import Table
from ..learners import Count, Learner
from ..learners.protocol import limits_of
from .base import ConformalEstimator, Queries
from .solvers import as_tensor


class FramedEstimator(ConformalEstimator):
    """Keeps the training rows, and turns them into numbers together with each query."""

    learner_: Learner

    # With metadata routing on, `groups` is usually meant for a splitter such as GroupKFold.
    __metadata_request__fit: ClassVar = {"groups": False}

    def fit(self, X: Any, y: Any, *, groups: Any = None, weights: Any = None) -> Self:
        """Take the training rows, X (n, d) and y (n,).

        Later calls need the new rows' `groups` and `weights` if these are given, except for point
        predictions. Neither changes what the learner fits.

        Args:
            groups: (n,), of any type. The guarantee then holds within each group.
            weights: (n,), for a shifted population: how much likelier each row's inputs are among
                the new rows than among the training rows, up to a common factor.
        """
        return self._take_rows(X, y, groups, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags

    def _fit(self, table: Table, y: np.ndarray) -> tuple[int, int]:
        limits = limits_of(self.learner_)
        self.frame_, self.y_ = Frame(table, limits.max_columns(len(y))), y.copy()
        if self.frame_.is_plain:
            limits.check_columns(table.shape[1])
        return len(y), 1

    def _framed(self, queries: Queries) -> Iterator[Group]:
        return self.frame_.groups(self.frame_.read(queries.table))


def count_of(queries: Queries, device: torch.device) -> Count:
    """How the training rows count against these queries."""
    peers, count = queries.standing.peers, Count(queries.side)
    if peers.weights is not None:
        count = count._replace(weights=as_tensor(peers.weights, device))
    if peers.codes is not None:
        old, new = peers.codes, queries.standing.codes
        count = count._replace(groups=(as_tensor(old, device), as_tensor(new, device)))
    return count
