"""Synthetic columns and label functions, which the shipped models are pretrained on."""

import numpy as np
import torch
from numpy.random import Generator

from icl_cp_kernels.reference import standardize


def draw_columns(rng: Generator, d: int, tokens: int) -> np.ndarray:
    """[d, tokens]: from independent to nearly collinear, some skewed, bounded or discrete."""
    loadings = rng.normal(size=(d, d)) * np.arange(1, d + 1) ** -rng.uniform(0.3, 1.5)
    shared = loadings @ rng.normal(size=(d, tokens)) / np.linalg.norm(loadings, axis=1)[:, None]
    own = rng.beta(0.5, 0.5) ** rng.uniform(0.3, 2, size=(d, 1))  # each column's own variance
    normal = np.sqrt(1 - own) * shared + np.sqrt(own) * rng.normal(size=(d, tokens))
    shapes = [
        normal,
        np.exp(normal * rng.uniform(0.2, 0.9, size=(d, 1))),
        np.tanh(normal),
        np.round(normal),
        normal > rng.uniform(0, 1, size=(d, 1)),
    ]
    return np.choose(rng.choice(5, size=(d, 1), p=rng.dirichlet([2, 1, 1, 0.5, 0.5])), shapes)


def draw_signals(rng: Generator, columns: np.ndarray, count: int) -> np.ndarray:
    """[count, tokens]: linear, additive and interacting parts. Few columns may count."""
    d, terms = len(columns), 6
    relevance = np.exp(rng.normal(size=(count, d)) * rng.uniform(0, 2, size=(count, 1)))
    relevance /= np.linalg.norm(relevance, axis=1, keepdims=True)

    def mix(rows: np.ndarray) -> np.ndarray:
        return standardize_rows((relevance * rng.normal(size=relevance.shape)) @ rows)

    def wave(rows: np.ndarray) -> np.ndarray:
        frequency, phase = rng.normal(size=(len(rows), 1)), rng.uniform(0, 7, size=(len(rows), 1))
        return np.cos(frequency * rows + phase)

    def hinge(rows: np.ndarray) -> np.ndarray:
        return np.abs(rows - rng.normal(size=(len(rows), 1)))

    additive = np.sum([mix(shape(columns)) for shape in (wave, hinge) * (terms // 2)], axis=0)
    joint = np.sum([wave(mix(columns)) for _ in range(terms)], axis=0)
    parts = standardize_rows(np.stack([mix(columns), additive, joint], axis=1))
    shares = rng.dirichlet([2, 0.5, 0.15], size=count)
    return standardize_rows((np.sqrt(shares)[..., None] * parts).sum(1))


def standardize_rows(rows: np.ndarray) -> np.ndarray:
    return standardize(torch.from_numpy(rows)).numpy()


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
