"""A table's rows with columns added, as CSV, TSV, xlsx or Parquet."""

import csv
import io
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..files import atomic_path
from ..progress import chunks
from .columns import Rows
from .reading import MAX_COLUMNS
from .table import BATCH_CELLS, TEXT, Table, fold, matches

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_SHEET_ROWS, CELL_LENGTH = 1_048_575, 32_767
_CONTROL = r".*[\x00-\x08\x0b\x0c\x0e-\x1f].*"
_FORMULA = r"(?:\s*[=+@-]|[\t\r]).*"
_SIGNED_NUMBER = r"\s*[+-][$€£]?[\d.,' ]*(?:[eE][+-]?\d+)?[%€]?\s*"


def check_fits(table: Table, path: Path | None) -> None:
    """Refuse, before the work starts, what the output format cannot hold."""
    suffix = path.suffix.lower() if path else ""
    if suffix == ".parquet" and len(set(table.header)) < len(table.header):  # readers refuse it
        raise ValueError(f"{table.path} has two columns of one name. Rename one, or write CSV.")
    if suffix != ".xlsx":
        return
    if len(table.lines) > _SHEET_ROWS or len(table.header) + 3 > MAX_COLUMNS:
        size = f"{_SHEET_ROWS:,} rows and {MAX_COLUMNS:,} columns"
        raise ValueError(f"A sheet holds {size}. Write CSV or Parquet instead.")
    if matches(pa.array(table.header), _CONTROL).any():
        raise ValueError(f"{table.path} has a control character in its header. Write CSV instead.")
    cells = table.text()
    unfit = matches(cells, _CONTROL) | (pc.utf8_length(cells).to_numpy() > CELL_LENGTH)
    if unfit.any():
        column, row = divmod(int(unfit.argmax()), len(table.lines))
        problem = "is too long for xlsx or has a control character. Write CSV instead."
        raise table.error(row, column, problem)


def write_results(new: Rows, added: dict[str, Any], path: Path | None, text: set[str]) -> None:
    """Write to `path` by its suffix, or print CSV. The columns named in `text` stay text."""
    taken = set(map(fold, new.table.header))  # the added names are numbered if one is taken
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    ending = next(end for end in endings if taken.isdisjoint(name + end for name in added))
    header, results = new.table.header + [name + ending for name in added], list(added.values())
    delimiter = new.table.delimiter or ","
    if path is None:
        return _write_text(sys.stdout, new, header, results, delimiter)
    suffix = path.suffix.lower()
    with atomic_path(path) as temporary:
        if write := {".xlsx": _write_workbook, ".parquet": _write_parquet}.get(suffix):
            return write(temporary, header, _typed_columns(new, set(map(fold, text))) + results)
        delimiter = {".tsv": "\t", ".csv": delimiter.replace("\t", ",")}.get(suffix, delimiter)
        with temporary.open("w", encoding="utf-8", newline="") as file:
            _write_text(file, new, header, results, delimiter)


def _write_text(
    file: TextIO, new: Rows, header: list[str], results: list[np.ndarray], delimiter: str
) -> None:
    table, names = new.table, pa.array(header, TEXT)
    # csv can leave a lone carriage return unquoted, which would split its row.
    has_return = any(matches(text, r".*\r.*").any() for text in (names, table.text()))
    quoting = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    mark = new.decimal if new.decimal and table.delimiter else "."
    style = {"sep": delimiter, "decimal": mark, "quoting": quoting, "lineterminator": "\n"}
    title = None if file.isatty() else "Writing"  # a bar would draw over the rows
    for rows in chunks(len(table.lines), BATCH_CELLS // len(header), title):
        cells = _inert(table.text(rows=rows)).reshape(len(table.columns), -1)
        added = [_inert(pa.array(r[rows])) if r.dtype == object else r[rows] for r in results]
        block = pd.concat([pd.DataFrame(cells.T, dtype=object), *map(pd.Series, added)], axis=1)
        block.to_csv(file, header=rows.start == 0 and _inert(names), index=False, **style)
    file.flush()


def _inert(cells: pa.Array) -> np.ndarray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = np.array(cells, object)
    risky = matches(cells, _FORMULA) & ~matches(cells, _SIGNED_NUMBER)
    text[risky] = "'" + text[risky]
    return text


def _typed_columns(new: Rows, codes: set[str]) -> list[Any]:
    """Arrow or NumPy arrays. A text file's columns become numbers where that loses nothing."""
    table, columns = new.table, list(new.table.columns)
    if table.delimiter is None:
        return columns if table.sheet is None else list(table.sheet)
    # Codes such as 007, or with more digits than a spreadsheet keeps, stay text.
    whole, fraction = r"-?(?:0|[1-9]\d{0,14})", rf"[{new.decimal or '.'}]\d+(?:e[+-]?\d\d?)?"
    for i in [i for i, name in enumerate(table.header) if fold(name) not in codes]:
        words = table.words(i)
        if len(filled := words.drop_null()) and matches(filled, f"{whole}(?:{fraction})?").all():
            kind = pa.int64() if matches(filled, whole).all() else pa.float64()
            columns[i] = pc.replace_substring(words, ",", ".").cast(kind)
    return columns


def _write_parquet(path: Path, header: list[str], columns: list[Any]) -> None:
    def array(values: Any) -> pa.Array:
        try:
            return values if isinstance(values, pa.Array) else pa.array(values)
        except pa.ArrowException:  # a sheet's column of mixed types
            return pa.array([None if value is None else str(value) for value in values])

    table = pa.table(list(map(array, columns)), names=header)
    with pq.ParquetWriter(path, table.schema) as writer:
        for rows in chunks(len(table), max(10_000, BATCH_CELLS // len(header)), "Writing"):
            writer.write_table(table[rows])


def _write_workbook(path: Path, header: list[str], columns: list[Any]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("intervals")

    def cell(value: Any) -> Any:
        if isinstance(value, int | float):
            is_typed = abs(value) < (10**15 if isinstance(value, int) else np.inf)
        else:
            is_typed = not isinstance(value, str | bytes | list | dict)
        if is_typed and not getattr(value, "tzinfo", None):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, str(value))
        text.data_type = "s"  # openpyxl would store "=..." as a formula
        return text if text.value else None

    try:
        sheet.append(list(map(cell, header)))
        for rows in chunks(len(columns[0]), BATCH_CELLS // 5 // len(header), "Writing"):
            for row in zip(*(column[rows].tolist() for column in columns), strict=True):
                sheet.append(list(map(cell, row)))
        book.save(content := io.BytesIO())
    finally:  # after a failure, openpyxl's open files would each print a traceback at exit
        with suppress(Exception):
            sheet.close()
    path.write_bytes(content.getbuffer())
