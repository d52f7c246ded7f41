"""The largest tables that each learner takes."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """A table fits if, for some entry, it has no more training rows and no more columns."""

    columns_by_rows: Mapping[int, int]
    exact_columns: int | None = None  # of a network whose weights are for one number of columns

    def max_columns(self, rows: int) -> int:
        """The most columns that a table of this many training rows may have."""
        return max(width for length, width in self.columns_by_rows.items() if rows <= length)

    def check_size(self, rows: int, columns: int) -> None:
        """Raise a ValueError for a table that is too large."""
        if rows > (most_rows := max(self.columns_by_rows)):
            raise ValueError(f"X has {rows:,} training rows, and the limit is {most_rows:,}")
        if columns > (limit := self.max_columns(rows)):
            shorter = [length for length, width in self.columns_by_rows.items() if columns <= width]
            hint = f" for more than {max(shorter):,} training rows" if shorter else ""
            raise ValueError(f"X has {columns:,} columns, and the limit is {limit:,}{hint}")

    def check_columns(self, columns: int) -> None:
        """Raise a ValueError if the learner is made for another number of columns."""
        if self.exact_columns not in (None, columns):
            raise ValueError(
                f"this model was trained on {self.exact_columns} input columns, but the table has"
                f" {columns}; train one for this table, or use the default model, which fits any"
                " size"
            )


# The linear network, ridge, and any learner that names no limits.
STANDARD = Limits({1_000_000: 500})
# A query's smooth features, up to 500 for each row, stay within 1 GB.
SMOOTH = Limits({250_000: 500, 500_000: 13, 1_000_000: 7})
# Heads that work in row space cost little for each column of a short table. A long one
# is held about fifteen times over, so it may have 50 million cells.
GATED = Limits({1_000: 10_000, 100_000: 500, 250_000: 200, 500_000: 100, 1_000_000: 50})
# The classifier keeps 16 residuals for each row and class, and a query costs rows × classes².
MAX_CLASSES, MAX_CLASS_CELLS = 100, 2_000_000


def dense_limits(columns: int) -> Limits:
    """The limits of a dense network that was trained on this many columns."""
    return Limits(STANDARD.columns_by_rows, exact_columns=columns)


def check_class_count(rows: int, classes: int) -> None:
    """Raise a ValueError if the classifier cannot take this many classes."""
    if classes > (limit := min(MAX_CLASSES, MAX_CLASS_CELLS // rows)):
        hint = "Merge the rare ones, or predict the label as a number"
        if classes <= MAX_CLASSES:
            hint = f"Fit on a sample of {MAX_CLASS_CELLS // classes:,} rows"
        raise ValueError(
            f"the target has {classes:,} classes, and the limit for {rows:,} rows is {limit}."
            f" {hint}"
        )
