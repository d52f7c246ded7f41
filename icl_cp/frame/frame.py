"""Put the rules for numbers, gaps and categories together, for each group of queries."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from icl_cp_kernels.grouping import group_equal_rows

from .categories import Categories, indicators
from .cells import Cells, Table, find_kinds, read_cells
from .fills import fill_values
from .numbers import Numbers

_COMMON = 50  # a category or a kind of gap needs one token in 50, and two at least
_BLOCK_ELEMENTS = 2**22  # queries × features that are framed at a time


class Group(NamedTuple):
    """Queries that share a training matrix.

    The numbers are finite float64, and no column has N − 1 equal tokens. If that leaves no column,
    there is one of zeros. `x` may be the frame's own array, so it must not be written to.
    """

    rows: np.ndarray  # [m]: positions among the queries
    x: np.ndarray  # [n, d]
    x_query: np.ndarray  # [m, d]


class _Block(NamedTuple):
    """Some queries, and the choices that each of them leads to."""

    numbers: np.ndarray  # [m, columns]
    codes: list[np.ndarray]  # [m] for each column of categories
    kept: np.ndarray  # [m, features]: the columns' values, their gaps' flags, then the categories


class Frame:
    """A training table, ready to be turned into numbers together with any query.

    Args:
        table: the training rows, which are copied.
        max_features: more than this, once categories and gaps have their columns, is an error.
    """

    def __init__(self, table: Table, max_features: float = math.inf) -> None:
        self._kinds, self._max_features = find_kinds(table), max_features
        names = list(getattr(table, "columns", range(table.shape[1])))
        # By name, so that the order of a DataFrame's or a file's columns does not matter.
        keys = [(0, _sort_key(n), n) if isinstance(n, str) else (1,) for n in names]
        self._order = sorted(range(len(names)), key=keys.__getitem__)
        self.names: list[Any] = [names[j] for j in self._order]
        cells = self.read(table)
        self._x = np.array(cells.dense(), copy=True if cells.numbers is table else None, order="C")
        self._needed = max(2, math.ceil((len(self._x) + 1) / _COMMON))
        self._numbers = Numbers(self._x)
        self._categories = {j: Categories(text, self._needed) for j, text in cells.text.items()}
        self._gappy = np.flatnonzero(
            (self._numbers.known > 0) & (self._numbers.known < len(self._x))
        )
        # The column that each possible feature comes from, and where each sort of feature starts.
        of_text = [np.full(len(categories), j) for j, categories in self._categories.items()]
        sources = [np.arange(len(self.names)), self._gappy, *of_text]
        self._sources = np.concatenate(sources)
        self._starts = np.cumsum([len(part) for part in sources[:-1]])
        if not self.is_plain:
            self._check_width(self._choose(self._x[:1], self._train_codes(slice(1))).kept[0])

    @property
    def is_plain(self) -> bool:
        """Whether the training table is all numbers, with no gaps."""
        return bool((self._numbers.known == len(self._x)).all())

    def read(self, table: Table) -> Cells:
        """Check a table with the training table's columns, and read it as queries."""
        return read_cells(table, self._kinds).in_order(self._order)

    def groups(self, queries: Cells) -> Iterator[Group]:
        """Every query in exactly one group."""
        for start, block in self._blocks(queries):
            gaps = np.isnan(block.numbers).any(0) & block.kept[:, : len(self.names)].any(0)
            filled = np.union1d(self._gappy, np.flatnonzero(gaps))
            fills, x_query = self._fills(block, filled), block.numbers.copy()
            x_query[:, filled] = np.where(np.isnan(x_query[:, filled]), fills, x_query[:, filled])
            # A fill matters to the training matrix only where that has gaps.
            train_fills = fills[:, np.searchsorted(filled, self._gappy)]
            as_bytes = np.ascontiguousarray(train_fills).view(np.uint8)
            for rows in group_equal_rows(np.hstack([block.kept.view(np.uint8), as_bytes])):
                kept = block.kept[rows[0]]
                self._check_width(kept)
                codes = [column[rows] for column in block.codes]
                queries_features = self._features(kept, x_query[rows], block.numbers[rows], codes)
                yield Group(start + rows, self._train(kept, train_fills[rows[0]]), queries_features)

    def columns_used(self, queries: Table) -> list[str]:
        """The names of the columns that count for at least one of the queries."""
        used = np.zeros(len(self._sources), bool)
        for _, block in self._blocks(self.read(queries)):
            used |= block.kept.any(0)
        return [self.names[j] for j in np.unique(self._sources[used])]

    def _blocks(self, queries: Cells) -> Iterator[tuple[int, _Block]]:
        codes = [categories.encode(queries.text[j]) for j, categories in self._categories.items()]
        step = max(1, _BLOCK_ELEMENTS // len(self._sources))
        for start in range(0, queries.numbers.shape[0], step):
            rows = slice(start, start + step)
            yield start, self._choose(queries.dense(rows), [column[rows] for column in codes])

    def _choose(self, numbers: np.ndarray, codes: list[np.ndarray]) -> _Block:
        known = self._numbers.known[self._gappy] + ~np.isnan(numbers[:, self._gappy])
        flags = np.minimum(known, len(self._x) + 1 - known) >= self._needed
        of_text = map(Categories.kept, self._categories.values(), codes)
        kept = np.hstack([self._numbers.kept(numbers, self._needed), flags, *of_text])
        return _Block(numbers, codes, kept)

    def _fills(self, block: _Block, columns: np.ndarray) -> np.ndarray:
        """[m, columns], with 0 for a column that the query drops."""
        fills, kept = np.zeros((len(block.numbers), len(columns))), block.kept[:, : len(self.names)]
        if not len(columns):
            return fills
        for rows in group_equal_rows(kept):
            # A dropped column has no say in the order: an encoder may make it in some splits only.
            queries, used = block.numbers[rows], kept[rows[0]]
            if len(filled := columns[used[columns]]):
                quartiles = self._numbers.quartiles(queries, filled)
                values = fill_values(self._x, queries, filled, np.flatnonzero(used), quartiles)
                fills[np.ix_(rows, used[columns])] = values
        return fills

    def _train(self, kept: np.ndarray, fills: np.ndarray) -> np.ndarray:
        if self.is_plain and kept.all():
            return self._x
        filled = self._x.copy() if len(fills) else self._x
        for column, fill in zip(self._gappy, fills, strict=True):
            filled[np.isnan(filled[:, column]), column] = fill
        return self._features(kept, filled, self._x, self._train_codes(slice(None)))

    def _train_codes(self, rows: slice) -> list[np.ndarray]:
        return [categories.codes[rows] for categories in self._categories.values()]

    def _features(
        self, kept: np.ndarray, filled: np.ndarray, unfilled: np.ndarray, codes: list[np.ndarray]
    ) -> np.ndarray:
        """The kept features of some rows, from their numbers and their categories' codes."""
        if not kept.any():
            return np.zeros((len(filled), 1))
        values, flags, *of_text = map(np.flatnonzero, np.split(kept, self._starts))
        gaps = np.isnan(unfilled.take(self._gappy[flags], axis=1))
        return np.hstack([filled.take(values, axis=1), gaps, *map(indicators, codes, of_text)])

    def _check_width(self, kept: np.ndarray) -> None:
        if (width := np.count_nonzero(kept)) > self._max_features:
            made = np.bincount(self._sources[kept])
            raise ValueError(
                f"with their categories and gaps, the columns make {width:,} features, and the"
                f" limit is {self._max_features:,}. Leave some out:"
                f" {self.names[made.argmax()]!r} makes {made.max()}"
            )


def _sort_key(name: str) -> list[str | float]:
    """Alphabetical, but with numbers by value, so that a spectrum's neighbours stay together."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", name.strip().casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
