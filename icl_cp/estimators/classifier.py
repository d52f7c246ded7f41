"""Full conformal prediction of classes, with the gated learner's smooth kernel."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from sklearn.base import ClassifierMixin

from icl_cp_kernels.gated.classes import class_masses

from ..learners import Count
from ..learners.gated import GatedLearner
from ..learners.limits import Limits, check_class_count
from .base import Batch, Levels, Queries, in_chunks
from .forks import fork_safe
from .framed import FramedEstimator, count_of
from .icl import choose_learner
from .inputs import check_classes
from .solvers import as_tensor

_CPU = torch.device("cpu")


class UnseenClassWarning(UserWarning):
    """A set would also hold any class that the training rows do not have."""


class _ClassSolver(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    how: Count

    def of_queries(self, rows: np.ndarray) -> "_ClassSolver":
        return self._replace(how=self.how.of_queries(rows))

    @fork_safe
    def rank(self, x_query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, new = (as_tensor(array, _CPU) for array in (self.x, self.y, x_query))
        masses, scores = class_masses(x, y, new, weights=self.how.weights, groups=self.how.groups)
        return scores.argmin(1).numpy(), masses.numpy()


class ICLConformalClassifier(ClassifierMixin, FramedEstimator):
    """Sets of classes that hold the class of an exchangeable new row with probability ≥ 1−α.

    There is nothing to train or tune, and X may be anything that `ICLConformalRegressor` takes.
    y holds up to 100 classes, as text, whole numbers or booleans.

    The methods' `groups` and `weights`, each (m,), are for an estimator whose `fit` took them. With
    `unseen=True`, a result has one more column, for any class that is not in `classes_`.

    Attributes:
        classes_: the K classes of the training rows, sorted.
    """

    learner_: GatedLearner

    def predict(
        self,
        X: Any,
        confidence_level: Levels | None = None,
        *,
        groups: Any = None,
        weights: Any = None,
        unseen: bool = False,
    ) -> Any:
        """Each row's likeliest class, (m,). With a level, that and what `predict_set` gives."""
        if confidence_level is None:
            return self._rank(self._plain_queries(X))[0]
        return self._predict_sets(self._queries(X, groups, weights), confidence_level, unseen)

    def predict_set(
        self,
        X: Any,
        confidence_level: Levels = 0.9,
        *,
        groups: Any = None,
        weights: Any = None,
        unseen: bool = False,
    ) -> np.ndarray:
        """Whether each of `classes_` is in each row's set: (m, K), or (m, K, k) for k levels.

        A set is empty if every class would make the row stranger than the level allows.
        """
        return self._predict_sets(self._queries(X, groups, weights), confidence_level, unseen)[1]

    def p_values(
        self, X: Any, *, groups: Any = None, weights: Any = None, unseen: bool = False
    ) -> np.ndarray:
        """The p-value of each of `classes_`, (m, K). The set at level 1−α has those with p > α."""
        queries = self._queries(X, groups, weights)
        queries.standing.warn_of_unseen_groups()
        masses = self._rank(queries)[1]
        p = queries.standing.p_values(np.arange(len(masses)), masses)
        return p if unseen else p[:, :-1]

    def _prepare(self) -> Limits:
        self.learner_ = cast(GatedLearner, choose_learner(None, "gated"))
        return self.learner_.limits

    def _read_labels(self, y: Any, rows: int) -> np.ndarray:
        self.classes_, codes = check_classes(y, rows)
        check_class_count(rows, len(self.classes_))
        return codes

    def _predict_sets(
        self, queries: Queries, confidence_level: Levels, unseen: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        budgets, columns = self._budgets(queries, confidence_level, "sets hold every class")
        likeliest, masses = self._rank(queries)
        kept = masses[..., None] < budgets[:, None]
        if not unseen:
            # A set that holds everything for a lack of rows has had its warning.
            self._warn_of_unseen(kept[:, -1, -1] & (budgets[:, -1] <= queries.standing.total))
            kept = kept[:, :-1]
        return likeliest, kept.take(columns, axis=-1)

    def _rank(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest classes [m], and the weight of the scores below each class's [m, K + 1]."""
        m = queries.table.shape[0]
        likeliest, masses = np.empty(m, np.intp), np.empty((m, len(self.classes_) + 1))
        batches = self._batches(queries)
        for rows, x, solver, _ in in_chunks(batches, m, "Predicting", masses.shape[1]):
            likeliest[rows], masses[rows] = solver.rank(x)
        return self.classes_[likeliest], masses

    def _batches(self, queries: Queries) -> Iterator[Batch[_ClassSolver]]:
        count = count_of(queries, _CPU)
        for rows, x, x_query in self._framed(queries):
            solver = _ClassSolver(x, self.y_, count)
            yield Batch(rows, x_query, solver, self.learner_.chunk_queries(*x.shape))

    def _warn_of_unseen(self, kept: np.ndarray) -> None:
        if kept.any():
            warnings.warn(
                f"{kept.sum():,} of {len(kept):,} sets would also hold a class that the training"
                " rows do not have, and the guarantee counts on that. So many classes have just"
                f" one row ({(np.bincount(self.y_) == 1).sum()}) that new ones are likely. Pass"
                " unseen=True for a column that marks these sets",
                UnseenClassWarning,
                stacklevel=4,
            )
