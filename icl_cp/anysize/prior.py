"""Synthetic tables for pretraining, and their reduction to what the network can see of them."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..synthetic import draw_columns, draw_signals, log_uniform, standardize_rows
from .kinds import KINDS

MAX_ROWS, MAX_COLUMNS = 1_000_000, 500
_SIGNALS = 16  # label functions drawn for each table
_TABLES = 1500
_BANDS = 48  # groups of neighbouring eigenvalues; one more holds all that is outside the span
_DRAWN_ROWS = 1200  # longer tables borrow the spectrum of this many rows


class Spectra(NamedTuple):
    """Tasks in the eigenbasis of their features' covariance over the N tokens."""

    n: Tensor  # [tasks]
    d: Tensor  # [tasks]
    eigenvalues: Tensor  # [tasks, bands], in [0, 1]
    directions: Tensor  # [tasks, bands]: how many each band has; they sum to n
    energy: Tensor  # [tasks, bands]: the labels' variance in each band


def draw_tasks(features: str, count: int, rng: Generator) -> Spectra:
    """`count` tasks from a fixed pool of tables, with fresh noise and labels of variance 1."""
    picks = rng.integers([_TABLES, _SIGNALS], size=(count, 2)).tolist()
    packed = np.stack([_table(features, index)[signal] for index, signal in picks])
    sizes, bands = torch.from_numpy(packed).split([2, 3 * (_BANDS + 1)], dim=1)
    return _add_noise(rng, Spectra(*sizes.unbind(1), *bands.chunk(3, dim=1)))


@functools.cache  # the eigendecomposition is the costly step, and its result is 10 kB
def _table(features: str, index: int) -> np.ndarray:
    """One table with _SIGNALS noise-free label functions: a row of Spectra's fields for each."""
    rng = np.random.default_rng(index)
    # Most tables are small: that is where the choice of shrinkage matters.
    n = int(log_uniform(rng, *((15, 400) if rng.random() < 0.7 else (2, MAX_ROWS))))
    d = int(log_uniform(rng, *((3, 25) if rng.random() < 0.6 else (1, MAX_COLUMNS))))
    tokens = min(n + 1, _DRAWN_ROWS)
    columns = standardize_rows(draw_columns(rng, d, tokens))
    signals = torch.from_numpy(draw_signals(rng, columns, _SIGNALS)) / math.sqrt(tokens)
    kind = KINDS[features]
    rows = kind.features(torch.from_numpy(columns))
    rows = rows / math.sqrt(kind.variance(d)) / math.sqrt(tokens)

    if tokens <= len(rows):
        eigenvalues, basis = torch.linalg.eigh(rows.T @ rows)
    else:
        eigenvalues, vectors = torch.linalg.eigh(rows @ rows.T)
        basis = rows.T @ vectors / eigenvalues.clamp(min=1e-12).sqrt()
    rank = int((eigenvalues > 1e-12).sum())
    eigenvalues, energy = eigenvalues.flip(0)[:rank], (signals @ basis).flip(1)[:, :rank].square()

    # The largest eigenvalues get a band each, and the rest share.
    order = torch.arange(rank)
    band = torch.minimum(order, (_BANDS * (order / max(rank, 1)).sqrt()).long())
    members = torch.nn.functional.one_hot(band, _BANDS + 1).double()
    directions, energy = members.sum(0), energy @ members
    eigenvalues = eigenvalues @ members / directions.clamp(min=1)
    directions[-1] = n - rank
    energy[:, -1] = (signals.square().sum(1) - energy.sum(1)).clamp(min=0)
    shared = torch.cat([torch.tensor([n, d]), eigenvalues, directions])
    return torch.cat([shared.expand(_SIGNALS, -1), energy], dim=1).float().numpy()


def _add_noise(rng: Generator, tasks: Spectra) -> Spectra:
    """Gaussian noise looks the same in every basis, so it can be added band by band."""
    directions, count = tasks.directions.numpy(), len(tasks.n)
    share = (0.001 + 0.95 * rng.beta(0.5, 1.8, size=(count, 1))).astype(np.float32)
    variance = share / tasks.n.numpy()[:, None]
    along = np.sqrt((1 - share) * tasks.energy.numpy())
    along += np.sqrt(variance) * rng.standard_normal(directions.shape, np.float32)
    across = 2 * variance * rng.standard_gamma((directions - 1).clip(0) / 2, dtype=np.float32)
    energy = torch.from_numpy((along**2 + across) * (directions > 0))
    return tasks._replace(energy=energy / energy.sum(1, keepdim=True))
