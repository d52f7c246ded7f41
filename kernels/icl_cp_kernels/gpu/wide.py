"""More inputs than the fused kernels hold: the Gram recursion in PyTorch, a chunk at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..gram import readout_vector
from ..problem import Problem
from ..reference import input_tokens, rank_of_last

_ELEMENTS = 2**24  # per chunk of (query, candidate) pairs


def ranks(problem: Problem) -> Tensor:
    """int32 [tasks, m, g]."""
    result = problem.z.new_empty(problem.z.shape, dtype=torch.int32)
    finite_weights = problem.w_pv.isfinite().all() & problem.w_kq.isfinite().all()
    for pairs, tokens, c in _chunks(problem):
        terms = c[..., None] * tokens
        predictions = -terms[:, :-1].sum(1) if problem.probe else terms.sum(1)
        # A replayed CUDA graph skips the host's check for finite values. Keep those candidates.
        finite = tokens.isfinite().flatten(1).all(1) & finite_weights
        result.view(-1)[pairs] = rank_of_last((tokens[:, -1] - predictions).abs()).where(finite, 1)
    return result


def coefficients(problem: Problem) -> Tensor:
    """[tasks, m, g, d+1]."""
    result = problem.z.new_empty((*problem.z.shape, problem.x.shape[-1] + 1))
    for pairs, _, c in _chunks(problem):
        result.flatten(0, 2)[pairs] = c
    return result


def _chunks(problem: Problem) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Flat positions, their tokens and their c. In float64, which no setting turns into TF32."""
    (_, n, d), total = problem.x.shape, problem.z.numel()
    w_pv, w_kq = problem.w_pv.double(), problem.w_kq.double()
    chunk = max(1, _ELEMENTS // ((d + 1) * (n + 1 + (len(w_pv) + 2) * (d + 1))))
    for start in range(0, total, chunk):
        stop = min(start + chunk, total)
        tokens = input_tokens(problem, torch.arange(start, stop, device=w_pv.device)).double()
        yield slice(start, stop), tokens, readout_vector(tokens @ tokens.mT / (n + 1), w_pv, w_kq)
