"""Summarise each task's context in float64, and pack the weights. layout.py has the results."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..triton_launch import define_kernel
from .layout import (
    MAX_ABS,
    MEAN,
    ORIGIN,
    STATISTIC_COUNT,
    TILE,
    TOKEN_PADDING,
    UNALIGNED,
    WEIGHT_CHECK_COUNT,
)
from .standardization import SMALLEST_NORMAL, is_standardized

MAX_SPLITS = tl.constexpr(128)
# Rows of `moments`, each of the values less the origin.
_SUM, _MINIMUM, _MAXIMUM, MOMENT_COUNT = map(tl.constexpr, range(4))
_TOKEN_BLOCK = TOKEN_PADDING


class _Rows(NamedTuple):
    """TILE rows of a task's tokens. The fields but `context` are [TILE, 1]."""

    context: Any  # x's pointer, token stride and column stride, then y's pointer and stride
    row: Any
    is_input: Any
    is_label: Any
    standardized: Any
    origin: Any  # token 0 if standardised: subtracting it makes a constant row exactly 0


@triton.jit
def _locate_rows(context, tile, d, standardize_x, standardize_y):
    x_ptr, _, x_column_stride, y_ptr, _ = context
    row = tile * TILE + tl.arange(0, TILE)[:, None]
    first_input = tl.load(x_ptr + row * x_column_stride, row < d).to(tl.float64)
    first_token = tl.where(row < d, first_input, tl.load(y_ptr).to(tl.float64))
    standardized = is_standardized(row, d, standardize_x, standardize_y)
    origin = tl.where(standardized, first_token, 0.0)
    return _Rows(context, row, row < d, row == d, standardized, origin)


@triton.jit
def _load_block(rows, center, start, stop):
    """Return the values less the origin and `center`, [TILE, _TOKEN_BLOCK], with 0 from `stop`."""
    x_ptr, x_token_stride, x_column_stride, y_ptr, y_token_stride = rows.context
    token = start + tl.arange(0, _TOKEN_BLOCK)[None, :]
    is_input = rows.is_input & (token < stop)
    is_label = rows.is_label & (token < stop)
    inputs = tl.load(x_ptr + rows.row * x_column_stride + token * x_token_stride, is_input)
    labels = tl.load(y_ptr + token * y_token_stride + 0 * rows.row, is_label)
    values = tl.where(is_input, inputs.to(tl.float64), labels.to(tl.float64))
    return tl.where(is_input | is_label, values - rows.origin - center, 0.0)


@triton.jit
def _reduce_moments(total, minimum, maximum):
    return (
        tl.sum(total, 1, keep_dims=True),
        tl.min(minimum, 1, keep_dims=True),
        tl.max(maximum, 1, keep_dims=True),
    )


@triton.jit
def _scan_moments(rows, start, stop):
    """Return the moments of tokens [start, stop), each [TILE, 1]. The extremes include 0."""
    total = tl.full((TILE, _TOKEN_BLOCK), 0, tl.float64)
    minimum = total
    maximum = total
    while start < stop:  # not `range`, which Triton 3.6 cannot interpret on an argument
        values = _load_block(rows, 0.0, start, stop)
        total += values
        minimum = tl.minimum(minimum, values)
        maximum = tl.maximum(maximum, values)
        start += _TOKEN_BLOCK
    return _reduce_moments(total, minimum, maximum)


@triton.jit
def _compute_statistics(rows, moments_ptr, n, split_count):
    """Return the MEAN and MAX_ABS of layout.py, each [TILE, 1]."""
    if split_count == 1:
        total, minimum, maximum = _scan_moments(rows, n * 0, n)
    else:
        split = tl.arange(0, MAX_SPLITS)[None, :]
        pointers = moments_ptr + split * MOMENT_COUNT * TILE + tl.arange(0, TILE)[:, None]
        total, minimum, maximum = _reduce_moments(
            tl.load(pointers + _SUM * TILE, split < split_count, 0.0),
            tl.load(pointers + _MINIMUM * TILE, split < split_count, 0.0),
            tl.load(pointers + _MAXIMUM * TILE, split < split_count, 0.0),
        )
    mean = total / n.to(tl.float64)
    center = tl.where(rows.standardized, mean, 0.0)
    return mean, tl.maximum(maximum - center, center - minimum)


