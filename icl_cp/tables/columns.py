"""What each column holds: numbers, dates, text or an identifier.

TRAIN decides, and a cell of either file that disagrees is an error. So every way to split the
same rows that runs at all sees the same kinds, which keeps the choice symmetric.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..progress import chunks
from . import dates, numbers
from .cells import Cells
from .reading import read_table, refuse_summary_row
from .table import BATCH_CELLS, TEXT, Table, fold, matches

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|row|no\.?|nr\.?|#|unnamed: \d+|__index.*|)"
    r"|.*[a-z](Id|ID)"
)
_WHICH_MARK = "could be a fraction or thousands. Pass --decimal point or --decimal comma."
_WHICH_ORDER = "could have the day or the month first. Pass --day-first or --month-first."


@dataclass(frozen=True)
class Reading:
    """The user's choices about how to read the files."""

    target: str
    exclude: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str = "utf-8"


@dataclass
class Rows:
    """Features by name: float64 with NaN for missing, or categories with "" for missing."""

    table: Table
    features: pd.DataFrame
    decimal: str | None


class Column(NamedTuple):
    kind: Literal["number", "date", "text"]
    unit: str = ""
    month_first: int | None = None  # which reading of a date is the usual one


class Dataset:
    """A training file, and how to read other files like it."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.reading = reading
        self._gap_codes = numbers.parse_numbers(pa.array(map(fold, reading.missing), TEXT))
        table = read_table(path, [reading.target], reading.encoding)
        refuse_summary_row(table)
        target = table.find(reading.target)
        text, kept = set(map(table.find, reading.text)), set(map(table.find, reading.keep))
        names = [name.strip() for name in table.header]
        self.target = names[target]
        others = set(range(len(names))) - set(map(table.find, reading.exclude)) - {target}
        identifiers = {i for i in others - text - kept if _IDENTIFIER.fullmatch(names[i])}
        self.identifiers = [names[i] for i in sorted(identifiers)]
        if not (used := sorted(others - identifiers)):
            raise ValueError(f"{path} has no column to predict {self.target!r} from.")

        cells = _check_cells(table, [names[i] for i in [*used, target]], reading.missing)
        self.columns = {
            n: Column("text") if c.position in text else self._column(c) for n, c in cells.items()
        }
        if self.columns[self.target].kind == "date":
            raise ValueError(f"The target {self.target!r} holds dates. Give it as a count of days.")
        self.train = self._rows(table, self.columns, cells, None)
        self.has_classes = self.columns.pop(self.target).kind == "text"
        y = self.train.features.pop(self.target).mask(lambda values: values == "")
        self.unlabelled = int(y.isna().sum())
        if self.unlabelled == len(y):
            raise ValueError(f"{path} has no value in column {self.target!r}.")
        self.train.features, self.y = self.train.features[y.notna()], y.dropna().to_numpy()

    def read_new(self, path: Path) -> Rows:
        """Another file's rows, with the columns matched by name."""
        table = read_table(path, list(self.columns), self.reading.encoding)
        measured = [name for name, column in self.columns.items() if column.kind != "text"]
        cells = _check_cells(table, measured, self.reading.missing)
        same_style = table.delimiter == self.train.table.delimiter
        return self._rows(table, self.columns, cells, self.train.decimal if same_style else None)

    def _column(self, cells: Cells) -> Column:
        """The kind of half of the cells or more, so that a stray word does not make a category."""
        filled, unit = (
            cells.filled.sum(),
            mode(cells.units[cells.filled]) if any(cells.units) else "",
        )
        needed = min(filled, (filled + len(cells.punctuation)) / 2)
        if not needed:
            return Column("text")  # accepts anything in NEW
        if cells.dated.sum() >= needed:
            an_order_fits = np.isfinite(cells.readings[:, cells.dated]).all(axis=1).any()
            if not an_order_fits and matches(cells.words, dates.CLOCK)[cells.dated].all():
                return Column("text")
            usual = None if self.reading.day_first is None else int(not self.reading.day_first)
            return Column("date", month_first=_settle([cells], usual, _WHICH_ORDER))
        is_plain = ~np.isnan(cells.readings).all(axis=0) & (cells.units == "") & ~cells.dated
        if is_plain.sum() >= needed or numbers.look_like_numbers(cells.words).sum() >= needed:
            return Column("number", unit)
        is_code = set(cells.units) - {unit, ""} and not re.fullmatch(numbers.KNOWN_UNIT, unit)
        in_unit = (cells.units == unit).sum()
        has_unit = unit not in ("", "e") and in_unit >= needed and 2 * in_unit > filled
        is_money = matches(cells.words, numbers.MONEY).sum() > max(needed, filled / 2)
        return Column("number", unit) if is_money or (has_unit and not is_code) else Column("text")

    def _rows(
        self, table: Table, columns: dict[str, Column], cells: dict[str, Cells], mark: str | None
    ) -> Rows:
        """The columns' values. `mark` is the decimal mark if the file does not show its own."""
        numeric = [cells[name] for name, column in columns.items() if column.kind == "number"]
        usual, given = numbers.MARKS.index(mark) if mark else None, self.reading.decimal
        comma = numbers.MARKS.index(given) if given else _settle(numeric, usual, _WHICH_MARK)
        features, marks = {}, Counter[str]()
        for name, column in columns.items():
            if column.kind == "text":
                words = table.words(table.find(name), self.reading.missing).fill_null("")
                # "north." is "north", and code 3 may be saved as 3.0.
                words = pc.replace_substring_regex(words, r"^(\d+)\.0+$|\.$", r"\1")
                features[name] = words.dictionary_encode().to_pandas()
            else:
                features[name] = self._values(name, cells[name], column, int(comma or 0))
                marks.update(cells[name].punctuation)
        if total := marks.total():
            shown = ", ".join(repr(word[:10]) for word, _ in marks.most_common(5))
            gaps = f"{total:,} gap{'s' * (total > 1)}"
            table.notes.append(f"{table.path}: found {gaps} written as punctuation: {shown}.")
        return Rows(table, pd.DataFrame(features), None if comma is None else numbers.MARKS[comma])

    def _values(self, name: str, cells: Cells, column: Column, comma: int) -> np.ndarray:
        """Numbers or day numbers, or an error that names the first cell of another kind."""
        is_date = column.kind == "date"
        way = _settle([cells], column.month_first, _WHICH_ORDER) if is_date else comma
        values = cells.readings[way or 0]
        right = np.isfinite(values) & (cells.dated == is_date) & (cells.units == column.unit)
        if not (wrong := cells.filled & ~right).any():
            # So that --missing -999.9 also finds -999.90, and its nearest float32.
            for code in () if is_date else self._gap_codes[comma]:
                values = np.where(np.isclose(values, code, rtol=2**-24, atol=0), np.nan, values)
            return values
        problem = f"is not a {column.kind}" + f" in {column.unit!r}" * bool(column.unit)
        if column.unit and cells.units[wrong][0] not in ("", column.unit):
            problem += ": the units differ. Write the column in one unit"
        else:
            problem += " with a decimal comma" * (comma and not is_date)
            problem += ". Correct the cell, or name it with --missing if it marks a gap"
        problem += ", or pass the column to --text" + " or --exclude" * (name != self.target) + "."
        raise cells.table.error(int(wrong.argmax()), cells.position, problem)


def _check_cells(table: Table, names: list[str], missing: Sequence[str]) -> dict[str, Cells]:
    steps = chunks(len(names), BATCH_CELLS // len(table.lines), "Checking columns")
    return {name: Cells(table, table.find(name), missing) for step in steps for name in names[step]}


def _settle(columns: list[Cells], usual: int | None, doubt: str) -> int | None:
    """The reading that most cells prove, else the `usual` one. Never a guess."""
    fails = (np.isnan(cells.readings) for cells in columns)
    votes = sum(((fail[::-1] & ~fail).sum(axis=1) for fail in fails), np.zeros(2))
    if votes.any():
        return int(votes.argmax())
    for cells in columns:
        if usual is None and (unclear := cells.unclear()).any():
            raise cells.table.error(int(unclear.argmax()), cells.position, doubt)
    return usual
