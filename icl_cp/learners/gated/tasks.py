"""Small synthetic tables with the kinds of labels that real ones have."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from ...synthetic import draw_columns, draw_signals, log_uniform, standardize_rows

_LEAST_LABELS = 4  # distinct ones


def draw_table(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Columns [N, d], some of them irrelevant, and labels [N] with uneven, heavy-tailed noise."""
    count, d = int(log_uniform(rng, 20, 100)), int(log_uniform(rng, 2, 16))
    columns = standardize_rows(draw_columns(rng, d, count))
    relevant = columns[: d if rng.random() < 0.5 else rng.integers(1, d + 1)]
    signal, unevenness = draw_signals(rng, relevant, 2)
    noise = rng.standard_t(log_uniform(rng, 4, 100), count)
    noise *= np.exp(unevenness * rng.uniform(0, 0.4))
    share = 0.002 + 0.9 * rng.beta(0.8, 1.5)  # of the variance that is noise
    latent = np.sqrt(1 - share) * signal + np.sqrt(share) * noise
    skewed = np.exp(rng.uniform(0.1, 1.1) * latent.clip(-6, 6))
    kinds = [
        latent,
        latent + rng.uniform(3, 10),
        skewed,
        expit(rng.uniform(0.4, 1.5) * latent + rng.normal()),  # bounded
        rng.poisson(log_uniform(rng, 1, 30) * skewed),
        np.maximum(skewed - np.quantile(skewed, rng.uniform(0.05, 0.5)), 0),  # zero-inflated
    ]
    labels = kinds[rng.choice(len(kinds), p=[0.15, 0.2, 0.35, 0.1, 0.1, 0.1])].astype(float)
    return (columns.T, labels) if len(np.unique(labels)) >= _LEAST_LABELS else draw_table(rng)
