"""Read a table's cells as numbers or categories.

The training rows settle each column's kind, and a cell that disagrees is an error. So every way to
split the same rows that runs at all sees the same kinds, which keeps the choice symmetric.
"""

import datetime
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from .places import check_finite, place

Table: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_array  # the last two hold float64


class Kind(StrEnum):
    number = "number"
    boolean = "boolean"  # fitted as categories, like the words True and False in a file
    date = "date"
    duration = "duration or time of day"
    category = "category"
    blank = "blank"  # in every training row, so a query may hold anything


_TYPED = dict.fromkeys("biuf", Kind.number) | {"M": Kind.date, "m": Kind.duration}
_ISO_DATE = re.compile(r"\d{4}-\d\d")
_BOOLEAN_LEVELS = np.array(["", "False", "True"], object)
_MEASURES = (Kind.number, Kind.date, Kind.duration)


class Text(NamedTuple):
    """A column of categories. A gap is the category ""."""

    levels: np.ndarray  # distinct strings
    codes: np.ndarray  # [rows]: positions in `levels`


class Cells(NamedTuple):
    numbers: np.ndarray | sparse.csr_array  # [rows, columns]; NaN in gaps and in columns of text
    text: dict[int, Text]  # by the column's position

    def dense(self, rows: slice = slice(None)) -> np.ndarray:
        """Some rows of `numbers`. A sparse matrix is only ever expanded this much at a time."""
        block = self.numbers[rows]
        return block if isinstance(block, np.ndarray) else block.toarray()

    def in_order(self, columns: list[int]) -> "Cells":
        """With the columns in this order."""
        text = {new: self.text[old] for new, old in enumerate(columns) if old in self.text}
        is_same = columns == sorted(columns)
        return Cells(self.numbers if is_same else self.numbers[:, columns], text)


def find_kinds(table: Table) -> list[Kind]:
    """The kind of each column of a training table."""
    if isinstance(table, np.ndarray):
        return [Kind.blank if empty else Kind.number for empty in np.all(np.isnan(table), 0)]
    if not isinstance(table, pd.DataFrame):
        return [Kind.number] * table.shape[1]
    blank, typed = table.isna().to_numpy().all(0), _TYPED | {"b": Kind.boolean}
    return [
        Kind.blank if blank[j] else typed.get(dtype.kind) or _kind_of_objects(table.iloc[:, j])
        for j, dtype in enumerate(table.dtypes)
    ]


def read_cells(table: Table, kinds: Sequence[Kind]) -> Cells:
    """Dates and durations become days. Raises ValueError for an infinite or unreadable cell."""
    if isinstance(table, np.ndarray | sparse.csr_array) and set(kinds) <= {Kind.number, Kind.blank}:
        check_finite("X", table, table, allow_nan=True)
        return Cells(table, {})
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(Cells(table, {}).dense())
    numbers, text = np.full(table.shape, np.nan), {}
    typed = [_TYPED.get(dtype.kind) for dtype in table.dtypes]
    read_as = [Kind.number if kind == Kind.boolean else kind for kind in kinds]
    plain = np.array([a == b == Kind.number for a, b in zip(typed, read_as, strict=True)])
    numbers[:, plain] = table.iloc[:, plain].to_numpy(np.float64, na_value=np.nan)
    for j in np.flatnonzero(~plain).tolist():
        if kinds[j] == Kind.category:
            text[j] = read_text(table.iloc[:, j])
            continue
        codes, values = _factorize(table.iloc[:, j])
        measures = _measure(values, read_as[j])
        numbers[:, j] = np.append(measures, np.nan)[codes]
        if kinds[j] != Kind.blank and len(wrong := np.flatnonzero(np.isnan(measures))):
            raise _misfit(table, int((codes == wrong[0]).argmax()), j, kinds[j])
    check_finite("X", numbers, table, allow_nan=True)
    for j in [j for j, kind in enumerate(kinds) if kind == Kind.boolean]:
        is_level = np.stack([np.isnan(numbers[:, j]), numbers[:, j] == 0, numbers[:, j] == 1])
        if not (fits := is_level.any(0)).all():
            raise _misfit(table, int(fits.argmin()), j, Kind.boolean)
        text[j], numbers[:, j] = Text(_BOOLEAN_LEVELS, is_level.argmax(0)), np.nan
    return Cells(numbers, text)


def _misfit(table: pd.DataFrame, row: int, column: int, kind: Kind) -> ValueError:
    return ValueError(
        f"X holds {str(table.iat[row, column])!r} in {place(table, row, column)}, which is not a"
        f" {kind} as most of that column's training cells are. Correct or empty the cell, or give"
        " the column a categorical dtype"
    )


def read_text(column: pd.Series) -> Text:
    """Values of any type as categories."""
    codes, values = _factorize(column)
    # A gap turns a column of integer codes into floats, and 3.0 is still category 3.
    words = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in values.tolist()
    ]
    merged, levels = pd.factorize(np.array([*words, ""], object))
    return Text(levels, merged[codes])


def _kind_of_objects(column: pd.Series) -> Kind:
    """The kind of at least half of the cells, so that a stray word does not make categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Kind.category
    codes, values = _factorize(column)
    if not len(values):
        return Kind.blank
    if pd.api.types.infer_dtype(values) == "boolean":  # a gap turns their dtype into object
        return Kind.boolean
    for kind in _MEASURES:
        if np.isnan(_measure(values, kind))[codes[codes >= 0]].mean() <= 0.5:
            return kind
    return Kind.category


def _factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each cell's position among the column's distinct values, or −1 for a gap, and those."""
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"column {column.name!r} holds more than single values ({error})"
        ) from error
    if values.dtype.kind not in _TYPED and "" in values:
        empty = values.get_loc("")
        return np.where(codes == empty, -1, codes - (codes > empty)), values.delete(empty)
    return codes, values


def _measure(values: pd.Index, kind: Kind) -> np.ndarray:
    """Distinct values as float64, with NaN for those that are not of this kind."""
    typed = _TYPED.get(values.dtype.kind)
    if kind == Kind.blank:
        return np.fmax.reduce([_measure(values, other) for other in _MEASURES])
    if typed not in (None, kind):
        return np.full(len(values), np.nan)
    if kind == Kind.number:
        objects = values.to_numpy(object)
        if any(isinstance(value, complex) for value in objects):
            raise ValueError("Complex data not supported")
        return pd.to_numeric(objects, errors="coerce").astype(np.float64)
    if typed is None:
        convert = _as_date if kind == Kind.date else _as_duration
        values = [convert(value) for value in values.to_numpy(object)]
        if all(value is None for value in values):  # plain words, as is usual, need no parser
            return np.full(len(values), np.nan)
    if kind == Kind.date:
        times = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
        return _days(pd.DatetimeIndex(times).tz_localize(None).to_numpy() - np.datetime64(0, "s"))
    return _days(pd.to_timedelta(values).to_numpy())


def _days(durations: np.ndarray) -> np.ndarray:
    return durations / np.timedelta64(1, "D")


def _as_date(value: Any) -> str | None:
    # ISO 8601 is how date objects print, and the one unambiguous spelling.
    return str(value) if _ISO_DATE.match(str(value)) else None


def _as_duration(value: Any) -> datetime.timedelta | np.timedelta64 | None:
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    return value if isinstance(value, datetime.timedelta | np.timedelta64) else None
