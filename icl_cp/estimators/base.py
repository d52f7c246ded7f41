"""What the conformal estimators share: checks, levels, chunks of queries and output shapes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from icl_cp_kernels import Sets
from icl_cp_kernels.problem import Side

from .. import conformal
from ..frame.cells import Table
from ..learners.limits import STANDARD, Limits
from ..progress import chunks, track_parts
from .inputs import check_candidates, check_labels, check_table
from .peers import Peers, Standing
from .solvers import Solver

Levels = float | Sequence[float] | np.ndarray

CHUNK_ELEMENTS = 2**22  # the size of a chunk's largest working array


class _Divisible(Protocol):
    def of_queries(self, rows: np.ndarray, /) -> Any:
        """The solver for the queries at these positions in X."""


_Solver = TypeVar("_Solver", bound=_Divisible)


class Batch(NamedTuple, Generic[_Solver]):
    """Queries that share a solver."""

    rows: np.ndarray  # [m]: their positions in X
    x: np.ndarray  # [m, d]
    solver: _Solver
    chunk_rows: int = CHUNK_ELEMENTS  # how many the solver wants at a time


class Queries(NamedTuple):
    """New rows, and how the training rows count against them."""

    table: Table
    standing: Standing
    side: Side = "both"


class ConformalEstimator(BaseEstimator, ABC):
    """Takes rows, queries and levels, whether the labels are numbers or classes."""

    n_scores_: int
    tails_: int

    # With scikit-learn's metadata routing on, a Pipeline still passes the level to `predict`.
    __metadata_request__predict: ClassVar = {"confidence_level": True, "groups": False}

    def fit(self, X: Any, y: Any) -> Self:
        """Take the training rows: X (n, d), an array or a DataFrame, and y (n,)."""
        return self._take_rows(X, y)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_scores_")

    def _prepare(self) -> Limits:
        """Do what needs no rows, and return the limits that the rows must keep to."""
        return STANDARD

    @abstractmethod
    def _read_labels(self, y: Any, rows: int) -> np.ndarray:
        """Check y, and give it as numbers."""

    @abstractmethod
    def _fit(self, table: Table, y: np.ndarray) -> tuple[int, int]:
        """Keep what prediction needs, sharing no memory with these. Returns n_scores_, tails_."""

    def _rows_for(self, scores: int) -> int:
        """The number of training rows that gives this many scores."""
        return scores

    def _take_rows(self, X: Any, y: Any, groups: Any = None, weights: Any = None) -> Self:
        # A fit that fails must not leave the last fit's rows under this one's column names.
        if self.__sklearn_is_fitted__():
            del self.n_scores_
        table = check_table(self, X, self._prepare())
        n_scores, self.tails_ = self._fit(table, self._read_labels(y, table.shape[0]))
        self._peers = Peers(n_scores, groups, weights)
        self.n_scores_ = n_scores
        return self

    def _check_queries(self, X: Any) -> Table:
        check_is_fitted(self)
        if not hasattr(self, "_peers"):
            raise NotFittedError("this estimator was fitted by icl-cp 0.1: call fit again")
        return check_table(self, X)

    def _queries(self, X: Any, groups: Any, weights: Any, side: Side = "both") -> Queries:
        table = self._check_queries(X)
        return Queries(table, Standing(self._peers, table.shape[0], groups, weights), side)

    def _plain_queries(self, X: Any) -> Queries:
        """For point predictions, which need no groups or weights."""
        table = self._check_queries(X)
        return Queries(table, Standing(Peers(self.n_scores_), table.shape[0]))

    def _budgets(
        self, queries: Queries, confidence_level: Levels, unbounded: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distinct levels' budgets [m, levels], and which is whose, in the levels' shape.

        `unbounded` is what a warning says of the results that keep every label.
        """
        given: list[Any] = list(np.atleast_1d(confidence_level))
        if not given:
            raise ValueError("confidence_level is empty: give a level such as 0.9, or several")
        exact = [conformal.exact_level(level) for level in given]
        levels, standing = sorted(set(exact)), queries.standing
        budgets = standing.budgets(levels, self.tails_)
        needed = self._rows_for(conformal.scores_needed(levels[-1], self.tails_))
        standing.warn_of_infinite(unbounded, budgets[:, -1], levels[-1], needed)
        columns = [levels.index(level) for level in exact]
        return budgets, np.reshape(columns, np.shape(confidence_level))


