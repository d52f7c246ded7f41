"""What the gated kernels read, and their scratch. fit.py defines the algebra and the shapes.

Each row of a tile is a *point*: one query with one candidate. A *pair* is a warp and a head.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .gate import ACTIVE_FIELDS, PAIR_FIELDS, WARPS
from .noise import RANK_BLOCK
from .scores import TOKEN_FIELDS


class Arrays(NamedTuple):
    """A batch's contiguous, aligned tensors. A slot is an index into f frames × m queries."""

    slots: Any  # int64 [queries]
    token_weights: Any  # [queries or 1, n], with 0 outside a query's group
    means: Any  # [f·m, warps, H]: wᵀg
    biases: Any  # [f·m, warps, H]: the part of a logit that does not depend on the candidate
    precisions: Any  # [f·m, H + 1]: 1/v. Here and below, the noise head is last
    weights: Any  # [f·m, H + 1, n]: w
    spreads: Any  # [f·m, H + 1, n]: 1/√Aᵢᵢ
    energies: Any  # [f, warps, H]: gᵀAg on the training rows
    residuals: Any  # [f, H, warps, n]: Ag on the training rows
    basis: Any  # [f, rank, n], of the noise head
    inverses: Any  # [f, rank], of the noise head
    logs: Any  # [n]: `Labels.logs`
    warp_means: Any  # [warps]
    constants: Any  # the values of `Constants`, then the warps' powers


class Constants(NamedTuple):
    """Scalars, passed in a tensor: Triton would pass a Python float as float32."""

    queries_per_frame: Any
    token_weights_stride: Any
    side: Any
    negatives: Any  # this and the next seven are from `Labels`
    zeros: Any
    lone: Any
    top: Any
    span: Any
    log_median: Any
    log_median_lower_bound: Any
    log_median_upper_bound: Any
    suspect_share: Any
    sharpness: Any  # this and the rest are `Parameters.of_scores`
    tilt: Any
    noise_gain: Any
    noise_growth: Any
    tail_gain: Any


_INTEGER_COUNT = tl.constexpr(Constants._fields.index("top"))
_CONSTANT_COUNT = tl.constexpr(len(Constants._fields))


class Sizes(NamedTuple):
    n: Any
    heads: Any
    rank: Any


class Scratch(NamedTuple):
    """Pointers [points, 1] to each point's scratch."""

    pairs: Any  # [PAIR_FIELDS, warps, H]
    active: Any  # [pairs with weight, ACTIVE_FIELDS]
    tokens: Any  # [TOKEN_FIELDS, n]
    noise_coefficients: Any  # [rank + RANK_BLOCK, 2]


class Context(NamedTuple):
    """All that the evaluation of a tile of points needs but their candidates."""

    arrays: Any  # `Arrays`, as pointers [points, 1] to the entries of each point's query
    constants: Any
    powers: Any
    sizes: Any
    scratch: Any
    lane: Any  # [1, LANES]: a step's offsets among the tokens or the pairs


def get_scratch_size(sizes: Sizes) -> int:
    """The float64 numbers that one point needs."""
    pair_size = WARPS.value * sizes.heads * (PAIR_FIELDS.value + ACTIVE_FIELDS.value)
    return pair_size + TOKEN_FIELDS.value * sizes.n + 2 * (sizes.rank + RANK_BLOCK.value)


@triton.jit
def _load_constants(constants_ptr):
    values = ()
    for index in tl.static_range(_CONSTANT_COUNT):
        value = tl.load(constants_ptr + index)
        if index < _INTEGER_COUNT:
            values += (value.to(tl.int32),)
        else:
            values += (value,)
    return Constants(*values)


@triton.jit
def make_context(arrays, sizes, scratch_ptr, query, LANES: tl.constexpr):
    """For the batch's queries at int64 indices `query`, and scratch pointers, both [points, 1]."""
    n, heads, rank = sizes
    constants = _load_constants(arrays.constants)
    slot = tl.load(arrays.slots + query)
    frame = slot // constants.queries_per_frame
    selected = Arrays(
        arrays.slots,
        arrays.token_weights + query * constants.token_weights_stride,
        arrays.means + slot * heads * WARPS,
        arrays.biases + slot * heads * WARPS,
        arrays.precisions + slot * (heads + 1),
        arrays.weights + slot * (heads + 1) * n,
        arrays.spreads + slot * (heads + 1) * n,
        arrays.energies + frame * heads * WARPS,
        arrays.residuals + frame * heads * WARPS * n,
        arrays.basis + frame * rank * n,
        arrays.inverses + frame * rank,
        arrays.logs,
        arrays.warp_means,
        arrays.constants,
    )
    active_ptr = scratch_ptr + heads * WARPS * PAIR_FIELDS
    tokens_ptr = active_ptr + heads * WARPS * ACTIVE_FIELDS
    scratch = Scratch(scratch_ptr, active_ptr, tokens_ptr, tokens_ptr + n * TOKEN_FIELDS)
    powers = arrays.constants + _CONSTANT_COUNT
    return Context(selected, constants, powers, sizes, scratch, tl.arange(0, LANES)[None, :])
