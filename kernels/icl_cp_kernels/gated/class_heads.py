"""The classifier's heads: one or two kernels, each at a few penalties, on one-hot labels.

`fit.py` has the formulas for bordering a fit with a query.

Shapes: f frames, q queries, L penalties, K classes, r rows of the basis, and p pairs.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from . import heads
from .batch import Placed
from .cpu.smooth import smooth_kernel
from .heads import Parameters
from .spectra import plain_spectrum, smooth_spectrum

_SMOOTH_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.001)
_PLAIN_PENALTIES = (10, 2, 0.4, 0.08, 0.01, 1e-3, 1e-4, 1e-5)
_PENALTY_CENTRE, _PENALTY_SPREAD = 0.6, 0.45
_PLAIN_LOG_ODDS = 1.0
_SMALL = 128


class Base(NamedTuple):
    """A kernel and its heads."""

    smooth: Parameters | None  # None for the plain kernel
    penalties: Tensor  # [L]
    log_prior: Tensor  # [L]


def is_small(tokens: int, d: int) -> bool:
    """Then many queries need a frame of their own, and a second kernel would gain nothing."""
    return max(tokens, d) <= _SMALL


def bases_for(tokens: int, d: int) -> list[Base]:
    """The smooth kernel, and the plain one unless the table is small."""
    # The curves and the noise, beside the linear part: that needs many rows for each column.
    rest = min(max(d, 4), 40) / 10 * math.sqrt(min(1, 75 / tokens))
    # Fourier features give the steps no interactions, so the Matérn part must then carry those.
    steps = 0.7 if tokens <= heads.EXACT_TOKENS else 0.175
    smooth = Parameters(smooth_weight=0.7 * rest, smooth_rate=0.5, steps_weight=steps * rest)
    penalties = torch.tensor([_SMOOTH_PENALTIES, _PLAIN_PENALTIES], dtype=torch.float64)
    distance = (penalties / _PENALTY_CENTRE).log10() / _PENALTY_SPREAD
    log_prior = -2 * (distance.square() / 3).log1p()  # Student's t
    bases = [
        Base(smooth, rest * penalties[0], log_prior[0]),
        Base(None, penalties[1], log_prior[1] + _PLAIN_LOG_ODDS),
    ]
    return bases[:1] if is_small(tokens, d) else bases


class Pairs(NamedTuple):
    """Each is a query and a head that it takes for some candidates. Most queries take just one."""

    rows: Tensor  # [p]: positions in the call
    features: Tensor  # [p, r]
    frames: Tensor  # [p], rising
    heads: Tensor  # [p]
    chosen: Tensor  # [p, K]: for which candidates
    means: Tensor  # [p, K]: the query's outputs
    variance: Tensor  # [p]


class _Border(NamedTuple):
    features: Tensor  # [q, r]
    means: Tensor  # [q, L, K]
    variance: Tensor  # [q, L]
    evidence: Tensor  # [q, L, K]: for each candidate, with the prior


class BaseFit:
    """A base's heads, on views [2, f, n, d] and one-hot labels g [n, K].

    Attributes:
        residuals: Ag, [f, n, L, K].
        diagonal: Aᵢᵢ, [f, L, n].
    """

    def __init__(self, base: Base, views: Tensor, one_hot: Tensor) -> None:
        self._base, self._n, self._shares = base, len(one_hot), one_hot.mean(0)
        self._centre = views.mean(2, keepdim=True)
        views, targets = views - self._centre, one_hot - self._shares
        self._basis, values, self._project = (
            smooth_spectrum(views, base.smooth, smooth_kernel)
            if base.smooth
            else plain_spectrum(views)
        )
        self._inverses = 1 / (values[:, None] + base.penalties[:, None])  # [f, L, r]
        products = self._basis @ targets  # [f, r, K]
        self._coefficients = (self._inverses.mT[..., None] * products[:, :, None]).flatten(2)
        fitted = (self._basis.mT @ self._coefficients).unflatten(2, (len(base.penalties), -1))
        self.residuals = torch.sub(targets[:, None], fitted, out=fitted)
        self.diagonal = 1 - 1 / self._n - self._inverses @ self._basis.square()
        explained = (self._inverses * products.square().sum(-1)[:, None]).sum(-1)
        self._energy = targets.square().sum() - explained  # [f, L]
        self._log_det = -(self._inverses * base.penalties[:, None]).log().sum(-1)

    def border(self, queries: Placed) -> _Border:
        penalties, frames = self._base.penalties, queries.frames
        features, missed = self._project(queries.views - self._centre)
        leverage = features.square() @ self._inverses.mT + missed[..., None] / penalties
        in_grid = features, features @ self._coefficients, leverage + (1 + 1 / self._n)
        features, means, variance = (values.flatten(0, 1)[queries.slots] for values in in_grid)
        means = means.unflatten(1, (len(penalties), -1)) + self._shares
        squared_error = means.square().sum(-1, keepdim=True) - 2 * means + 1
        energy = self._energy[frames, :, None] + squared_error / variance[..., None]
        bias = self._base.log_prior - (self._log_det[frames] + variance.log()) / 2
        return _Border(features, means, variance, bias[..., None] - self._n / 2 * energy.log())

    def weights(self, pairs: Pairs) -> Tensor:
        """w, [p, n]."""
        shrunk = self._inverses[pairs.frames, pairs.heads].mul_(pairs.features)
        frames, sizes = pairs.frames.unique_consecutive(return_counts=True)
        by_frame = zip(frames.tolist(), shrunk.split(sizes.tolist()), strict=True)
        return torch.cat([part @ self._basis[frame] for frame, part in by_frame]).add_(1 / self._n)


def choose_heads(
    fits: list[BaseFit], queries: Placed, most: int
) -> Iterator[tuple[BaseFit, Pairs]]:
    """For each query and candidate, the head with the most evidence: `most` pairs at a time."""
    borders = [fit.border(queries) for fit in fits]
    evidence = torch.cat([border.evidence for border in borders], 1)
    is_best = evidence.max(1, keepdim=True).indices == torch.arange(evidence.shape[1])[:, None]
    for fit, border, chosen in zip(fits, borders, is_best.chunk(len(fits), 1), strict=True):
        every = chosen.any(-1).nonzero()
        for start in range(0, len(every), most):
            query, head = pair = every[start : start + most].unbind(1)
            of_queries = queries.rows[query], border.features[query], queries.frames[query]
            of_pairs = chosen[pair], border.means[pair], border.variance[pair]
            yield fit, Pairs(*of_queries, head, *of_pairs)
