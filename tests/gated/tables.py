"""Small seeded tables with each kind of label and column, and the reference's view of them."""

import numpy as np
import torch

from icl_cp_kernels.gated import Parameters, heads, reference

LABELS = {
    "signed": lambda t: t,
    "skewed": lambda t: np.exp(t / 2),
    "zeros": lambda t: np.maximum(t, 0),
    "counts": lambda t: np.round(np.exp(t / 2)),
    "one negative": lambda t: np.where(np.arange(len(t)) == 3, -0.2, np.exp(t / 2)),
    "far from zero": lambda t: 1e9 + t,
}


def table(rows, d, kind, seed=0, noise=0.5):
    """Columns that are skewed each way, binary, rounded or Gaussian."""
    rng = np.random.default_rng([rows, d, seed])
    normal = rng.normal(size=(rows, d))
    shapes = [np.exp, lambda t: t, lambda t: t > 0.3, lambda t: -np.exp(t), np.round]
    x = np.column_stack([shapes[j % 5](normal[:, j]) for j in range(d)]).astype(float)
    signal = normal[:, 0] + np.sin(2 * normal[:, -1]) + noise * rng.normal(size=rows)
    return torch.tensor(x), torch.tensor(LABELS[kind](signal))


def far_out(row, rows=40):
    """Nearly noise-free sums, with one row far beyond the rest, where the warps disagree."""
    rng = np.random.default_rng(2)
    x = rng.uniform(0.5, 2, size=(rows, 4))
    x[row] = 4.5
    return torch.tensor(x), torch.tensor(x.sum(1) + 0.03 * rng.normal(size=rows))


def with_suspects(offset):
    """A far row last, where a wrong candidate is a suspect, and two more among the others."""
    x, y = far_out(39)
    x[:2] = x.new_tensor([[0.5, 0.5, 0.5, -2], [4, 0.5, 4, 0.5]])
    y[:2] = y.new_tensor([1.2, 7.5])
    return x, y + offset, offset + torch.linspace(-1, 30, 125).double()


def mass_bounds(x, y, query, z, side="both", weights=None):
    """The least and the most weight below R_N that rounding allows, by the reference."""
    labels = torch.cat([y.expand(len(z), -1), z[:, None]], 1)
    scores = reference.scores(torch.cat([x, query[None]]), labels, Parameters(), side != "both")
    scores = -scores if side == "lower" else scores
    weights = torch.ones_like(y) if weights is None else weights
    own, others = scores[:, -1:], scores[:, :-1]
    ties = (share * heads.TIE * (1 + own.abs()) for share in (1.1, 0.9))
    return [(others < own - tie).double() @ weights for tie in ties]


def candidates(y):
    """Through the labels, around 0 and far out."""
    span, tiny = y.max() - y.min(), y.new_tensor([1e-12, 1e-3])
    steps = y.new_tensor([-1e6, -30, *np.linspace(-1, 2, 25), 30, 1e6])
    return torch.cat([y.min() + span * steps, y[:3], tiny, -tiny, y.new_zeros(1)])
