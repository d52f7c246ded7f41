"""Intervals on simulated spectra, which have many nearly collinear columns, against jackknife+."""

from typing import Any

import numpy as np

from icl_cp.progress import track

from . import peers
from .public_tables import Draw
from .widths import measure_table, ours

N, QUERIES, DRAWS = 99, 20, 20
COLUMNS = (100, 700, 5_000)
NOISES = (0.002, 0.03)
_SUBSTANCES, _PEAKS = 6, 4


def draw_spectra(d: int, noise: float, generator: np.random.Generator) -> Draw:
    """Mixtures of a few substances on a sloping baseline. The label is the first one's amount."""
    rows, axis = N + QUERIES, np.linspace(0, 1, d)
    centres, heights = generator.random((2, _SUBSTANCES, _PEAKS, 1))
    breadths = generator.uniform(0.01, 0.1, centres.shape)
    pure = (heights / (1 + ((axis - centres) / breadths) ** 2)).sum(1)
    amounts = generator.gamma(4, 1 / 4, (rows, _SUBSTANCES))
    offset, slope = generator.normal(0, 0.2, (2, rows, 1))
    x = amounts @ pure + offset + slope * axis + generator.normal(0, noise, (rows, d))
    y = amounts[:, 0] + generator.normal(0, 0.02, rows)
    return Draw(x[:N], y[:N], x[N:], y[N:])


def measure() -> dict[str, Any]:
    """{case: {method: {measure: value}}}."""
    methods = {"jackknife+": peers.jackknife, "gated": lambda draw: ours("gated", None, draw)}
    generator, results = np.random.default_rng(0), {}
    for d, noise in track([(d, noise) for d in COLUMNS for noise in NOISES], "Spectra"):
        draws = [draw_spectra(d, noise, generator) for _ in range(DRAWS)]
        results[f"d={d},noise={noise}"] = measure_table(draws, methods)
    return results
