"""The scores of classes on all N tokens at once, in plain PyTorch: slow, and `classes`' oracle."""

import torch
from torch import Tensor

from . import heads, reference
from .class_heads import Base, bases_for, is_small
from .cpu.classes import BEND, DISTANCE, OUTPUT, PRIOR


def scores(x: Tensor, labels: Tensor) -> Tensor:
    """Each token's score [N], for columns x [N, d] and its class [N], which is any integer."""
    one_hot = (labels[:, None] == labels.unique()).double()  # [N, K]
    count, classes = one_hot.shape
    if classes == 1:
        return x.new_full((count,), -torch.inf)
    views, bases = reference.views(x, is_small(*x.shape)), bases_for(*x.shape)
    kernels = [_kernel(base, *views) / base.penalties[:, None, None] for base in bases]
    makers, log_det = reference._ridge(torch.cat(kernels))
    log_prior = torch.cat([base.log_prior for base in bases])

    residuals = makers @ one_hot  # [heads, N, K]
    energy = (residuals * one_hot).sum((1, 2))
    best = (log_prior - log_det / 2 - (count - 1) / 2 * energy.log()).argmax()
    outputs = one_hot - residuals[best] / makers[best].diagonal()[:, None]

    others = 1 - torch.eye(count, dtype=x.dtype, device=x.device)
    counts = others @ one_hot  # [N, K]
    sums = torch.einsum("ij,jc,jk->ick", others, one_hot, outputs)
    gaps = outputs[:, None] - sums / counts.clamp(min=1)[..., None]
    distances = gaps.square() @ (count / (one_hot.sum(0) + 1))
    logits = (OUTPUT - BEND * outputs) * outputs - DISTANCE * distances + PRIOR * counts.log()
    is_own = one_hot.bool()
    return logits.masked_fill(is_own, -torch.inf).logsumexp(1) - logits[is_own]


def _kernel(base: Base, plain: Tensor, even: Tensor) -> Tensor:
    if base.smooth is None:
        features = heads.linear_features(plain)
    elif len(even) > heads.EXACT_TOKENS:
        features = heads.wave_features(even, len(even), base.smooth)
    else:
        return heads.smooth_kernel(even, even, base.smooth)
    return features @ features.T
