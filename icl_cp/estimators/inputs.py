"""Check what callers pass to the estimators: tables for a frame, or float64 arrays."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from ..frame.cells import Table, Text, read_text
from ..frame.places import check_finite, place
from ..learners.limits import Limits

# scikit-learn's own check for NaN does not say where it is.
_AS_FLOATS = {"dtype": np.float64, "ensure_all_finite": False}


def check_table(estimator: BaseEstimator, X: Any, limits: Limits | None = None) -> Table:
    """X as a pandas DataFrame, or as dense or sparse float64 with NaN in its gaps.

    With `limits`, these are training rows, and their columns are recorded on the estimator.
    Without, they are queries, and must have those columns.
    """
    training = limits is not None
    if limits and len(shape := getattr(X, "shape", ())) == 2:
        limits.check_size(*shape)  # before anything is copied
    X = _to_pandas(X)
    if get_tags(estimator).input_tags.string:
        X = _mixed_to_pandas(X)
    table = _as_table(X, min_rows=int(training))
    if limits:
        limits.check_size(*table.shape)
        estimator._columns = list(getattr(X, "columns", ()))
    # scikit-learn compares column labels only when they are all strings.
    fitted, given = estimator._columns, list(getattr(X, "columns", ()))
    if fitted and given and given != fitted and not hasattr(estimator, "feature_names_in_"):
        raise ValueError(f"X has the columns {given}, but fit was given {fitted}")
    validate_data(estimator, table, reset=training, skip_check_array=True)
    return table


def check_numbers(table: Table) -> np.ndarray:
    """A table as finite float64, for an estimator that has no frame."""
    if isinstance(table, pd.DataFrame):
        for position, (name, dtype) in enumerate(table.dtypes.items()):
            if dtype.kind not in "biufc":
                try:
                    table.iloc[:, position].astype(np.float64)
                except (TypeError, ValueError) as error:
                    raise ValueError(
                        f"column {name!r} of X holds {dtype}, not numbers: encode it, drop it, or"
                        " use ICLConformalRegressor"
                    ) from error
    x = check_array(table, ensure_min_samples=0, input_name="X", **_AS_FLOATS)
    check_finite("X", x, table)
    return x


def check_labels(y: Any, rows: int) -> np.ndarray:
    """Finite float64 labels, [rows]."""
    y = _to_pandas(_required(y))
    _refuse_text(y)
    labels = check_array(_show_gaps(y), ensure_2d=False, input_name="y", **_AS_FLOATS)
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if len(labels) != rows:
        raise ValueError(f"X has {rows} rows but y has {len(labels)}")
    check_finite("y", labels, y)
    return labels


def check_classes(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them, [rows]."""
    y = _to_pandas(_required(y))
    # As objects, or else a NaN or a number beside text would become text.
    column = column_or_1d(np.asarray(y, object), warn=True)
    if len(column) != rows:
        raise ValueError(f"X has {rows} rows but y has {len(column)}")
    if (gaps := pd.isna(column) | np.ravel(np.ma.getmask(y))).any():
        raise ValueError(f"y contains NaN or a gap in {place(y, int(gaps.argmax()))}")
    labels = pd.Series(column, dtype=object).infer_objects().to_numpy()
    if labels.dtype.kind == "f":
        check_finite("y", labels, y)
        if (broken := labels % 1 != 0).any():
            row = int(broken.argmax())
            raise ValueError(
                f"y is continuous, with {labels[row]} in {place(y, row)}. Use"
                " ICLConformalRegressor, or give the classes as text"
            )
    elif labels.dtype.kind not in "biu" and pd.api.types.infer_dtype(labels) != "string":
        kinds = ", ".join(sorted({type(label).__name__ for label in column}))
        raise ValueError(f"y holds {kinds}, but must be all text, whole numbers or booleans")
    codes, classes = pd.factorize(labels, sort=True)
    return classes, codes.astype(np.int64)


