"""CSV, TSV, xlsx and Parquet files as tables."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..progress import open_tracked
from .table import BATCH_CELLS, TEXT, Table, fold, matches, no_column

MAX_COLUMNS = 16_384  # as in a spreadsheet
_HEADER_LINES = 50  # the header is looked for this far down
_SUMMARY = r"(?i)\s*(grand total|totals?|sum|average|mean)\s*:?\s*"
_PHRASE = re.compile(r"(?is)notes?$|(?=.*[ :]).*[^\W\d]{3}")  # a word, and a space or a colon

Record = tuple[int, list[str]]  # a line number and its cells


def read_table(path: Path, expected: Sequence[str], encoding: str = "utf-8") -> Table:
    """Read a file by its suffix. The header is the row that holds most of the `expected` names."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".gz", ".zip"):
        raise ValueError(f"{path}: cannot read {suffix} files. Save it as CSV, xlsx or Parquet.")
    with open_tracked(path) as file:
        try:
            if suffix == ".parquet":
                stored = pq.ParquetFile(file).read()
                columns = [column.combine_chunks() for column in stored.columns]
                return Table(path, stored.column_names, columns, 1 + np.arange(len(stored)))
            if suffix in (".xlsx", ".xlsm"):
                return _read_workbook(path, file, expected)
            return _read_text(path, file, expected, encoding)
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding} text. Save it as CSV UTF-8, or name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except (pa.ArrowException, BadZipFile, LookupError, OSError, SyntaxError) as error:
            raise ValueError(f"{path} is not a readable {suffix[1:]} file ({error}).") from None


def _read_text(path: Path, file: BinaryIO, expected: Sequence[str], encoding: str) -> Table:
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    csv.field_size_limit(2**31 - 1)
    text = io.TextIOWrapper(file, codec, newline="")
    head = list(islice(text, _HEADER_LINES))
    splits = {mark: list(_records(path, head, mark, strict=False)) for mark in ",;\t|"}
    delimiter, start, notes = _find_header(path, splits, expected)
    # Titles above the header need not be well-formed CSV.
    lines = chain(["\n"] * (start - 1), head[start - 1 :], text)
    return _table(path, _records(path, lines, delimiter, strict=True), delimiter, notes)


def _records(path: Path, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Record]:
    """The rows that are not blank, with the line on which each starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: check the quotes ({error}).") from None


def _read_workbook(path: Path, file: BinaryIO, expected: Sequence[str]) -> Table:
    import openpyxl  # slow to import, and most runs do not need it

    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        heads = {s: list(_as_records(_filled_cells(s, _HEADER_LINES))) for s in sheets}
        sheet, start, notes = _find_header(path, heads, expected)
        cells = {line: row for line, row in _filled_cells(sheet).items() if line >= start}
    if len(sheets) > 1:
        notes.append(f"{path}: read the sheet {sheet.title!r}.")
    table = _table(path, _as_records(cells), None, notes)
    rows = [cells[line] for line in table.lines]
    used = sorted(set(cells[start]).union(*rows))
    table.sheet = np.array([[row.get(i) for row in rows] for i in used], object)
    return table


def _filled_cells(sheet: Any, last_row: int | None = None) -> dict[int, Any]:
    """Values by row and column. A sheet may have a formatted cell a million rows down."""
    sheet.reset_dimensions()  # some programs record a wrong size
    rows = islice(sheet.iter_rows(values_only=True), last_row)
    filled = ({i: v for i, v in enumerate(row) if v is not None and str(v).strip()} for row in rows)
    return {line: row for line, row in enumerate(filled, 1) if row}


def _as_records(cells: dict[int, Any]) -> Iterator[Record]:
    used = sorted(set().union(*cells.values()))
    return ((line, [str(row.get(i, "")) for i in used]) for line, row in cells.items())


def _find_header(
    path: Path, heads: dict[Any, list[Record]], expected: Sequence[str]
) -> tuple[Any, int, list[str]]:
    """Among the first rows of each sheet or separator: the best one, its header's line, notes."""
    keys = set(map(fold, expected))

    def score(choice: Any, row: list[str]) -> tuple[int, ...]:
        names = set(map(fold, row)) - {""}  # their number tells a header from a title
        is_full = isinstance(choice, str) and len(row) == len(heads[choice][-1][1])
        return len(keys & names), min(len(names), 3), is_full

    rows = [(score(key, row), key, line, row) for key in heads for line, row in heads[key]]
    if not rows:
        raise ValueError(f"{path} is empty.")
    (found, *_), choice, line, header = max(rows, key=lambda row: row[0])
    if not found:
        words = " ".join(header).split()
        if 2 * sum(bool(re.fullmatch(r"[-+.,\de]+", word)) for word in words) >= len(words):
            raise ValueError(
                f"{path} has no header: line {line} holds values, not column names. Add a first "
                "line of names, and separate all columns by commas, semicolons or tabs."
            )
        raise no_column(path, expected[0], header)
    skipped = heads[choice][0][0] < line
    return choice, line, [f"{path}: skipped what is above the header on line {line}."] * skipped


