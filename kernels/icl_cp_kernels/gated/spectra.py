"""Factorise a kernel on the training rows once, for every penalty and every query."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from . import heads
from .heads import Parameters


class Spectrum(NamedTuple):
    """Centred features in which the kernel is diagonal, for a batch of f frames."""

    basis: Tensor  # [f, r, n]: orthogonal rows
    values: Tensor  # [f, r]: their squared lengths
    # From queries' views to their features [f, m, r], and the variance that those miss [f, m].
    project: Callable[[Tensor], tuple[Tensor, Tensor]]


def base_spectra(views: Tensor, parameters: Parameters) -> list[Spectrum]:
    """Of the plain, light and smooth kernels, for views [2, f, n, d]."""
    tokens, smooth = views.shape[2] + 1, smooth_spectrum(views, parameters, heads.smooth_kernel)
    light = _of_features(lambda rows: heads.light_features(rows, tokens, parameters), views)
    return [plain_spectrum(views), light, smooth]


def plain_spectrum(views: Tensor) -> Spectrum:
    return _of_features(lambda rows: heads.linear_features(rows[0]), views)


def smooth_spectrum(
    views: Tensor, parameters: Parameters, kernel: Callable[[Tensor, Tensor, Parameters], Tensor]
) -> Spectrum:
    """`kernel` is `heads.smooth_kernel` or its equal."""
    even, tokens = views[1], views.shape[2] + 1
    if tokens > heads.EXACT_TOKENS:
        return _of_features(lambda rows: heads.wave_features(rows[1], tokens, parameters), views)
    return _of_kernel(
        lambda rows: kernel(rows[1], even, parameters),
        lambda rows: heads.smooth_prior_variance(rows[1], parameters),
        views,
    )


def _of_features(expand: Callable[[Tensor], Tensor], x: Tensor) -> Spectrum:
    features = expand(x)
    if features.shape[2] >= features.shape[1]:
        return _of_kernel(
            lambda rows: expand(rows) @ features.mT, lambda rows: expand(rows).square().sum(-1), x
        )
    mean = features.mean(1, keepdim=True)
    features -= mean
    values, vectors = torch.linalg.eigh(features.mT @ features)

    def project(queries: Tensor) -> tuple[Tensor, Tensor]:
        return (expand(queries) - mean) @ vectors, queries.new_zeros(queries.shape[1:3])

    return Spectrum(vectors.mT @ features.mT, values.clamp(min=0), project)


def _of_kernel(
    against_rows: Callable[[Tensor], Tensor], with_itself: Callable[[Tensor], Tensor], x: Tensor
) -> Spectrum:
    kernel = against_rows(x)
    means = kernel.mean(1, keepdim=True)
    overall = means.mean(2, keepdim=True)
    # Taking 1/n off every entry gives the constant the eigenvalue −1, so it sorts first and goes.
    values, vectors = torch.linalg.eigh(kernel - means - (means.mT - overall + 1 / x.shape[2]))
    least = torch.finfo(x.dtype).eps * (1 + values[:, -1:].abs())
    values, vectors = values[:, 1:].maximum(least), vectors[..., 1:]
    lengths = values.sqrt()[:, None]

    def project(queries: Tensor) -> tuple[Tensor, Tensor]:
        cross = against_rows(queries)
        own = cross.mean(2, keepdim=True)
        features = (cross - means - (own - overall)) @ vectors / lengths
        variance = with_itself(queries) + (overall - 2 * own)[..., 0]
        return features, (variance - features.square().sum(-1)).clamp(min=0)

    return Spectrum((vectors * lengths).mT, values, project)
