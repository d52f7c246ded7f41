"""The network and the count on tensor cores, which the job times against the kernels' own.

They are for float32 and for matrices with no border. Each has the contract of the device function
that it replaces in `Settings`.
"""

import triton
import triton.language as tl

from icl_cp_kernels.gpu.blocks import load_blocks, make_identity
from icl_cp_kernels.gpu.layout import (
    BOUND,
    NODES,
    QUERY_LABEL,
    QUERY_RESIDUAL,
    SHIFT,
    SLOPES,
    WEIGHT_CHECK_COUNT,
)
from icl_cp_kernels.gpu.standardization import compute_threshold

# Residuals are scaled to the top of float16's range, where their low halves are normal numbers.
_RESIDUAL_SCALE = tl.constexpr(2.0**13)
# The scaled residual of a padding token. Interpolation magnifies the query's by less than 3.
_NEVER_COUNTED = tl.constexpr(2.0**15)


@triton.jit
def _split_tf32(values):
    """Return (high, low), whose sum is `values` and of which `high` is exact in TF32.

    Both have the columns of each group of 8 in the order 0, 2, 4, 6, 1, 3, 5, 7. A product does not
    depend on that order, and it turns the tensor cores' result layout into their operand layout.
    """
    groups = values.reshape(values.shape[0], values.shape[1], values.shape[2] // 8, 4, 2)
    values = groups.permute(0, 1, 2, 4, 3).reshape(values.shape)
    bits = (values.to(tl.uint32, bitcast=True) + 0x1000) & 0xFFFFE000  # 10 fraction bits, rounded
    high = bits.to(tl.float32, bitcast=True)
    return high, values - high


@triton.jit
def _dot_tf32(left, right, accumulator):
    """A batch of one is a 2-D product, which spreads over the warps."""
    if left.shape[0] == 1:
        left = left.reshape(left.shape[1:])
        right = right.reshape(right.shape[1:]).T
    else:
        right = right.permute(0, 2, 1)
    return tl.dot(left, right, accumulator, "tf32")


@triton.jit
def _multiply_transposed(left, right):
    """Return left·rightᵀ for [batch, rows, columns], as three TF32 products.

    This takes under half the instructions of `input_precision="tf32x3"`.
    """
    left_high, left_low = _split_tf32(left)
    right_high, right_low = _split_tf32(right)
    product = _dot_tf32(left_low, right_high, None)
    product = _dot_tf32(left_high, right_high, _dot_tf32(left_high, right_low, product))
    if left.shape[0] == 1:
        product = product[None, :, :]
    return product


@triton.jit
def compute_readout_on_tensor_cores(gram, sides, network, SIZE: tl.constexpr):
    """The same as `compute_readout`. Each product has the form left·rightᵀ, as G is symmetric."""
    gram = gram[0][0]
    BATCH: tl.constexpr = gram.shape[0]
    identity = make_identity(sides, sides, BATCH, tl.float32)[0][0]
    transposed_product = identity  # (A_l ⋯ A_1)ᵀ
    values_ptr = network.weights_ptr + WEIGHT_CHECK_COUNT
    layer = 0
    while layer < network.layers:
        layer_map = identity
        head = 0
        while head < network.heads:
            values = load_blocks(values_ptr, sides, sides, BATCH, SIZE)[0][0]
            keys = load_blocks(values_ptr + SIZE * SIZE, sides, sides, BATCH, SIZE)[0][0]
            attended = _multiply_transposed(values, gram)
            layer_map += _multiply_transposed(attended, keys.permute(0, 2, 1))
            values_ptr += 2 * SIZE * SIZE
            head += 1
        transposed_product = _multiply_transposed(transposed_product, layer_map)
        layer += 1
        if layer < network.layers:
            gram = _multiply_transposed(_multiply_transposed(layer_map, gram), layer_map)
    is_label = sides[0][None, None, :] == network.d
    return (tl.sum(tl.where(is_label, transposed_product, 0.0), 2)[:, None, :],)


@triton.jit
def _stack_columns(columns):
    """From a tuple of 16 vectors to [length, 16]. `tl.join` adds an axis of 2 at the end."""
    for _ in tl.static_range(4):
        pairs = ()
        for index in tl.static_range(len(columns) // 2):
            pairs += (tl.join(columns[2 * index], columns[2 * index + 1]),)
        columns = pairs
    return columns[0].permute(0, 4, 3, 2, 1).reshape(columns[0].shape[0], 16)


@triton.jit
def _split_float16(values):
    """Return (high, low), whose sum has 22 bits of `values`."""
    high = values.to(tl.float16)
    return high, (values - high.to(tl.float32)).to(tl.float16)


@triton.jit
def count_on_tensor_cores(
    record_ptr, tokens_ptr, token_count, candidates, min_margin, probe,
    D: tl.constexpr, SIZE: tl.constexpr, TOKEN_BLOCK: tl.constexpr,
):  # fmt: skip
    """The same as `count_below_threshold`. TOKEN_BLOCK is at least 16.

    A product with the slopes gives each token's residual as a Chebyshev series. A second product
    sums those at the candidates, so the work for each score does not grow with d.
    """
    # 1. Each candidate's Chebyshev polynomials and threshold.
    CANDIDATES: tl.constexpr = candidates.coordinate.shape[1]
    coordinate = tl.sum(candidates.coordinate, 0)
    polynomials = (tl.full(coordinate.shape, 1, tl.float32), coordinate)
    for degree in tl.static_range(2, NODES):
        polynomials += (2 * coordinate * polynomials[degree - 1] - polynomials[degree - 2],)
    query_residual = tl.full(coordinate.shape, 0, tl.float32)
    for degree in tl.static_range(NODES - 1, -1, -1):  # small terms first
        query_residual += polynomials[degree] * tl.load(
            record_ptr + QUERY_RESIDUAL * NODES + degree
        )
    query_label = tl.sum(candidates.query_label, 0)
    threshold = compute_threshold(query_residual, query_label, min_margin, probe)
    term = tl.arange(0, NODES)
    max_label = tl.max(tl.abs(tl.load(record_ptr + QUERY_LABEL * NODES + term)))
    scale = _RESIDUAL_SCALE / (tl.max(tl.load(record_ptr + BOUND * NODES + term)) + max_label)
    threshold = tl.maximum(threshold, 0.0) * scale
    negative_square = (-threshold * threshold)[:, None]
    basis_high, basis_low = _split_float16(_stack_columns(polynomials))

    # 2. Count by the sign of R_i² − threshold², which takes two instructions for each score.
    sides = (tl.arange(0, SIZE),)
    slopes = load_blocks(record_ptr + SLOPES, (term,), sides, 1, SIZE)[0][0]
    shift = tl.load(record_ptr + SHIFT * NODES + term)[None, :]
    padding = tl.where(term == 0, _NEVER_COUNTED, 0.0)[None, :]
    counts = tl.full((CANDIDATES, 4), 0, tl.uint32)  # 4 threads hold a row of a product
    while token_count > 0:
        tokens = load_blocks(tokens_ptr, (tl.arange(0, TOKEN_BLOCK),), sides, 1, SIZE)[0][0]
        series = _multiply_transposed(tokens, slopes).reshape(TOKEN_BLOCK, NODES) - shift
        in_range = tl.arange(0, TOKEN_BLOCK)[:, None] < token_count
        high, low = _split_float16(tl.where(in_range, series * scale, padding))
        residuals = tl.dot(basis_high, high.T, tl.dot(basis_high, low.T, tl.dot(basis_low, high.T)))
        below = tl.fma(residuals, residuals, negative_square).to(tl.uint32, bitcast=True) >> 31
        counts += tl.sum(tl.sum(below.reshape(CANDIDATES, TOKEN_BLOCK // 8, 4, 2), 3), 1)
        tokens_ptr += TOKEN_BLOCK * SIZE
        token_count -= TOKEN_BLOCK
    return tl.sum(counts, 1).to(tl.int32)[None, :]