def _table(path: Path, records: Iterator[Record], delimiter: str | None, notes: list[str]) -> Table:
    """A header and the rows under it, as columns."""
    _, header = first = next(records)
    if (width := len(header)) > MAX_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    lines, batches, batch = [], [], list[str]()
    for line, row in _without_footnotes(path, first, records, notes):
        if len(row) < width or any(map(str.strip, row[width:])):
            raise ValueError(
                f"{path}, line {line} has {len(row)} cells, but the header has {width}: "
                f"it starts with {row[0][:40]!r}."
            )
        lines.append(line)
        batch += row[:width]
        if len(batch) > BATCH_CELLS:  # Python's strings take several times the memory
            batches.append(pa.array(batch, TEXT))
            batch.clear()
    cells = pa.concat_arrays([*batches, pa.array(batch, TEXT)])
    batches.clear()
    columns = [cells.take(np.arange(i, len(cells), width)) for i in range(width)]
    # A separator at the end of each line does not make a column.
    kept = [i for i in range(width) if header[i].strip() or not matches(columns[i], r"\s*").all()]
    header, columns = [header[i] for i in kept], [columns[i] for i in kept]
    return Table(path, header, columns, np.array(lines), delimiter, notes=notes)


def _without_footnotes(
    path: Path, header: Record, records: Iterator[Record], notes: list[str]
) -> Iterator[Record]:
    """The rows, less any phrases that end the file alone, set apart or under a number."""
    width, above, phrases = len(header[1]), header, list[Record]()
    for record in records:
        row = record[1]
        is_short = len(row) < width or row.count("") >= len(row) - 1
        if is_short and _PHRASE.match(" ".join(row).strip()):
            phrases.append(record)
            continue
        yield from phrases
        yield (above := record)
        phrases.clear()
    for line, row in phrases:
        is_set_apart = width > 1 and (line > above[0] + 1 or len(row) == 1)
        cell_above = next((a for a, b in zip(above[1], row, strict=False) if b.strip()), "")
        if above is not header and (is_set_apart or re.fullmatch(r"\W*\d[\d\W]*", cell_above)):
            notes.append(f"{path}: skipped the notes under the table, from line {line}.")
            return
        yield (above := (line, row))


def refuse_summary_row(table: Table) -> None:
    """A row of totals would be fitted as one huge observation."""
    for column in np.flatnonzero(matches(table.text(rows=slice(-1, None)), _SUMMARY)).tolist():
        cells = table.text([column]).tolist()
        if len(cells) > 2 and cells.count(cells[-1]) == 1:
            problem = "looks like a row of totals. Delete the row, or move it up if it is data."
            raise table.error(-1, column, problem)
