"""Distributions, and intervals by group, against crepes with a forest on the public tables."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import trapezoid

from icl_cp import ICLConformalRegressor
from icl_cp.progress import track

from . import peers
from .methods import CONFIDENCE, Array
from .public_tables import DRAWS, Draw, read_tables, score_rows

N = 99
PEERS: dict[str, Callable[..., Any]] = {
    "forest": functools.partial(peers.calibrated_forest, normalised=True),
    "plain forest": functools.partial(peers.calibrated_forest, normalised=False),
    "split forest": peers.split_forest,
}


def measure(role: str = "report") -> dict[str, Any]:
    """{table: {"crps" or "groups": {method: mean over the queries}}}."""
    results = {}
    for table in track(read_tables(role), "Distributions"):
        draws = list(table.draws(N, *DRAWS[N]))
        figures = {"crps": [_crps_of_each(draw) for draw in draws]}
        if table.group is not None:
            figures["groups"] = [_group_scores(draw, table.group) for draw in draws]
        results[f"{table.package}/{table.item}"] = {
            name: dict(zip(["gated", *PEERS], np.hstack(rows).mean(1).tolist(), strict=True))
            for name, rows in figures.items()
        }
    return results


def thresholds(draw: Draw) -> Array:
    """[m, g]: to two ranges beyond the labels, dense among them, and on both sides of the truth."""
    low, high = draw.y.min() - 2 * np.ptp(draw.y), draw.y.max() + 2 * np.ptp(draw.y)
    shared = np.append(np.linspace(low, high, 500), np.quantile(draw.y, np.linspace(0, 1, 300)))
    truth = np.column_stack([np.nextafter(draw.y_new, -np.inf), draw.y_new]).clip(low, high)
    return np.sort(np.hstack([np.tile(shared, (len(truth), 1)), truth]))


def crps(cdf: Array, z: Array, truth: Array) -> Array:
    """Each row's ∫ (F(z) − 1[truth ≤ z])² dz."""
    return trapezoid((cdf - (truth[:, None] <= z)) ** 2, z)


def _crps_of_each(draw: Draw) -> Array:
    z = thresholds(draw)
    cdfs = [ICLConformalRegressor().fit(draw.x, draw.y).predict_cdf(draw.x_new, z)]
    for calibrated in PEERS.values():
        atoms = calibrated(draw, cps=True).predict_cpds(draw.x_new)
        atoms = atoms.clip(0 if draw.y.min() >= 0 else -np.inf)
        cdfs.append(((atoms[:, None] <= z[..., None]).sum(2) + 0.5) / (atoms.shape[1] + 1))
    return np.array([crps(cdf, z, draw.y_new) for cdf in cdfs])


def _group_scores(draw: Draw, column: int) -> Array:
    model = ICLConformalRegressor().fit(draw.x, draw.y, groups=draw.x[:, column])
    ours = model.predict_interval(draw.x_new, CONFIDENCE, groups=draw.x_new[:, column])
    models = (calibrated(draw, mc=lambda x: x[:, column]) for calibrated in PEERS.values())
    theirs = (peers.crepes_answers(draw, model)[1] for model in models)
    return np.array([score_rows(intervals, draw)[1] for intervals in (ours, *theirs)])
