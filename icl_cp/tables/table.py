"""A table as it was saved, and how to find and name its parts."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
BATCH_CELLS = 500_000  # worked on at a time
_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", "."]


@dataclass
class Table:
    path: Path
    header: list[str]
    columns: list[pa.Array]  # of Parquet's types, or else text
    lines: np.ndarray  # each row's line or row number in the file
    delimiter: str | None = None  # of a text file
    sheet: np.ndarray | None = None  # a workbook's own values, [columns, rows]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not len(self.lines):
            raise ValueError(f"{self.path} has a header but no rows.")
        self._positions = pd.RangeIndex(len(self.header)).groupby(pd.Index(map(fold, self.header)))

    def find(self, name: str) -> int:
        """The position of a column, whatever its letter case and spacing."""
        found = list(self._positions.get(fold(name), []))
        if len(found) > 1:  # such as "t" beside "T"
            found = [i for i in found if self.header[i].strip() == name.strip()] or found
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}. Rename one.")
        if not found:
            raise no_column(self.path, name, self.header)
        return int(found[0])

    def text(self, columns: Iterable[int] | None = None, rows: slice = slice(None)) -> pa.Array:
        """Cells as text, column after column: one call then serves any number of columns."""
        chosen = self.columns if columns is None else [self.columns[i] for i in columns]
        return pa.concat_arrays([_as_text(column[rows]) for column in chosen]).fill_null("")

    def words(self, column: int, missing: Iterable[str] = ()) -> pa.Array:
        """A column's cells in one spelling, with null for a gap."""
        text = self.text([column])
        if (unusual := matches(text, ".*(?:[^ -~]|  ).*")).any():
            folded = pa.array(map(fold, text.filter(unusual).tolist()), TEXT)
            text = pc.replace_with_mask(text, unusual, folded)
        words = pc.ascii_lower(pc.ascii_trim_whitespace(text))
        is_gap = pc.is_in(words, pa.array([*_MISSING, *map(fold, missing)], TEXT))
        return pc.if_else(is_gap, pa.scalar(None, TEXT), words)

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """An error that names a cell."""
        name, value = self.header[column].strip(), self.text([column])[row].as_py()[:60]
        return ValueError(f"{self.path}, {self.place(row)}, column {name!r}: {value!r} {problem}")


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column if column.type == TEXT else column.cast(TEXT)
    except pa.ArrowException:  # lists, structs and bytes
        return pa.array([None if cell is None else str(cell) for cell in column.tolist()], TEXT)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match from end to end. A null does not."""
    return np.array(pc.match_substring_regex(text, f"(?s)^(?:{pattern})$"), bool)


def fold(text: str) -> str:
    """What two spellings of a name or a word have in common."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())


def no_column(path: Path, name: str, header: list[str]) -> ValueError:
    """An error that suggests the closest column, or lists the first few."""
    names = {fold(other): other.strip()[:60] for other in header if other.strip()}
    shown = ", ".join(map(repr, list(names.values())[:12])) + (", ..." if len(names) > 12 else ".")
    close = difflib.get_close_matches(fold(name), names, n=1)
    hint = f"Did you mean {names[close[0]]!r}?" if close else f"Its columns are {shown}"
    if len(header) == 1:
        hint += " In a text file, columns must be separated by commas, semicolons or tabs."
    return ValueError(f"{path} has no column {name!r}. {hint}")
