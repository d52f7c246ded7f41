"""What `evaluate --group` adds: each method's coverage in each group."""

from typing import Any

import numpy as np
import pandas as pd

from .. import metrics
from ..tables.comparison import Trial

_SHOWN = 20


def pooled(trials: list[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """All splits' test rows, and their results."""
    rows, results, _ = zip(*trials, strict=True)
    return np.concatenate(rows), np.concatenate(results)


def score_groups(trials: list[Trial], y: np.ndarray, groups: pd.Series) -> list[dict[str, Any]]:
    """One method's record for each group that was tested."""
    rows, results = pooled(trials)
    intervals = results[:, -2:]
    tested = pd.DataFrame(
        {
            "group": groups.to_numpy(object)[rows],
            "covered": metrics.covered(y[rows], intervals),
            "width": metrics.widths(intervals),
        }
    )
    return summarise(tested, "group", median_width=("width", "median"))


def summarise(tested: pd.DataFrame, by: str, **more: tuple[str, str]) -> list[dict[str, Any]]:
    """The test rows, coverage and `more` for each value of a column, the most tested first."""
    summary = tested.groupby(by, as_index=False).agg(
        test_rows=("covered", "size"), coverage=("covered", "mean"), **more
    )
    return summary.sort_values("test_rows", ascending=False, kind="stable").to_dict("records")


def first_lines(lines: list[str], what: str) -> list[str]:
    """The first few of a table's lines, and a count of the rest."""
    more = len(lines) - _SHOWN
    return lines[:_SHOWN] + [f"and {more:,} smaller {what}, which --json lists"] * (more > 0)


def groups_table(column: str, by_method: dict[str, list[dict[str, Any]]]) -> str:
    """A line for each group, with each method's coverage and median width."""
    lines = [[column, "test rows", *by_method]]
    for records in zip(*by_method.values(), strict=True):
        cells = [f"{one['coverage']:.1%} ({one['median_width']:.4g})" for one in records]
        lines.append([records[0]["group"], f"{records[0]['test_rows']:,}", *cells])
    header, *body = (
        f"{name[:14]:<14}{count:>10}" + "".join(f"{cell:>18}" for cell in cells)
        for name, count, *cells in lines
    )
    title = "Coverage in each group, and the median width:"
    return "\n".join([title, "", header, *first_lines(body, "groups")])
