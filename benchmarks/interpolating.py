"""The kernels' own algorithm in PyTorch, on any device: the baselines that the ratios lead with.

The network runs in Gram space at a few Chebyshev nodes, and its output is interpolated. Unlike
the kernels, these do not check the series' error: the caller names a number of nodes that will do.
Speed-ups are measured against this file as it stands, so leave its arithmetic alone.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .baselines import (
    CHUNK_ELEMENTS,
    chunk_pairs,
    compile_function,
    gram_weights,
    keep_freed_memory,
)

NODES = 16

_COMPILED_ROWS = 256  # tokens that the compiled count takes at a time on a CPU
_ANGLES = 32
_RESOLUTION = 4e-4  # of an end's distance from the prediction, as in `lsa_sets`
_ROOT_STEPS = 20


def interpolated_ranks(
    *tensors: Tensor, standardize: bool = False, compiled: bool = False, nodes: int = NODES
) -> Tensor:
    """int32 ranks [m, g] from x [n, d], y [n], x_query [m, d], z [g], w_pv and w_kq.

    They are those of `lsa_ranks` with the probe read-out. Nothing here waits for the device.
    """
    x, y, x_query, z, w_pv, w_kq = tensors
    keep_freed_memory()
    context = torch.cat([x.T, y[None]])
    position = z
    if standardize:
        mean = context.mean(-1)
        context, x_query, z = context - mean[:, None], x_query - mean[:-1], z - mean[-1]
        unit = context[-1].norm()
        position = z / (z.hypot(unit) + unit)  # tan(θ/2), in which the output is smooth
    if len(z) <= nodes:
        labels, spread = z, torch.eye(len(z), dtype=z.dtype, device=z.device)
    else:
        points, transform = _chebyshev(nodes, z.device)
        low, high = position.double().aminmax()
        middle, half = (high + low) / 2, ((high - low) / 2).clamp(min=1e-30)
        labels = middle + half * points
        if standardize:
            labels = 2 * unit * labels / (1 - labels * labels)
        spread = (transform @ _basis((position.double() - middle) / half, nodes).T).to(z.dtype)

    # Compiling the network gains nothing on a CPU, where its time is in matrix products.
    network = _compiled_network() if compiled and not x.is_cpu else gram_weights
    beta, own = _at_nodes(network, context, x_query, labels.to(z.dtype), w_pv, w_kq, standardize)
    tokens = torch.cat([context, torch.ones_like(context[:1])]).T if standardize else context.T
    count = _count_compiled if compiled else _count_by_products
    return count(tokens.contiguous(), beta, (own @ spread).abs_()[:, None], spread).int().add_(1)


def interpolated_intervals(
    x: Tensor, y: Tensor, x_query: Tensor, w_pv: Tensor, w_kq: Tensor, max_rank: int, *,
    isotropic: bool = False,
) -> Tensor:  # fmt: skip
    """[m, 2]: the ends of `lsa_sets`, if each set is one bounded piece around its prediction.

    It bisects for the prediction and for each end, where `lsa_sets` searches the whole line.
    """
    keep_freed_memory()
    context = torch.cat([x.T, y[None]])
    mean = context.mean(-1)
    context, x_query = context - mean[:, None], x_query - mean[:-1]
    unit = context[-1].norm()
    points, transform = _chebyshev(_ANGLES, x.device, ends=False)
    labels = unit * torch.tan(math.pi / 2 * points)
    if isotropic:
        beta, own = _at_nodes_isotropic(context, x_query, labels, w_pv, w_kq)
    else:
        beta, own = _at_nodes(gram_weights, context, x_query, labels, w_pv, w_kq, True)
    tokens = torch.cat([context, torch.ones_like(context[:1])])
    beta, own = transform.T @ beta, own @ transform

    root, step = torch.zeros_like(own[:, 0]), 0.5
    for _ in range(_ROOT_STEPS):
        root, step = root - step * (_basis(root, _ANGLES) * own).sum(-1).sign(), step / 2
    inside = root[:, None].expand(-1, 2)
    outside = root.new_tensor([-1, 1]).expand_as(inside)
    rows = max(1, CHUNK_ELEMENTS[x.device.type] // (2 * len(y)))
    while ((outside - inside).abs() > _RESOLUTION * (outside - root[:, None]).abs()).any():
        middle = (inside + outside) / 2
        basis = _basis(middle, _ANGLES)
        parts = zip((basis @ beta).split(rows), (basis @ own[..., None]).split(rows), strict=True)
        below = torch.cat([(b @ tokens).abs_().lt_(score.abs()).sum(-1) for b, score in parts])
        kept = below < max_rank
        inside, outside = middle.where(kept, inside), outside.where(kept, middle)
    return mean[-1] + unit * torch.tan(math.pi / 2 * outside)


@functools.cache
def _chebyshev(count: int, device: torch.device, ends: bool = True) -> tuple[Tensor, Tensor]:
    """Nodes in [−1, 1], and the matrix that takes a row of values there to coefficients."""
    k = torch.arange(count, dtype=torch.float64)
    points = torch.cos(math.pi * (k / (count - 1) if ends else (k + 0.5) / count))
    return points.to(device), _basis(points, count).T.inverse().to(device)


def _basis(position: Tensor, count: int) -> Tensor:
    """T_k(position), [..., count]."""
    degrees = torch.arange(count, dtype=position.dtype, device=position.device)
    return (position.clamp(-1, 1).acos()[..., None] * degrees).cos_()


def _at_nodes(
    network: Callable[..., tuple[Tensor, Tensor]],
    context: Tensor,
    x_query: Tensor,
    labels: Tensor,
    w_pv: Tensor,
    w_kq: Tensor,
    standardize: bool,
) -> tuple[Tensor, Tensor]:
    """β, [m, nodes, d+1], for which a residual is β·token, and the query's own, [m, nodes].

    Standardised tokens have one more entry, which is 1.
    """
    (size, n), shape = context.shape, (len(x_query), len(labels))
    last = torch.cat([x_query[:, None].expand(*shape, -1), labels[:, None].expand(*shape, 1)], -1)
    outer, chunks = context @ context.T, last.view(-1, size).split(
        chunk_pairs("gram", 0, size - 1, context.device)
    )  # fmt: skip
    parts = [network(outer, n + 1, chunk, w_pv, w_kq, standardize) for chunk in chunks]
    beta, own = (torch.cat(pieces) for pieces in zip(*parts, strict=True))
    if standardize:
        beta, own = torch.cat([beta, own / -(n + 1)], -1), own * (n / (n + 1))
    return beta.view(*shape, -1), own.view(shape)


def _at_nodes_isotropic(
    context: Tensor, x_query: Tensor, labels: Tensor, w_pv: Tensor, w_kq: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for isotropic weights. Along the eigenvectors of C a layer only rescales."""
    count = context.shape[1] + 1
    outer, share = context @ context.T / count, (count - 1) / count**2
    covariance = outer[:-1, :-1] + share * x_query[:, :, None] * x_query[:, None]
    x_scale = covariance.diagonal(dim1=1, dim2=2).rsqrt()[:, None]
    y_scale = (outer[-1, -1] + share * labels * labels).rsqrt()[:, None]
    values, vectors = torch.linalg.eigh(covariance * x_scale * x_scale.mT)
    cross = (outer[-1, :-1] + share * labels[:, None] * x_query[:, None]) * x_scale * y_scale
    g, values = cross @ vectors, values[:, None]
    s, c, x_map = torch.ones_like(g[..., :1]), torch.zeros_like(g), torch.ones_like(values)
    (pv_x, pv_y), (kq_x, kq_y) = ((w[..., 0, 0], w[..., -1, -1]) for w in (w_pv, w_kq))
    for a, b, k in torch.stack([pv_x * kq_x, pv_y * kq_x, pv_y * kq_y], -1).sum(1):
        keep, shrink = 1 + k * s, 1 + a * values
        c = torch.addcmul(c * keep, g, b * x_map)
        moved = g * (keep + b * values)
        s = keep * keep * s + b * (g * torch.addcmul(moved, g, keep)).sum(-1, keepdim=True)
        g, values, x_map = moved * shrink, values * shrink * shrink, x_map * shrink
    slopes, y_scale = c @ vectors.mT * x_scale, y_scale.expand_as(s)
    own = slopes @ x_query[..., None] + y_scale * labels[:, None]
    return torch.cat([slopes, y_scale, own / -count], -1), own[..., 0] * (1 - 1 / count)