class ConformalRegressor(RegressorMixin, ConformalEstimator):
    """A regressor whose sets hold the label of an exchangeable new row with probability ≥ 1−α.

    The methods' `groups` and `weights`, each (m,), are for an estimator whose `fit` took them.

    Attributes:
        n_scores_: the number of rows that a candidate is ranked against.
        tails_: 1 if α is spent on large absolute residuals, 2 if α/2 is spent on each sign.
    """

    def predict(
        self,
        X: Any,
        confidence_level: Levels | None = None,
        *,
        groups: Any = None,
        weights: Any = None,
    ) -> Any:
        """Point predictions, (m,). With a level, the pair that `predict_with_interval` gives."""
        if confidence_level is None:
            plain = self._plain_queries(X)
            return self._collect(plain, np.empty((plain.table.shape[0], 0))).prediction
        sets, columns = self._predict_sets(self._queries(X, groups, weights), confidence_level)
        return sets.prediction, intervals_of(sets, columns)

    def predict_interval(
        self, X: Any, confidence_level: Levels = 0.9, *, groups: Any = None, weights: Any = None
    ) -> np.ndarray:
        """Lower and upper ends, (m, 2), or (m, 2, k) for a sequence of k levels.

        An interval holds every piece of the conformal set, and is infinite where the set is.
        """
        queries = self._queries(X, groups, weights)
        return intervals_of(*self._predict_sets(queries, confidence_level))

    def predict_with_interval(
        self, X: Any, confidence_level: Levels = 0.9, *, groups: Any = None, weights: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The results of `predict` and of `predict_interval`, in one pass."""
        sets, columns = self._predict_sets(self._queries(X, groups, weights), confidence_level)
        return sets.prediction, intervals_of(sets, columns)

    def predict_set(
        self, X: Any, confidence_level: Levels = 0.9, *, groups: Any = None, weights: Any = None
    ) -> list[Any]:
        """For each row, the set's disjoint intervals in rising order, as a (pieces, 2) array.

        For a sequence of k levels, each row has a list of k such arrays.
        """
        sets, columns = self._predict_sets(self._queries(X, groups, weights), confidence_level)
        rows = conformal.pieces(sets, columns.max() + 1)
        if columns.ndim == 0:
            return [levels[0] for levels in rows]
        return [[levels[column] for column in columns] for levels in rows]

    def p_values(
        self, X: Any, candidates: Any, *, groups: Any = None, weights: Any = None
    ) -> np.ndarray:
        """The p-values, (m, g), of candidate labels: (g,) for all rows, or (m, g).

        The set at level 1−α holds the labels with p > α.
        """
        queries = self._queries(X, groups, weights)
        z = check_candidates(candidates, queries.table.shape[0])
        p = np.empty(z.shape)
        queries.standing.warn_of_unseen_groups()
        if z.size:
            for rows, x, solver, _ in self._chunks(queries, "p-values", z.shape[1]):
                one_tail = queries.standing.p_values(rows, solver.mass_below(x, z[rows]))
                p[rows] = np.minimum(self.tails_ * one_tail, 1)
        return p

    def _read_labels(self, y: Any, rows: int) -> np.ndarray:
        return check_labels(y, rows)

    @abstractmethod
    def _batches(self, queries: Queries) -> Iterable[Batch[Solver]]:
        """Check the queries' cells, and put each query in one batch."""

    def _predict_sets(self, queries: Queries, confidence_level: Levels) -> tuple[Sets, np.ndarray]:
        """The sets of the distinct levels, and which is whose, in the shape of the levels."""
        what = "intervals" if queries.side == "both" else "bounds"
        budgets, columns = self._budgets(queries, confidence_level, f"{what} are infinite")
        return self._collect(queries, budgets), columns

    def _collect(self, queries: Queries, budgets: np.ndarray) -> Sets:
        """Every query's sets. The pieces come in the order of the batches."""
        prediction, no_rows = np.empty(len(budgets)), np.empty(0, np.intp)
        parts = [(no_rows, no_rows, np.empty(0), np.empty(0))]
        for rows, x, solver, _ in self._chunks(queries, "Predicting"):
            sets = solver.sets_within(x, budgets[rows])
            prediction[rows] = sets.prediction
            parts.append((rows[sets.row], sets.level, sets.lower, sets.upper))
        return Sets(prediction, *map(np.concatenate, zip(*parts, strict=True)))

    def _chunks(self, queries: Queries, title: str, candidates: int = 1) -> Iterator[Batch[Solver]]:
        return in_chunks(self._batches(queries), queries.table.shape[0], title, candidates)


def in_chunks(
    batches: Iterable[Batch[_Solver]], total: int, title: str, candidates: int
) -> Iterator[Batch[_Solver]]:
    """Batches of `total` queries in all, cut to bound memory and to pace a progress bar."""

    def cut() -> Iterator[tuple[Batch[_Solver], int]]:
        for batch in batches:
            roomy = CHUNK_ELEMENTS // max(32 + batch.x.shape[1], candidates)
            for part in chunks(len(batch.rows), min(batch.chunk_rows, roomy), None):
                rows = batch.rows[part]
                yield Batch(rows, batch.x[part], batch.solver.of_queries(rows)), len(rows)

    return track_parts(cut(), title, total)


def intervals_of(sets: Sets, columns: np.ndarray) -> np.ndarray:
    """The hulls [m, 2, ...] of the sets at these positions among the levels."""
    return conformal.hulls(sets, columns.max() + 1).take(columns, axis=-1)
