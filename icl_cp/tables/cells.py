"""The ways in which a column's cells could be meant."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from . import dates, numbers
from .table import TEXT, Table, matches


class Cells:
    """One column, with two readings of each cell, [2, rows], and NaN where one fails.

    A number is read with a decimal point and a decimal comma, a date with the day and the month
    first. Parquet's own numbers and dates are taken as they are, and have no words.
    """

    def __init__(self, table: Table, position: int, missing: Sequence[str]) -> None:
        self.table, self.position = table, position
        stored, rows = table.columns[position], len(table.lines)
        is_date = pa.types.is_date(stored.type) or pa.types.is_timestamp(stored.type)
        self.dated, self.units = np.full(rows, is_date), np.full(rows, "", object)
        self.punctuation: list[str] = []  # gaps among numbers or dates, but categories among text
        if is_date or pa.types.is_integer(stored.type) or pa.types.is_floating(stored.type):
            values = dates.day_numbers(stored) if is_date else np.array(stored, float)
            self.words, self.filled = pa.nulls(rows, TEXT), ~np.isnan(values)
            self.readings = np.broadcast_to(values, (2, rows))
            return
        self.words = table.words(position, missing)
        self.readings = numbers.parse_numbers(self.words)
        self.filled = np.array(self.words.is_valid())
        if (not_plain := self.filled & np.isnan(self.readings).all(axis=0)).any():
            self._read_other_forms(not_plain, self.words.filter(not_plain))
        if table.sheet is not None:  # a number that nobody spelt has no choice of decimal mark
            typed = [isinstance(value, float) for value in table.sheet[position]]
            self.readings[1, typed] = self.readings[0, typed]

    def _read_other_forms(self, rows: np.ndarray, words: pa.Array) -> None:
        is_mark, is_date = matches(words, r"[\pP ]+"), matches(words, dates.DATE)
        self.punctuation = words.filter(is_mark).tolist()
        self.filled[rows], self.dated[rows] = ~is_mark, is_date
        self.readings[:, rows], self.units[rows] = numbers.parse_quantities(words)
        if is_date.any():
            self.readings[:, self.dated] = dates.parse_dates(words.filter(is_date))

    def unclear(self) -> np.ndarray:
        """Where both readings are plausible, and they differ."""
        first, second = self.readings
        # 01.02.2024 has the day first, and 1.234 is likely to be a thousand only among semicolons.
        has_point = matches(self.words, r"\D*\d+\..*")
        customary = has_point & (self.dated | (self.table.delimiter != ";"))
        return ((first < second) | (first > second)) & ~customary
