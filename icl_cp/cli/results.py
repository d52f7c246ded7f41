"""The numbers that `predict` prints, and what the user should know about them."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from warnings import WarningMessage

import numpy as np
import pandas as pd

from ..estimators import TooFewRowsWarning
from ..tables.columns import Rows
from ..tables.comparison import Intervals
from .options import listed


def as_method(model: Any, groups: pd.Series | None = None) -> Intervals:
    """Fit and predict in one call. `groups` is for all the rows of a table."""

    def method(train: Any, y: np.ndarray, new: Any, level: float) -> np.ndarray:
        old, own = ({} if groups is None else {"groups": groups.loc[t.index]} for t in (train, new))
        return ends(model.fit(train, y, **old), new, level, None, own)

    return method


def ends(model: Any, x: pd.DataFrame, level: float, side: Any, peers: dict[str, Any]) -> np.ndarray:
    """Rows of (prediction, lower, upper). With a side, the other end is infinite."""
    if side is None:
        return np.column_stack(model.predict(x, level, **peers))
    results = np.tile([0, -np.inf, np.inf], (len(x), 1))
    results[:, 0] = model.predict(x)
    results[:, 1 if side == "lower" else 2] = model.predict_bound(x, level, side.value, **peers)
    return results


def chances_of_exceeding(
    model: Any,
    x: pd.DataFrame,
    limits: Sequence[float],
    peers: dict[str, Any],
    new_peers: dict[str, Any],
) -> dict[str, np.ndarray]:
    """A named column of probabilities for each limit, masked in a group that TRAIN lacks."""
    if not limits:
        return {}
    chances = (1 - model.predict_cdf(x, limits, **new_peers)).round(7)  # a step is 1e-6 at least
    if "groups" in peers:  # the estimator gives such rows 0.5, whatever the limit
        chances = np.ma.array(chances)
        chances[~new_peers["groups"].isin(peers["groups"]).to_numpy()] = np.ma.masked
    return {f"exceeds_{limit:.15g}": chances[:, i] for i, limit in enumerate(limits)}


def named_ends(ends: np.ndarray, side: Any) -> dict[str, np.ndarray]:
    """The rounded columns: the prediction, and both ends or the side's."""
    named = dict(zip(("prediction", "lower", "upper"), round_outward(ends).T, strict=True))
    return {name: named[name] for name in ("prediction", side.value)} if side else named


def round_outward(results: np.ndarray) -> np.ndarray:
    """Round rows of (prediction, lower, upper) to six digits of the width. None gets narrower."""
    prediction, lower, upper = results.T
    with np.errstate(all="ignore"):
        to_nearer_end = np.minimum(abs(prediction - lower), abs(upper - prediction))
        width = np.where(np.isinf(upper - lower), to_nearer_end, upper - lower)
        scale = 10 ** np.maximum(0, 5 - np.floor(np.log10(width)))
        rounded = np.column_stack(
            [
                np.round(prediction * scale) / scale,
                np.minimum(np.floor(lower * scale) / scale, lower),
                np.maximum(np.ceil(upper * scale) / scale, upper),
            ]
        )
        size = np.abs(results).max(axis=1, where=np.isfinite(results), initial=0)
        usable = (size * scale < 1e15) & np.isfinite(width)  # not for a point or the whole line
    return np.where(usable[:, None], rounded, results)


def show_warnings(caught: list[WarningMessage], new: Rows) -> None:
    """Pass the estimator's warnings on, with a row's place in the file for its index."""
    for one in caught:
        text = re.sub(
            r"(?<=but )row (\d+)", lambda row: new.table.place(int(row[1])), str(one.message)
        )
        warnings.showwarning(text, one.category, one.filename, one.lineno)


def lacks_rows(caught: list[WarningMessage]) -> bool:
    return any(warning.category is TooFewRowsWarning for warning in caught)


def counted(new: Rows, chosen: np.ndarray) -> str:
    """How many of the new rows are chosen, and where the first is."""
    first = new.table.place(int(chosen.argmax()))
    return f"{chosen.sum():,} of {len(chosen):,}, the first on {first}."


def far_rows_notes(train: pd.DataFrame, new: Rows, fitted: Collection[str]) -> Iterator[str]:
    """Count the rows with a value that is more than the training range beyond that range."""
    names = [name for name in train.select_dtypes(float) if name in fitted]
    low, high = train[names].min().to_numpy(), train[names].max().to_numpy()
    values = new.features[names].to_numpy(float)
    with np.errstate(over="ignore"):
        far = np.maximum(low - values, values - high) > high - low
    if not far.any():
        return
    rows, by_column = far.any(axis=1), far.sum(axis=0)
    worst = [names[j] for j in np.argsort(-by_column, kind="stable") if by_column[j]]
    yield (
        f"Far outside the training rows: {rows.sum():,} of {len(rows):,} new rows, the first on "
        f"{new.table.place(int(rows.argmax()))}, in {listed(worst)}. Check the units: the "
        "guarantee is for rows like the training rows."
    )


def infinite_notes(
    new: Rows, added: dict[str, np.ndarray], training_rows: int, caught: list[WarningMessage]
) -> Iterator[str]:
    """Count the rows with an infinite end, and say why, unless a warning has."""
    infinite = np.logical_or.reduce([np.isinf(column) for column in added.values()])
    if not infinite.any():
        return
    note = f"Infinite {'intervals' if len(added) > 2 else 'bounds'}: {counted(new, infinite)}"
    if not lacks_rows(caught):
        note += (
            f" These rows are so unlike the {training_rows:,} training rows that the fit can follow"
            " almost any value for them. More rows, fewer columns or a lower --confidence help."
        )
    yield note
