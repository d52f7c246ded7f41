"""What `predict` and `evaluate` do when the target is text: sets of classes."""

from statistics import median_low
from typing import Any
from warnings import WarningMessage

import numpy as np
import pandas as pd

from .. import metrics
from ..estimators import ICLConformalClassifier
from ..tables.columns import Dataset, Rows
from ..tables.comparison import Plan, compare
from ..tables.writing import CELL_LENGTH
from .groups import first_lines, pooled, summarise
from .peers import spellings
from .results import counted, lacks_rows

OTHER, _BETWEEN = "(other)", " | "


def _class_names(dataset: Dataset) -> dict[str, str]:
    words = pd.Series(dataset.y, dataset.train.features.index)
    return spellings(dataset.train.table, dataset.target, words)


def predict_sets(
    model: ICLConformalClassifier,
    dataset: Dataset,
    new: Rows,
    level: float,
    new_peers: dict[str, Any],
    caught: list[WarningMessage],
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns to add, and notes on them."""
    spelt = _class_names(dataset)
    names = np.array([*(spelt[word] for word in model.classes_), OTHER], object)
    if len(_BETWEEN.join(names)) > CELL_LENGTH:
        raise ValueError(f"The classes of {dataset.target!r} are too long to list in a cell.")
    likeliest, kept = model.predict(new.features, level, unseen=True, **new_peers)
    sizes = kept.sum(axis=1)
    added = {
        "prediction": np.array([spelt[word] for word in likeliest], object),
        "set": np.array([_BETWEEN.join(names[row]) for row in kept], object),
        "set_size": sizes,
    }

    notes = []
    if kept[:, -1].any():
        why = (
            " At this confidence, the training rows cannot rule out a class that they do not have."
            " More rows, or merging the classes that have just one row, help."
        )
        notes.append(
            f"Sets with {OTHER}: {counted(new, kept[:, -1])}" + why * (not lacks_rows(caught))
        )
    if not sizes.all():
        notes.append(
            f"Empty sets: {counted(new, sizes == 0)} These rows are typical of no class, and "
            f"are among the {100 - 100 * level:g}% that the sets may miss."
        )
    return added, notes


def evaluate_sets(
    dataset: Dataset, features: pd.DataFrame, groups: pd.Series | None, plan: Plan
) -> dict[str, Any]:
    """A record of the sets' coverage and size: in all, in each class and in each group."""
    classes, codes = np.unique(dataset.y, return_inverse=True)

    def outcomes(train: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, level: float) -> np.ndarray:
        """Rows of the likeliest class, the set's size, and whether it covers each of `classes`."""
        old, asked = (None if groups is None else groups.loc[part.index] for part in (train, new))
        model = ICLConformalClassifier().fit(train, y, groups=old)
        likeliest, kept = model.predict(new, level, groups=asked, unseen=True)
        columns = pd.Index(model.classes_).get_indexer(range(len(classes)))  # the last if unseen
        return np.column_stack([likeliest, kept.sum(axis=1), kept[:, columns]])

    trials = compare({"icl": outcomes}, features, codes, plan)["icl"]
    rows, results = pooled(trials)
    covered = results[np.arange(len(rows)), 2 + codes[rows]] == 1
    tested = pd.DataFrame({"covered": covered, "size": results[:, 1]})

    def within(kind: str, names: np.ndarray) -> list[dict[str, Any]]:
        return summarise(tested.assign(**{kind: names}), kind, mean_size=("size", "mean"))

    coverage, lower, upper = metrics.coverage_over_splits(covered.reshape(plan.splits, -1))
    record = {
        "method": "icl" if groups is None else "icl by group",
        "coverage": coverage,
        "coverage_lower": lower,
        "coverage_upper": upper,
        "mean_size": tested["size"].mean(),
        "accuracy": np.mean(results[:, 0] == codes[rows]),
        "seconds": median_low(trial[2] for trial in trials),
        "classes": within(
            "class", pd.Series(dataset.y[rows]).map(_class_names(dataset)).to_numpy()
        ),
    }
    if groups is not None:
        record["groups"] = within("group", groups.to_numpy(object)[rows])
    return record


def as_text(record: dict[str, Any]) -> str:
    """The record of `evaluate_sets`, as tables."""
    line = "{:<12}{:>9}{:>17}{:>11}{:>10}{:>12}".format
    lines = [
        line("method", "coverage", "95% interval", "mean size", "accuracy", "ms a split"),
        line(
            record["method"],
            f"{record['coverage']:.1%}",
            f"{record['coverage_lower']:.1%} to {record['coverage_upper']:.1%}",
            f"{record['mean_size']:.2f}",
            f"{record['accuracy']:.1%}",
            f"{1000 * record['seconds']:.1f}",
        ),
    ]
    line = "{:<22.21}{:>10}{:>10}{:>11}".format
    for kind, key in (("class", "classes"), ("group", "groups")):
        if key in record:
            lines += ["", line(kind, "test rows", "coverage", "mean size")]
            cells = (one.values() for one in record[key])
            shown = [
                line(name, f"{n:,}", f"{share:.1%}", f"{size:.2f}")
                for name, n, share, size in cells
            ]
            lines += first_lines(shown, key)
    return "\n".join([*lines, "", "The guarantee is for all classes together, not for each."])