@triton.jit
def _load_normalized(rows, statistics, start, n):
    """Return u, [TILE, _TOKEN_BLOCK], with 0 past token n."""
    mean, max_abs = statistics
    center = tl.where(rows.standardized, mean, 0.0)
    scale = tl.where(rows.standardized, 1 / tl.maximum(max_abs, SMALLEST_NORMAL), 1.0)
    return _load_block(rows, center, start, n) * scale


@triton.jit
def _pack_weight_tile(weights_ptr, w_pv, w_kq, tile, d, size, layers, heads):
    """Copy one tile of every W_pv and W_kq. `w_pv` is a pointer followed by its four strides."""
    tile_count = size // TILE
    row = tile // tile_count * TILE + tl.arange(0, TILE)[:, None]
    column = tile % tile_count * TILE + tl.arange(0, TILE)[None, :]
    in_range = (row <= d) & (column <= d)
    target = weights_ptr + WEIGHT_CHECK_COUNT + row * size + column
    check = tl.full((TILE, TILE), 0, weights_ptr.dtype.element_ty)
    index = 0
    while index < layers * heads:
        layer = index // heads
        head = index % heads
        values_ptr = w_pv[0] + layer * w_pv[1] + head * w_pv[2]
        keys_ptr = w_kq[0] + layer * w_kq[1] + head * w_kq[2]
        values = tl.load(values_ptr + row * w_pv[3] + column * w_pv[4], in_range, 0.0)
        keys = tl.load(keys_ptr + row * w_kq[3] + column * w_kq[4], in_range, 0.0)
        tl.store(target + 2 * index * size * size, values)
        tl.store(target + (2 * index + 1) * size * size, keys)
        check += 0 * values.to(check.dtype) + 0 * keys.to(check.dtype)  # NaN unless both are finite
        index += 1
    tl.store(weights_ptr + tile, tl.sum(check))


@define_kernel(UNALIGNED)
def moments_kernel(
    moments_ptr,
    x_ptr, x_task_stride: tl.int64, x_token_stride: tl.int64, x_column_stride: tl.int64,
    y_ptr, y_task_stride: tl.int64, y_token_stride: tl.int64,
    n: tl.int64, d: tl.int32, summary_split_size: tl.int64,
    standardize_x: tl.int32, standardize_y: tl.int32,
):  # fmt: skip
    """The first pass over a context that several programs share. The grid is (task, tile, split).

    Args:
        moments_ptr: the result, float64 [tasks, tiles, splits, MOMENT_COUNT, TILE].
        x_ptr, y_ptr: the context, [tasks, n, d] and [tasks, n], each followed by its strides.
        summary_split_size: tokens in a split.
        standardize_x, standardize_y: flags for the input rows and for the label row.
    """
    task = tl.program_id(0).to(tl.int64)
    tile = tl.program_id(1)
    split = tl.program_id(2)
    x_ptr += task * x_task_stride
    y_ptr += task * y_task_stride
    context = x_ptr, x_token_stride, x_column_stride, y_ptr, y_token_stride
    rows = _locate_rows(context, tile, d, standardize_x, standardize_y)
    start = split * summary_split_size
    moments = _scan_moments(rows, start, tl.minimum(start + summary_split_size, n))
    program = (task * tl.num_programs(1) + tile) * tl.num_programs(2) + split
    moments_ptr += program * MOMENT_COUNT * TILE + tl.arange(0, TILE)[:, None]
    for index in tl.static_range(MOMENT_COUNT):
        tl.store(moments_ptr + index * TILE, moments[index])


