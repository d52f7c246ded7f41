"""A nonlinear feature map that treats all N tokens alike.

Linear attention on these features is attention with a kernel of three parts: linear, additive in
rough functions of single columns, and bilinear in pairs of columns.
"""

import math

import torch
from torch import Tensor

from icl_cp_kernels.reference import standardize

MAX_FEATURES = 500  # unless the table itself is wider
_WAVES = 12  # per column
# Each column's linear part has weight 1. These are shared out among the d columns, because the
# more columns there are, the less of each one's shape the rows can show.
_WAVE_WEIGHT = 3.2
_PAIR_WEIGHT = 1.0


def smooth_feature_count(d: int) -> int:
    """F, the number of features for a table of d columns."""
    waves, pairs = _layout(d)
    return d * (1 + waves) + pairs


def smooth_features(x: Tensor, x_query: Tensor) -> Tensor:
    """The features of the N tokens for each query, [m, N, F] float64 with the query last.

    x is [n, d] and x_query is [m, d]. Each query makes a task of its own, because it takes part
    in the scaling. Run the tasks with standardize="labels".
    """
    if x.ndim != 2 or x_query.ndim != 2 or x.shape[1] != x_query.shape[1] or x.shape[1] < 1:
        raise ValueError(
            "x must be [n, d] and x_query [m, d] with d ≥ 1,"
            f" not {list(x.shape)} and {list(x_query.shape)}"
        )
    context = x.double().T.expand(len(x_query), -1, -1)
    return expand(standardize(torch.cat([context, x_query.double()[..., None]], dim=-1))).mT


def expand(columns: Tensor) -> Tensor:
    """Features [..., F, N] of standardised columns [..., d, N].

    They are centred and their variances sum to 1, which bounds their spectrum by 1.
    """
    d, tokens = columns.shape[-2:]
    waves, pairs = _layout(d)
    # Filled in place: the features are large, and this is all the memory they need.
    features = columns.new_empty(*columns.shape[:-2], d * (1 + waves) + pairs, tokens)
    linear, *wave_blocks, products = features.split([d] * (1 + waves) + [pairs], dim=-2)
    linear.copy_(columns)

    # cos(kπu)/k on the column's range u ∈ [0, 1] is the cosine series of Brownian motion: two
    # rows are as alike as a random threshold is likely to leave them on the same side.
    low, high = columns.amin(-1, keepdim=True), columns.amax(-1, keepdim=True)
    angle = math.pi * (columns - low) / torch.where(high > low, high - low, 1.0)
    for k, block in enumerate(wave_blocks, start=1):
        torch.mul((k * angle).cos_(), math.sqrt(_WAVE_WEIGHT / d) / k, out=block)

    if pairs:
        # Bounded factors keep one outlying row from dominating the products.
        factors = 2 * torch.tanh(columns / 2) * (_PAIR_WEIGHT / d**2) ** 0.25
        for i, block in enumerate(products.split(list(range(d)), dim=-2)):
            torch.mul(factors[..., i : i + 1, :], factors[..., :i, :], out=block)

    features -= features[..., :1].clone()  # a constant becomes exactly 0, however its mean rounds
    features -= features.mean(-1, keepdim=True)
    size = torch.linalg.vector_norm(features, dim=(-2, -1), keepdim=True) / math.sqrt(tokens)
    return features.div_(torch.where(size > 0, size, 1.0))


def _layout(d: int) -> tuple[int, int]:
    """Waves per column, and pairs of columns. Wide tables drop the pairs first, then waves."""
    waves = min(_WAVES, max(0, MAX_FEATURES // d - 1))
    pairs = d * (d - 1) // 2
    return waves, pairs if d * (1 + waves) + pairs <= MAX_FEATURES else 0
