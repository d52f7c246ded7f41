"""The method in plain PyTorch on tokens. It shares no arithmetic with the fused kernels."""

import torch
from torch import Tensor

from .problem import Problem

_TOKEN_ELEMENTS = 2**20  # per chunk of (query, candidate) pairs


def tokenize(x: Tensor, y: Tensor, x_query: Tensor, z: Tensor) -> Tensor:
    """E(z), [..., d+1, N], from x [..., n, d], y [..., n], x_query [..., d] and z [...]."""
    inputs = torch.cat([x, x_query[..., None, :]], dim=-2)
    labels = torch.cat([y, z[..., None]], dim=-1)
    return torch.cat([inputs.mT, labels[..., None, :]], dim=-2)


def standardize(rows: Tensor) -> Tensor:
    """Give each row mean 0 and variance 1 over the N tokens. A constant row becomes 0."""
    # Subtracting one token first makes a constant row exactly 0, whatever the mean rounds to.
    centred = rows.double() - rows[..., :1]
    centred = centred / _or_one(centred.abs().amax(-1, keepdim=True))  # squares stay in range
    centred = centred - centred.mean(-1, keepdim=True)
    return (centred / _or_one(centred.square().mean(-1, keepdim=True).sqrt())).to(rows.dtype)


def forward(tokens: Tensor, probes: Tensor, w_pv: Tensor, w_kq: Tensor) -> tuple[Tensor, Tensor]:
    """Apply E ← E + (1/N) Σ_heads W_pv E Eᵀ W_kq E. Probes attend and are not attended to."""
    for layer_pv, layer_kq in zip(w_pv, w_kq, strict=True):
        gram = tokens @ tokens.mT / tokens.shape[-1]
        attention = (layer_pv @ gram[..., None, :, :] @ layer_kq).sum(-3)
        tokens, probes = tokens + attention @ tokens, probes + attention @ probes
    return tokens, probes


def residuals(tokens: Tensor, w_pv: Tensor, w_kq: Tensor, probe: bool) -> Tensor:
    """y_i − ŷ_i for all N tokens, [..., N]."""
    labels = tokens[..., -1, :]
    if probe:
        probes = torch.cat([tokens[..., :-1, :], torch.zeros_like(tokens[..., -1:, :])], dim=-2)
        predictions = -forward(tokens, probes, w_pv, w_kq)[1][..., -1, :]
    else:
        predictions = forward(tokens, tokens[..., :0], w_pv, w_kq)[0][..., -1, :]
    return labels - predictions


def rank_of_last(scores: Tensor) -> Tensor:
    """1 + #{i ≤ n : R_i < R_N}. A tie or a NaN compares false, which keeps the candidate."""
    return 1 + (scores[..., :-1] < scores[..., -1:]).sum(-1, dtype=torch.int32)


def input_tokens(problem: Problem, pairs: Tensor) -> Tensor:
    """The network's input for some positions in the flattened [tasks, m, g], [pairs, d+1, N]."""
    _, m, g = problem.z.shape
    task, query, candidate = pairs // (m * g), pairs // g % m, pairs % g
    x_query, z = problem.x_query[task, query], problem.z[task, query, candidate]
    tokens = tokenize(problem.x[task], problem.y[task], x_query, z)
    if problem.standardize_x:
        tokens[:, :-1] = standardize(tokens[:, :-1])
    if problem.standardize_y:
        tokens[:, -1] = standardize(tokens[:, -1])
    return tokens


def chunks(problem: Problem, positions: Tensor | None = None) -> tuple[Tensor, ...]:
    """Positions in the flattened [tasks, m, g], all by default, in groups of bounded memory."""
    (_, n, d), heads = problem.x.shape, problem.w_pv.shape[1]
    if positions is None:
        positions = torch.arange(problem.z.numel())
    size = max(1, _TOKEN_ELEMENTS // ((d + 1) * (n + 1 + heads * (d + 1))))
    return positions.to(problem.z.device).split(size)


def ranks(problem: Problem) -> Tensor:
    """int32 [tasks, m, g]."""
    result = problem.z.new_empty(problem.z.numel(), dtype=torch.int32)
    for pairs in chunks(problem):
        tokens = input_tokens(problem, pairs)
        scores = residuals(tokens, problem.w_pv, problem.w_kq, problem.probe).abs()
        result[pairs] = rank_of_last(scores)
    return result.view(problem.z.shape)


def coefficients(problem: Problem) -> Tensor:
    """c(z), [tasks, m, g, d+1]: what the network leaves in the label slot of each unit probe."""
    rows = []
    for pairs in chunks(problem):
        tokens = input_tokens(problem, pairs)
        probes = torch.eye(tokens.shape[1]).to(tokens).expand(len(pairs), -1, -1)
        rows.append(forward(tokens, probes, problem.w_pv, problem.w_kq)[1][:, -1])
    return torch.cat(rows).view(*problem.z.shape, -1)


def _or_one(scale: Tensor) -> Tensor:
    return torch.where(scale > 0, scale, 1.0)