def check_candidates(candidates: Any, rows: int, name: str = "candidates") -> np.ndarray:
    """Candidate labels [m, g], from [g] or [m, g]."""
    candidates = _to_pandas(candidates)
    z = np.asarray(_show_gaps(candidates), dtype=np.float64)
    if z.ndim != 1 and z.shape[:-1] != (rows,):
        raise ValueError(f"{name} has shape {z.shape}; expected (g,) or ({rows}, g)")
    check_finite(name, z, candidates)
    return np.broadcast_to(z, (rows, z.shape[-1]))


def check_groups(groups: Any, rows: int) -> Text:
    """Each row's group. The rows with a gap make one."""
    return read_text(_one_per_row("groups", groups, rows))


def check_weights(weights: Any, rows: int) -> np.ndarray:
    """Finite float64 weights that are not negative, [rows]."""
    column = _one_per_row("weights", weights, rows)
    try:
        values = np.asarray(_show_gaps(column), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"weights must be numbers ({error})") from error
    check_finite("weights", values, column)
    if (values < 0).any():
        row = int((values < 0).argmax())
        raise ValueError(f"weights contains the negative {values[row]} in {place(column, row)}")
    return values


def _required(y: Any) -> Any:
    if y is None:
        raise ValueError("the estimator requires y to be passed, but the target y is None")
    return y


def _refuse_text(y: Any) -> None:
    """Raise a ValueError for the first label that is text and does not spell a number."""
    cells = np.asarray(y)
    if cells.ndim == 0 or cells.size != len(cells) or cells.dtype.kind not in "OUT":
        return
    for row, cell in enumerate(cells.ravel().tolist()):
        try:
            if isinstance(cell, str):
                float(cell)
        except ValueError:
            raise ValueError(
                f"y holds {cell!r} in {place(y, row)}, which is not a number. Correct it, or if"
                " the labels are classes, use ICLConformalClassifier"
            ) from None


def _one_per_row(name: str, values: Any, rows: int) -> pd.Series:
    values = _to_pandas(values)
    if (shape := tuple(np.shape(values))) not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {shape}; expected one for each row of X, ({rows},)")
    return pd.Series(values) if len(shape) == 1 else pd.DataFrame(values).iloc[:, 0]


def _to_pandas(values: Any) -> Any:
    """Another library's DataFrame or Series as pandas', and anything else as it is."""
    if isinstance(values, np.ndarray | pd.DataFrame | pd.Series):
        return values
    wrapped = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError("a lazy frame has no rows yet: collect it first")
    return wrapped.to_pandas() if isinstance(wrapped, nw.DataFrame | nw.Series) else values


def _mixed_to_pandas(X: Any) -> Any:
    """An array or list that holds more than numbers as a DataFrame, and anything else as it is."""
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "OSU":
        X = np.array(X, object)  # or else the numbers beside text would become text
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "OSUTMm":
        return pd.DataFrame(X)  # which also turns masked cells into gaps
    return X


def _as_table(X: Any, min_rows: int) -> Table:
    if isinstance(X, pd.DataFrame) and X.shape[0] >= min_rows and X.shape[1] > 0:
        return X
    options = {"accept_sparse": "csr", "ensure_min_samples": min_rows, "input_name": "X"}
    x = check_array(_show_gaps(X), **options, **_AS_FLOATS)
    return sparse.csr_array(x) if sparse.issparse(x) else x


def _show_gaps(values: Any) -> Any:
    """Put NaN for NaT and masked values, which a cast to float64 would turn into numbers."""
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, _show_gaps(values.data))
    if isinstance(values, list | tuple | pd.DataFrame):
        values = np.asarray(values)
    if getattr(getattr(values, "dtype", None), "kind", None) in ("M", "m", "O"):
        gaps = np.asarray(pd.isna(values))
        if gaps.any():  # which is an error, so the other values do not matter
            return np.where(gaps, np.nan, 0)
    return values
