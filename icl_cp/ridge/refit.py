"""The poster's baseline: fit ridge again for every candidate label of every query."""

import math

import torch
from torch import Tensor

from icl_cp_kernels.reference import rank_of_last, tokenize

_TOKEN_ELEMENTS = 2**22  # per chunk of (query, candidate) pairs


def refit_ranks(x: Tensor, y: Tensor, x_query: Tensor, z: Tensor, penalty: float) -> Tensor:
    """Full conformal ranks of ridge with no intercept, with the shapes of `lsa_ranks`.

    Each candidate gets its own w = (XᵀX + λI)⁻¹ Xᵀy over the N rows, and R_i = |y_i − w·x_i|.
    """
    (n, d), m, g = x.shape[-2:], x_query.shape[-2], z.shape[-1]
    shape, tasks = (*x_query.shape[:-1], g), math.prod(x.shape[:-2])
    x, y, x_query = x.reshape(tasks, n, d), y.reshape(tasks, n), x_query.reshape(tasks, m, d)
    z = z.expand(shape).reshape(tasks, m, g)
    ridge = penalty * torch.eye(d, dtype=x.dtype, device=x.device)
    ranks = x.new_empty(z.numel(), dtype=torch.int32)
    chunk = max(1, _TOKEN_ELEMENTS // ((d + 1) * (n + d + 1)))
    for pairs in torch.arange(len(ranks), device=x.device).split(chunk):
        task, query = pairs // (m * g), pairs // g % m
        tokens = tokenize(x[task], y[task], x_query[task, query], z[task, query, pairs % g])
        inputs, labels = tokens[:, :-1].mT, tokens[:, -1:].mT
        weights = torch.linalg.solve(inputs.mT @ inputs + ridge, inputs.mT @ labels)
        ranks[pairs] = rank_of_last((labels - inputs @ weights)[..., 0].abs())
    return ranks.view(shape)