def _count_by_products(tokens: Tensor, beta: Tensor, own: Tensor, spread: Tensor) -> Tensor:
    """Interpolate each token's residual. All queries share `spread`, so a chunk is one product."""
    (m, _, g), elements = own.shape, CHUNK_ELEMENTS[tokens.device.type] // 2
    rows = min(len(tokens), max(1, elements // g))
    queries, below = max(1, elements // (rows * g)), own.new_zeros(m, g)
    for start in range(0, m, queries):
        part = slice(start, start + queries)
        for residuals in (tokens @ beta[part].mT).split(rows, 1):
            below[part] += (residuals @ spread).abs_().lt_(own[part]).sum(1)
    return below


def _count_compiled(tokens: Tensor, beta: Tensor, own: Tensor, spread: Tensor) -> Tensor:
    """Form no residuals in memory, and take the shorter dot product: over inputs or over nodes."""
    count, below = _compiled_count(), torch.zeros_like(own[:, 0])
    over_inputs = tokens.shape[1] < len(spread)
    weights = (beta.mT @ spread if over_inputs else spread.expand(len(beta), -1, -1)).unbind(1)
    for rows in tokens.split(_COMPILED_ROWS if tokens.is_cpu else len(tokens)):
        factors = rows.expand(len(beta), -1, -1) if over_inputs else rows @ beta.mT
        below += count(factors, weights, own)
    return below


@functools.cache
def _compiled_network() -> Callable[..., tuple[Tensor, Tensor]]:
    return compile_function(gram_weights, dynamic=False)


@functools.cache
def _compiled_count() -> Callable[..., Tensor]:
    """One loop of fused multiply-adds. By default a long sum is cut in two, through memory."""
    from torch._inductor import list_options

    wanted = {
        "realize_acc_reads_threshold": 1000,
        "realize_opcount_threshold": 1000,
        "cpp.enable_floating_point_contract_flag": "fast",
    }
    options = {name: wanted[name] for name in list_options() if name in wanted}
    return compile_function(_count_below, dynamic=True, options=options)


def _count_below(factors: Tensor, weights: tuple[Tensor, ...], own: Tensor) -> Tensor:
    terms = (factors[:, :, k, None] * weight[:, None] for k, weight in enumerate(weights))
    return torch.where(functools.reduce(torch.add, terms).abs() < own, 1.0, 0.0).sum(1)
