"""Full conformal prediction with the gated learner: closed-form heads, warps and a softmax gate."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..backends import FusedBackend, choose_fused_backend
from ..problem import SIDES, Count, Groups, Side
from ..sets import Sets
from . import heads
from .batch import Batch, border_queries
from .heads import Parameters
from .labels import warp_labels
from .predictive import LEAST_DEVIATION, first_grid, predict
from .tolerances import MAX_PIECES

_STARTING = Parameters()


def gated_ranks(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    z: Tensor,
    parameters: Parameters = _STARTING,
    *,
    side: Side = "both",
    weights: Tensor | None = None,
    backend: FusedBackend = "auto",
) -> Tensor:
    """1 + Σ_{i ≤ n} wᵢ·1[Rᵢ < R_N] for each query and candidate: its rank, if there are no weights.

    Args:
        x: training columns [n, d], in any units. They are scaled together with each query.
        y: labels [n].
        x_query: [m, d].
        z: candidate labels, [g] or [m, g].
        side: R is the size of the signed score for "both", that score for "upper", and its
            negative for "lower".
        weights: [n], or None for ones.
        backend: "cpu" is Numba. "auto" is that for CPU tensors, and "triton" for CUDA ones.

    Returns:
        float64 [m, g].
    """
    return 1 + gated_masses(x, y, x_query, z, parameters, side, weights, backend=backend)


def gated_masses(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    z: Tensor,
    parameters: Parameters,
    side: Side,
    weights: Tensor | None,
    groups: Groups | None = None,
    backend: FusedBackend = "auto",
) -> Tensor:
    """`gated_ranks` less 1, in which small weights keep their digits."""
    _check(x, y, x_query, side, weights, groups)
    if z.ndim not in (1, 2) or z.shape[:-1] not in ((), (len(x_query),)) or z.isnan().any():
        raise ValueError(
            f"z must be [g] or [{len(x_query)}, g], with no NaN; it is {list(z.shape)}"
        )
    z = z.detach().to(x.device, torch.float64).expand(len(x_query), -1)
    masses, module = z.new_empty(z.shape), choose_fused_backend(backend, x.device, __name__)
    for rows, batch in _batches(x, y, x_query, parameters, side, weights, groups):
        masses[rows] = module.masses(batch, z[rows])
    return masses


def gated_sets(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    max_ranks: ArrayLike,
    parameters: Parameters = _STARTING,
    *,
    side: Side = "both",
    weights: Tensor | None = None,
    groups: Groups | None = None,
    backend: FusedBackend = "auto",
) -> Sets:
    """Predictions, and {z : Σ_{i ≤ n} wᵢ·1[Rᵢ < R_N] < k} on the whole line for each k.

    Without weights that is {z : rank ≤ k}. `max_ranks` is [levels] or [m, levels], and positive;
    the other arguments are those of `gated_ranks`. An empty set is given as the prediction alone.
    With `groups`, integers [n] and [m], only the training rows of a query's own group count.
    """
    _check(x, y, x_query, side, weights, groups)
    m, budgets = len(x_query), torch.tensor(np.array(max_ranks, float), device=x.device)
    if (
        budgets.ndim not in (1, 2)
        or budgets.shape[:-1] not in ((), (m,))
        or not (budgets > 0).all()
    ):
        raise ValueError(f"max_ranks must be positive numbers, [levels] or [{m}, levels]")
    budgets, module = budgets.expand(m, -1), choose_fused_backend(backend, x.device, __name__)
    prediction = budgets.new_empty(m)
    all_ends = budgets.new_empty((*budgets.shape, MAX_PIECES, 2))
    for rows, batch in _batches(x, y, x_query, parameters, side, weights, groups):
        predictive = predict(batch)
        prediction[rows] = predictive.mean
        if budgets.shape[1]:
            grid = first_grid(predictive, batch)
            ends = module.pieces(batch, grid, predictive.median, budgets[rows])
            first_piece = ends[:, :, 0]
            ends[:, :, 0] = first_piece.where(~first_piece.isnan(), predictive.mean[:, None, None])
            all_ends[rows] = ends.masked_fill(ends.abs() < LEAST_DEVIATION * batch.labels.span, 0)
    lower, upper = np.moveaxis(all_ends.numpy(force=True), -1, 0)
    index = np.nonzero(~np.isnan(lower))
    row, level, _ = index
    return Sets(prediction.numpy(force=True), row, level, lower[index], upper[index])


def _batches(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    parameters: Parameters,
    side: Side,
    weights: Tensor | None,
    groups: Groups | None = None,
) -> Iterator[tuple[Tensor, Batch]]:
    if not len(x_query):
        return
    x, y, x_query = (tensor.detach().double() for tensor in (x, y, x_query))
    weights = None if weights is None else weights.detach().to(x)
    groups = None if groups is None else (groups[0].to(x.device), groups[1].to(x.device))
    labels = warp_labels(y)
    tokens = len(x) + 1
    prior = heads.log_prior(tokens, heads.columns_with_heads(tokens, x.shape[1]), parameters, y)
    bordered = border_queries(x, labels.warped, x_query, parameters, dense=not x.is_cpu)
    for rows, slots, fit, border in bordered:
        bias = prior - fit.log_det[:, None] / 2
        batch_groups = None if groups is None else (groups[0], groups[1][rows])
        yield rows, Batch(slots, fit, border, bias, labels, SIDES[side], weights, batch_groups)


def _check(
    x: Tensor, y: Tensor, x_query: Tensor, side: Side, weights: Tensor | None, groups: Groups | None
) -> None:
    if x.ndim != 2 or not x.numel() or y.shape != x.shape[:1] or x_query.shape[1:] != x.shape[1:]:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (x, y, x_query))
        raise ValueError(f"x, y and x_query must be [n, d], [n] and [m, d], not {shapes}")
    for name, tensor in {"x": x, "y": y, "x_query": x_query}.items():
        if tensor.device != x.device:
            raise ValueError(f"{name} is on {tensor.device}, but x is on {x.device}")
        if not tensor.isfinite().all():
            raise ValueError(f"{name} holds a NaN or an infinity")
    Count(side, weights, groups).check(len(y), x_query.shape[:1])
