"""Intervals on real tables, against the peers: `python -m benchmarks.widths`."""

import argparse
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from icl_cp import ICLConformalRegressor, metrics
from icl_cp.progress import track

from . import page, peers
from .methods import CONFIDENCE, Array, Skipped
from .public_tables import DRAWS, LEAST_QUERIES, Draw, Table, read_tables, score_rows
from .timing import ROOT, environment, threads

BASELINE = "jackknife+"  # the one peer whose ends are not clipped at 0
OURS = ("gated", "linear", "smooth")

Fit = Callable[[Draw], tuple[Array, Array]]  # to predictions [m] and intervals [m, 2]


def read_table(path: Path) -> Table:
    """A CSV file with a header, numbers only, and the target last."""
    try:
        values = pd.read_csv(path).to_numpy(float)
    except ValueError as error:
        raise ValueError(f"{path.name} must have a header and then only numbers: {error}") from None
    if values.shape[1] < 2 or not np.isfinite(values).all():
        raise ValueError(f"{path.name} needs two or more columns, and a finite number in each cell")
    return Table("", path.stem, values[:, :-1], values[:, -1])


def ours(features: str, model: Path | None, draw: Draw) -> tuple[Array, Array]:
    estimator = ICLConformalRegressor(model, features).fit(draw.x, draw.y)
    return estimator.predict(draw.x_new, confidence_level=CONFIDENCE)


def fits(cache: Path, model: Path | None) -> dict[str, Fit]:
    """Every method, the baseline first. The peers are slow, so their results are kept on disk."""
    versions = {k: v for k, v in environment()["versions"].items() if k not in ("torch", "numba")}
    code = (peers.forest, peers.cv_plus_trees, peers.jackknife_plus)
    sources = [inspect.getsource(inspect.getmodule(function)) for function in code]
    memory = joblib.Memory(cache / joblib.hash([versions, sources]), verbose=0)
    methods = {BASELINE: peers.jackknife}
    methods |= {name: memory.cache(fit) for name, fit in peers.CLIPPED.items()}
    return methods | {k: functools.partial(ours, k, model if k == "gated" else None) for k in OURS}


def measure_table(draws: list[Draw], methods: dict[str, Fit]) -> dict[str, dict[str, float]]:
    """Each method's figures over the queries of all the draws."""
    labels, figures, top = np.concatenate([draw.y_new for draw in draws]), {}, None
    natural = np.concatenate([np.full(len(d.y_new), d.y.min() >= 0) for d in draws])
    for name, fit in methods.items():
        predictions, intervals = zip(*map(fit, draws), strict=True)
        widths, scores = np.hstack(list(map(score_rows, intervals, draws)))
        prediction, ends = np.concatenate(predictions), np.concatenate(intervals)
        top = prediction >= np.quantile(prediction, 0.8) if top is None else top
        covered = metrics.covered(labels, ends)
        figures[name] = {
            "score": scores.mean(),
            "width": widths.mean(),
            "median width": np.median(widths),
            "rmse": np.sqrt(np.mean((prediction - labels) ** 2)),
            "coverage": covered.mean(),
            "top fifth": covered[top].mean(),
            "infinite": np.isinf(ends).any(1).sum(),
            "empty": (~(ends[:, 0] < ends[:, 1])).sum(),
            "negative": (natural & (ends[:, 0] < 0)).sum(),
        }
    return {name: {k: float(f"{v:.5g}") for k, v in row.items()} for name, row in figures.items()}


def measure_size(tables: list[Table], n: int, count: int | None, methods: dict[str, Fit]) -> Any:
    """{table: {method: {measure: value}}}, for the tables that are long enough."""
    usual_count, queries = DRAWS[n]
    figures = {}
    for table in track([one for one in tables if len(one.y) >= n + LEAST_QUERIES], f"n = {n}"):
        draws = list(table.draws(n, count or usual_count, queries))
        if any(np.ptp(draw.y) == 0 for draw in draws):
            raise ValueError(f"{table.item} has no width to compare with: is its target constant?")
        figures[f"{table.package}/{table.item}".lstrip("/")] = measure_table(draws, methods)
    return figures


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.widths", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, nargs="?", help="your own CSV files of numbers, with the target last")
    add("--role", choices=["report", "tune"], default="report", help="which public tables")
    add("--sizes", type=int, nargs="+", choices=DRAWS, default=list(DRAWS))
    add("--draws", type=int, help="training sets a table (default: from 10 to 2, by size)")
    add("--checkpoint", type=Path, help="a gated model to measure in place of the shipped one")
    add("--cache", type=Path, default=ROOT / ".benchmarks" / "peers")
    add("--docs", type=Path, help="also put the results in this folder's page")
    options = parser.parse_args(arguments)
    if options.draws is not None and options.draws < 1:
        parser.error("--draws must be at least 1")
    try:
        if options.folder:
            tables = [read_table(path) for path in sorted(options.folder.glob("*.csv"))]
        else:
            tables = read_tables(options.role)
        if not any(len(t.y) >= min(options.sizes) + LEAST_QUERIES for t in tables):
            raise ValueError(f"there is no table of {min(options.sizes) + LEAST_QUERIES} rows")
        methods = fits(options.cache, options.checkpoint)
        with threads(1):
            sizes = {str(n): measure_size(tables, n, options.draws, methods) for n in options.sizes}
    except (ValueError, Skipped) as error:
        parser.error(str(error))
    section = {"environment": environment(), "results": {n: s for n, s in sizes.items() if s}}
    print(page.render_section("widths", section))
    if options.docs:
        page.save_section(options.docs, "widths", section)


if __name__ == "__main__":
    main()
