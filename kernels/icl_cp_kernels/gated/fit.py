"""Fit every head on the training rows, then border each fit with a query.

A head's residual maker A = λ(K + λ)⁻¹ has the constant projected out. Let it predict a query as
wᵀg with variance v, in units of the noise, and let e = g(z) − wᵀg. On the N tokens then

    (Ag)ᵢ = residualᵢ − wᵢ·e/v    Aᵢᵢ = diagonalᵢ + wᵢ²/v    gᵀAg = energy + e²/v
    (Ag)_N = e/v                  A_NN = 1/v

A base's head has A = I − 1/n − Bᵀ·diag(inverse)·B and w = 1/n + Bᵀ(inverse × features), where B
is the base's rows of `basis`. A column's head starts from its parent, of the same penalty: it
takes UᵀU off A, and adds Uᵀ·loadings to w, where U is its `updates`.

Shapes: f frames, m queries in each, L penalties, c columns with heads, H = (BASES + c)·L heads,
and R rows in the three bases together.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import heads
from .heads import BASES, COLUMN_FEATURES, LIGHT, PARENTS, Parameters
from .spectra import base_spectra

LEVELS = len(heads.PENALTIES)
# For each penalty, the head on which the columns' heads build.
PARENT_HEADS = tuple(PARENTS[level % len(PARENTS)] * LEVELS + level for level in range(LEVELS))
_TURNS = [(base, slice(turn, LEVELS, len(PARENTS))) for turn, base in enumerate(PARENTS)]
_SLACK = 16


class Border(NamedTuple):
    """What the heads say of each query."""

    mean: Tensor  # [f, m, targets, H]: wᵀg
    variance: Tensor  # [f, m, H + 1]: v, and last the noise head's
    features: Tensor  # [f, m, R]
    loadings: Tensor  # [f, m, c·L, COLUMN_FEATURES]


class Fit:
    """The heads, on views [2, f, n, d] and centred targets g [targets, n].

    `columns` is c, which is 0 or d. The noise head is the light base's, with a penalty of its own.

    Attributes:
        basis: [f, R, n], in which base b has the rows from starts[b] to starts[b + 1].
        inverses: 1/(eigenvalue + λ), [f, L + 1, R], and last for the noise head's λ.
        updates: [f, c·L, COLUMN_FEATURES, n].
        residuals: Ag, [f, H, targets, n].
        diagonal: Aᵢᵢ, [f, H + 1, n], and last the noise head's.
        energy: gᵀAg, [f, targets, H].
        log_det: log det(I + K/λ), [f, H].
    """

    def __init__(
        self, views: Tensor, targets: Tensor, parameters: Parameters, columns: int
    ) -> None:
        _, frames, n, _ = views.shape
        self.parameters, self.columns = parameters, columns
        self._centre = views.mean(2, keepdim=True)
        plain, even = views = views - self._centre
        bases, values, self._projections = zip(*base_spectra(views, parameters), strict=True)
        self.starts = (0, *itertools.accumulate(basis.shape[1] for basis in bases))
        self.basis = torch.cat(bases, 1, out=_empty(even, frames, self.starts[-1], n))
        del bases
        self._penalties = even.new_tensor([*heads.PENALTIES, parameters.noise_penalty])[:, None]
        self.inverses = 1 / (torch.cat(values, 1)[:, None] + self._penalties)

        self._parents = torch.tensor(PARENT_HEADS, device=even.device)
        count = (BASES + self.columns) * LEVELS
        self.residuals = _empty(even, frames, count, len(targets), n)
        self.diagonal = _empty(even, frames, count + 1, n)
        self.energy = even.new_empty(frames, len(targets), count)
        self.log_det = even.new_empty(frames, count)
        self.updates = _empty(even, frames, self.columns * LEVELS, COLUMN_FEATURES, n)
        self._coefficients = [self._fit_base(base, targets) for base in range(BASES)]
        if self.columns:
            self._fit_columns(plain, even, targets)

    def border(self, queries: Tensor) -> Border:
        """For the queries' views [2, f, m, d]."""
        plain, even = views = queries - self._centre
        (frames, m, _), (targets, count) = even.shape, self.energy.shape[1:]
        border = Border(
            even.new_empty(frames, m, targets, count),
            even.new_empty(frames, m, count + 1),
            even.new_empty(frames, m, self.starts[-1]),
            even.new_empty(frames, m, self.columns * LEVELS, COLUMN_FEATURES),
        )
        for base, project in enumerate(self._projections):
            features, missed = project(views)
            border.features[..., self._rows_of(base)] = features
            means = (features @ self._coefficients[base].mT).unflatten(2, (LEVELS, targets))
            border.mean[..., _heads_of(base)] = means.mT
            leverage = features.square() @ self.inverses[..., self._rows_of(base)].mT
            variance = leverage + missed[..., None] / self._penalties.T + (1 + 1 / self.n)
            self._store(border.variance, base, variance)
        if self.columns:
            self._border_columns(plain, even, border)
        return border

    @property
    def n(self) -> int:
        return self.basis.shape[-1]

    def weights(self, border: Border) -> Tensor:
        """Every head's w, [f, m, H + 1, n]."""
        (frames, m, count), basis = border.variance.shape, self.basis
        weights = basis.new_empty(frames, m, count, self.n)
        for base in range(BASES):
            rows = self._rows_of(base)
            shrunk = border.features[:, :, None, rows] * self.inverses[:, None, :, rows]
            product = (shrunk.flatten(1, 2) @ basis[:, rows]).unflatten(1, (m, -1))
            self._store(weights.mT, base, product.mT + 1 / self.n)
        added = torch.einsum("fmhk,fhkn->fmhn", border.loadings, self.updates)
        by_column = frames, m, self.columns, LEVELS, self.n
        column_weights = weights[:, :, BASES * LEVELS : -1].view(by_column)
        torch.add(weights[:, :, None, self._parents], added.view(by_column), out=column_weights)
        return weights

    def _rows_of(self, base: int) -> slice:
        return slice(self.starts[base], self.starts[base + 1])

    def _store(self, of_heads: Tensor, base: int, of_penalties: Tensor) -> None:
        """Copy a base's values [..., L + 1] to their places in [..., H + 1]."""
        of_heads[..., _heads_of(base)] = of_penalties[..., :LEVELS]
        if base == LIGHT:
            of_heads[..., -1] = of_penalties[..., -1]

    def _regress(self, base: int, targets: Tensor, levels: slice) -> tuple[Tensor, Tensor]:
        """Coefficients [f, L, k, r] and residuals [f, L, k, n], for centred targets [..., k, n]."""
        rows = self._rows_of(base)
        basis = self.basis[:, rows]
        coefficients = (targets @ basis.mT)[:, None] * self.inverses[:, levels, None, rows]
        fitted = (coefficients.flatten(1, 2) @ basis).unflatten(1, coefficients.shape[1:3])
        return coefficients, torch.sub(targets.unsqueeze(-3), fitted, out=fitted)

    def _fit_base(self, base: int, targets: Tensor) -> Tensor:
        part, rows, penalties = _heads_of(base), self._rows_of(base), self._penalties[:LEVELS]
        coefficients, residuals = self._regress(base, targets, slice(LEVELS))
        self.residuals[:, part] = residuals
        leverage = self.inverses[..., rows] @ self.basis[:, rows].square()
        self._store(self.diagonal.mT, base, (1 - 1 / self.n - leverage).clamp(min=0).mT)
        # As two sums of squares, which keep their digits when the fit is nearly exact.
        self.energy[..., part] = (
            _squares(residuals, -1) + penalties * _squares(coefficients, -1)
        ).mT
        self.log_det[:, part] = -(self.inverses[:, :LEVELS, rows] * penalties).log().sum(-1)
        return coefficients.flatten(1, 2)

    def _fit_columns(self, plain: Tensor, even: Tensor, targets: Tensor) -> None:
        """Woodbury's identity adds each column's features F to the parent head of each penalty."""
        own = slice(BASES * LEVELS, self.energy.shape[-1])
        features = heads.column_features(plain, even, self.parameters)  # [f, c, features, n]
        self._feature_means = features.mean(-1, keepdim=True)
        features = features - self._feature_means
        unexplained = features.new_empty(*features.shape[:2], LEVELS, *features.shape[2:])
        self._feature_coefficients = []
        for base, levels in _TURNS:
            coefficients, residuals = self._regress(base, features.flatten(1, 2), levels)
            self._feature_coefficients.append(coefficients.flatten(1, 2))
            unexplained[:, :, levels] = residuals.unflatten(2, features.shape[1:3]).transpose(1, 2)
        inner = (unexplained.flatten(2, 3) @ features.mT).unflatten(2, unexplained.shape[2:4])
        inner.diagonal(dim1=-2, dim2=-1).add_(self._penalties[:LEVELS])  # λ + FᵀAF
        self._whitener, log_det = _inverse_cholesky(inner)  # [f, c, L, features, features]
        updates = torch.matmul(self._whitener, unexplained, out=self.updates.view_as(unexplained))
        self._effects = updates @ targets.T  # [f, c, L, features, targets]

        explained = self._effects.mT @ updates
        residuals = self.residuals[:, own].view(explained.shape)
        torch.sub(self.residuals[:, None, self._parents], explained, out=residuals)
        diagonal = self.diagonal[:, None, self._parents] - _squares(updates, -2)
        self.diagonal[:, own] = diagonal.flatten(1, 2).clamp(min=0)
        energy = self.energy[:, None, :, self._parents].mT - _squares(self._effects, -2)
        self.energy[..., own] = energy.flatten(1, 2).mT.clamp(min=0)
        log_det = log_det - COLUMN_FEATURES * self._penalties[:LEVELS, 0].log()
        self.log_det[:, own] = (self.log_det[:, None, self._parents] + log_det).flatten(1)

    def _border_columns(self, plain: Tensor, even: Tensor, border: Border) -> None:
        (frames, m, _), mean, variance = even.shape, border.mean, border.variance
        own = slice(BASES * LEVELS, mean.shape[-1])
        features = heads.column_features(plain, even, self.parameters) - self._feature_means
        unexplained = even.new_empty(frames, self.columns, LEVELS, COLUMN_FEATURES, m)
        for (base, levels), coefficients in zip(_TURNS, self._feature_coefficients, strict=True):
            predicted = coefficients @ border.features[..., self._rows_of(base)].mT
            predicted = predicted.view(frames, -1, *features.shape[1:]).transpose(1, 2)
            torch.sub(features[:, :, None], predicted, out=unexplained[:, :, levels])
        loadings = self._whitener @ unexplained
        border.loadings[:] = loadings.flatten(1, 2).permute(0, 3, 1, 2)
        change = (self._effects.mT @ loadings).permute(0, 4, 3, 1, 2)
        torch.add(mean[..., None, self._parents], change, out=mean[..., own].view(change.shape))
        added = _squares(loadings, -2).permute(0, 3, 1, 2)
        variance[..., own] = (variance[..., None, self._parents] + added).flatten(2)


