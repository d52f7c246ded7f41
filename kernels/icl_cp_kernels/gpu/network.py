"""Device code: the network in Gram space, for one query and a batch of label positions."""

# Triton gives annotations a meaning of its own, and its tuples grow at compile time.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked, assignment"

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .blocks import load_blocks, make_identity, multiply, transpose
from .layout import (
    INPUT_CHECK,
    INVERSE_COUNT,
    MAP_QUERY,
    MAP_SCALE,
    MAP_SHIFT,
    ROW_MAX_ABS,
    ROW_MEAN,
    SCALARS,
    TILE,
    WEIGHT_CHECK_COUNT,
)
from .standardization import (
    compute_position,
    compute_row_map,
    is_standardized,
    locate_statistics,
)


class Network(NamedTuple):
    """What `run_network` needs for one query. The pointers are to buffers of layout.py."""

    preamble_ptr: Any
    gram_ptr: Any
    weights_ptr: Any
    n: Any
    d: Any
    layers: Any
    heads: Any
    standardize_y: Any


@triton.jit
def write_preamble(
    network, statistics_ptr, x_query_ptr, x_query_stride, standardize_x,
    WIDTH: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    """Write the preamble of layout.py but for COORDINATES, and wait for all threads."""
    n = network.n
    row = tl.minimum(tl.arange(0, 2 * WIDTH), SIZE - 1)
    standardized = is_standardized(row, network.d, standardize_x, network.standardize_y)
    statistics = locate_statistics(statistics_ptr, network.gram_ptr, row, n, SIZE)
    value = tl.load(x_query_ptr + row * x_query_stride, row < network.d, 0.0)
    value = value.to(network.gram_ptr.dtype.element_ty)
    position = compute_position(value, statistics, standardize_x)
    a, b, q = compute_row_map(position, statistics, standardize_x)
    mean = tl.load(statistics.mean_ptr).to(value.dtype)
    max_abs = tl.load(statistics.max_abs_ptr)
    inverse_count = 1 / (n + 1).to(value.dtype)
    target = network.preamble_ptr + row
    tl.store(target + MAP_SCALE * SIZE, tl.where(standardized, a, 1.0))
    tl.store(target + MAP_SHIFT * SIZE, tl.where(standardized, b, 0.0))
    tl.store(target + MAP_QUERY * SIZE, tl.where(standardized, q, value))
    tl.store(target + ROW_MEAN * SIZE, tl.where(standardized, 0.0, mean * (1 - inverse_count)))
    tl.store(target + ROW_MAX_ABS * SIZE, tl.where(standardized & (max_abs > 0), 1.0, max_abs))
    tile = tl.arange(0, 2 * WIDTH)
    weight_checks = tl.load(network.weights_ptr + tile, tile < SIZE * SIZE // TILE // TILE, 0.0)
    check = tl.sum(0 * value + (0 * tl.load(statistics.mean_ptr)).to(value.dtype) + weight_checks)
    tl.store(network.preamble_ptr + SCALARS * SIZE + INPUT_CHECK, check)
    tl.store(network.preamble_ptr + SCALARS * SIZE + INVERSE_COUNT, inverse_count)
    tl.debug_barrier()


@triton.jit
def load_row_maps(network, row, label_map, SIZE: tl.constexpr):
    """Return (a, b, q) of some rows, which broadcast against the arrays of `label_map`."""
    pointers = network.preamble_ptr + row
    is_label = row == network.d
    return (
        tl.where(is_label, label_map[0], tl.load(pointers + MAP_SCALE * SIZE)),
        tl.where(is_label, label_map[1], tl.load(pointers + MAP_SHIFT * SIZE)),
        tl.where(is_label, label_map[2], tl.load(pointers + MAP_QUERY * SIZE)),
    )


@triton.jit
def _compute_gram_block(network, i, j, label_map, SIZE: tl.constexpr):
    """A block of G = E Eᵀ/N. A row of E is (a·u − b, q), so G follows from Σ u uᵀ/N and Σ u/N."""
    i = i[None, :, None]
    j = j[None, None, :]
    a_i, b_i, q_i = load_row_maps(network, i, label_map, SIZE)
    a_j, b_j, q_j = load_row_maps(network, j, label_map, SIZE)
    mean_i = a_i * tl.load(network.preamble_ptr + ROW_MEAN * SIZE + i)
    mean_j = a_j * tl.load(network.preamble_ptr + ROW_MEAN * SIZE + j)
    inverse_count = tl.load(network.preamble_ptr + SCALARS * SIZE + INVERSE_COUNT)
    gram = a_i * a_j * tl.load(network.gram_ptr + i * SIZE + j) + inverse_count * q_i * q_j
    return gram + ((1 - inverse_count) * b_i - mean_i) * b_j - b_i * mean_j


@triton.jit
def compute_readout(gram, sides, network, SIZE: tl.constexpr):
    """Return c, the label's row of A_L ⋯ A_1, where A = I + Σ_heads W_pv G W_kq and G ← A G Aᵀ.

    The last layer needs only one row, so its G and the product of all the maps are applied to that
    row, and never formed. c is a tuple of blocks [batch, 1, columns].
    """
    BATCH: tl.constexpr = gram[0][0].shape[0]
    dtype: tl.constexpr = gram[0][0].dtype
    layer_map = make_identity(sides, sides, BATCH, dtype)
    earlier_maps = layer_map
    values_ptr = network.weights_ptr + WEIGHT_CHECK_COUNT
    # After each iteration, `gram` is the G that `layer_map` was made from.
    layer = 0
    while layer < network.layers - 1:  # not `range`, which Triton 3.6 cannot interpret on a value
        if layer > 0:
            gram = multiply(multiply(layer_map, gram), transpose(layer_map))
            if layer == 1:  # noqa: SIM108 (Triton takes no tuples in a conditional expression)
                earlier_maps = layer_map
            else:
                earlier_maps = multiply(layer_map, earlier_maps)
        layer_map = make_identity(sides, sides, BATCH, dtype)
        head = 0
        while head < network.heads:
            attended = multiply(load_blocks(values_ptr, sides, sides, BATCH, SIZE), gram)
            keys = load_blocks(values_ptr + SIZE * SIZE, sides, sides, BATCH, SIZE)
            layer_map = multiply(attended, keys, layer_map)
            values_ptr += 2 * SIZE * SIZE
            head += 1
        layer += 1

    label = (network.d + tl.arange(0, 1),)
    c = make_identity(label, sides, BATCH, dtype)
    head = 0
    while head < network.heads * (network.layers - layer):  # none, if there are no layers
        row = multiply(load_blocks(values_ptr, label, sides, BATCH, SIZE), layer_map)
        row = multiply(multiply(row, gram), transpose(layer_map))
        c = multiply(row, load_blocks(values_ptr + SIZE * SIZE, sides, sides, BATCH, SIZE), c)
        values_ptr += 2 * SIZE * SIZE
        head += 1
    return multiply(multiply(c, layer_map), earlier_maps)[0]


@triton.jit
def run_network(network, label_map, sides, SIZE: tl.constexpr, READOUT: tl.constexpr):
    """Return c for the label row's (a, b, q), each [batch, 1, 1]. READOUT is `compute_readout`."""
    gram = [[_compute_gram_block(network, i, j, label_map, SIZE) for j in sides] for i in sides]
    return READOUT(gram, sides, network, SIZE)