@define_kernel(UNALIGNED)
def summary_kernel(
    statistics_ptr, tokens_ptr, split_gram_ptr, weights_ptr, moments_ptr,
    x_ptr, x_task_stride: tl.int64, x_token_stride: tl.int64, x_column_stride: tl.int64,
    y_ptr, y_task_stride: tl.int64, y_token_stride: tl.int64,
    w_pv_ptr, pv_layer_stride: tl.int64, pv_head_stride: tl.int64,
    pv_row_stride: tl.int64, pv_column_stride: tl.int64,
    w_kq_ptr, kq_layer_stride: tl.int64, kq_head_stride: tl.int64,
    kq_row_stride: tl.int64, kq_column_stride: tl.int64,
    n: tl.int64, padded_n: tl.int64, d: tl.int32, size: tl.int32, summary_split_size: tl.int64,
    layers: tl.int32, heads: tl.int32, standardize_x: tl.int32, standardize_y: tl.int32,
):  # fmt: skip
    """Write one tile of a Gram matrix. The grid is (task, tile, split), with one extra task.

    The extra task's programs pack the weights. Those on the diagonal write their rows of `tokens`
    and `statistics`. Parameters that are not listed are those of `moments_kernel`.

    Args:
        statistics_ptr, tokens_ptr, weights_ptr: results, as in layout.py.
        split_gram_ptr: each split's term of `gram`, [tasks, splits, size, size].
        moments_ptr: from `moments_kernel`. It is not read if there is one split.
        w_pv_ptr, w_kq_ptr: [layers, heads, d+1, d+1], each followed by its strides.
        padded_n, size: the lengths of the two last axes of `tokens`.
    """
    task = tl.program_id(0).to(tl.int64)
    tile = tl.program_id(1)
    split = tl.program_id(2)
    split_count = tl.num_programs(2)
    if task == tl.num_programs(0) - 1:
        if split == 0:
            w_pv = w_pv_ptr, pv_layer_stride, pv_head_stride, pv_row_stride, pv_column_stride
            w_kq = w_kq_ptr, kq_layer_stride, kq_head_stride, kq_row_stride, kq_column_stride
            _pack_weight_tile(weights_ptr, w_pv, w_kq, tile, d, size, layers, heads)
        return

    tile_count = size // TILE
    left_tile = tile // tile_count
    right_tile = tile % tile_count
    on_diagonal = left_tile == right_tile
    x_ptr += task * x_task_stride
    y_ptr += task * y_task_stride
    context = x_ptr, x_token_stride, x_column_stride, y_ptr, y_token_stride
    left_rows = _locate_rows(context, left_tile, d, standardize_x, standardize_y)
    right_rows = _locate_rows(context, right_tile, d, standardize_x, standardize_y)
    tile_size = split_count * MOMENT_COUNT * TILE
    moments_ptr += task * tile_count * tile_size
    left = _compute_statistics(left_rows, moments_ptr + left_tile * tile_size, n, split_count)
    right = left
    if left_tile != right_tile:
        moments_ptr += right_tile * tile_size
        right = _compute_statistics(right_rows, moments_ptr, n, split_count)

    row = left_tile * TILE + tl.arange(0, TILE)[:, None]
    if on_diagonal & (split == 0):
        statistics_ptr += task * STATISTIC_COUNT * size
        tl.store(statistics_ptr + ORIGIN * size + row, left_rows.origin)
        tl.store(statistics_ptr + MEAN * size + row, left[0])
        tl.store(statistics_ptr + MAX_ABS * size + row, left[1])

    products = tl.full((_TOKEN_BLOCK // TILE, TILE, TILE), 0, tl.float64)  # one for each warp
    offset = tl.arange(0, _TOKEN_BLOCK)[None, :]
    start = split * summary_split_size
    stop = tl.minimum(start + summary_split_size, n)
    while start < stop:
        left_values = _load_normalized(left_rows, left, start, n)
        if on_diagonal:
            right_values = left_values
            block_ptr = tokens_ptr + (task * padded_n + start) * size
            padded_values = tl.where(start + offset < n, left_values, float("nan"))
            tl.store(block_ptr + (offset * size + row), padded_values)
        else:
            right_values = _load_normalized(right_rows, right, start, n)
        left_tiles = left_values.reshape(TILE, _TOKEN_BLOCK // TILE, TILE).permute(1, 0, 2)
        right_tiles = right_values.reshape(TILE, _TOKEN_BLOCK // TILE, TILE).permute(1, 2, 0)
        products = tl.dot(left_tiles, right_tiles, products, "ieee", out_dtype=tl.float64)
        start += _TOKEN_BLOCK
    column = right_tile * TILE + tl.arange(0, TILE)[None, :]
    split_gram_ptr += (task * split_count + split) * size * size
    tl.store(split_gram_ptr + row * size + column, tl.sum(products, 0) / (n + 1).to(tl.float64))
