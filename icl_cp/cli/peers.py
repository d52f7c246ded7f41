"""The columns of --group and --weight, which say how rows count against each other."""

from typing import Any

import pandas as pd

from ..tables.columns import Dataset, Rows
from ..tables.table import Table, fold

_GAP = "(gap)"


def take_peers(given: dict[str, Any], dataset: Dataset, *new: Rows) -> list[dict[str, pd.Series]]:
    """Each file's `groups` and `weights`, TRAIN's first. What is not fitted leaves the features."""
    group, weight = (_column(dataset, option, given.get(option)) for option in ("group", "weight"))
    if weight and weight == group:
        raise ValueError("--group and --weight cannot be the same column.")
    if weight and fold(weight) in map(fold, given["text"] or ()):
        raise ValueError("--weight is a column of numbers, so do not pass it to --text.")
    taken, spelt = [], {"": _GAP}
    for rows in (dataset.train, *new):
        peers = {}
        if group:
            spelt = spellings(rows.table, group, rows.features[group]) | spelt
            peers["groups"] = rows.features[group].astype(object).map(spelt)
            if fold(group) in map(fold, given["exclude"] or ()):
                del rows.features[group]
        if weight:
            peers["weights"] = weights = rows.features.pop(weight)
            wrong = ~(pd.to_numeric(weights.astype(object), errors="coerce") >= 0)
            if wrong.any() or dataset.columns[weight].kind != "number":
                problem = "is not a weight. Give each row a number, 0 or more."
                raise rows.table.error(wrong.idxmax(), rows.table.find(weight), problem)
        taken.append(peers)
    if dataset.train.features.columns.empty:
        raise ValueError(f"{dataset.train.table.path} has no column left to predict from.")
    return taken


def spellings(table: Table, column: str, words: pd.Series) -> dict[str, str]:
    """Each of a column's words, indexed by row, as the table first writes it, on one line."""
    first = words.drop_duplicates()
    cells = table.text([table.find(column)]).take(first.index.to_numpy()).tolist()
    printable = ("".join(c if c.isprintable() else " " for c in cell) for cell in cells)
    return {word: " ".join(cell.split()) for word, cell in zip(first, printable, strict=True)}


def _column(dataset: Dataset, option: str, name: str | None) -> str | None:
    """The features' name for the column that an option names."""
    if not name:
        return None
    table = dataset.train.table
    if (found := table.header[table.find(name)].strip()) not in dataset.columns:
        raise ValueError(f"--{option} cannot be the target.")
    return found