def _heads_of(base: int) -> slice:
    return slice(base * LEVELS, (base + 1) * LEVELS)


def _squares(values: Tensor, axis: int) -> Tensor:
    return (values * values).sum(axis)


def _empty(like: Tensor, *shape: int) -> Tensor:
    """Followed by zeros, as the CPU kernel reads whole vectors and masks what is past a row."""
    size = math.prod(shape)
    memory = like.new_empty(size + _SLACK)
    memory[size:] = 0
    return memory[:size].view(shape)


def _inverse_cholesky(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """L⁻¹ and log det, for many tiny matrices LLᵀ: LAPACK would take a call for each."""
    size = matrices.shape[-1]
    identity = torch.eye(size, dtype=matrices.dtype, device=matrices.device)
    both = torch.cat([matrices, identity.expand_as(matrices)], -1).flatten(0, -3)
    rows = both.permute(1, 2, 0).contiguous()
    for k in range(size):
        rows[k] *= rows[k, k].rsqrt()
        rows[k + 1 :] -= rows[k, k + 1 : size, None] * rows[k]
    log_det = 2 * rows[:, :size].diagonal().log().sum(-1)
    inverse = rows[:, size:].permute(2, 0, 1).contiguous()
    return inverse.view(matrices.shape), log_det.view(matrices.shape[:-2])
