"""From the series of layout.py to ranks, 1 + #{i ≤ n : R_i < R_N}.

Each thread keeps a few candidates' slopes in registers. With d a constant, a vector over the d+1
rows is a tuple of tiles, so no thread waits for another.
"""

# Triton gives annotations a meaning of its own, and its tuples grow at compile time.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked, assignment, var-annotated"

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..triton_launch import define_kernel
from .layout import (
    CENTER,
    COUNTED,
    DEGREE,
    MARGIN,
    NODES,
    PART,
    QUERY_RESIDUAL,
    RADIUS,
    SHIFT,
    SLOPES,
    SOURCE,
    STATISTIC_COUNT,
    UNALIGNED,
    get_record,
    locate_segment,
)
from .standardization import (
    compute_position,
    compute_row_map,
    compute_threshold,
    locate_statistics,
)


class Candidates(NamedTuple):
    """A program's candidates, each [1, CANDIDATE_BLOCK]."""

    coordinate: Any  # in [−1, 1], for the series
    query_label: Any


@triton.jit
def _load_columns(rows_ptr, ROWS: tl.constexpr, D: tl.constexpr, SIZE: tl.constexpr):
    """The first D+1 or more columns of [ROWS, SIZE], each [ROWS, 1]. Four make one vector load."""
    rows_ptr += tl.arange(0, ROWS)[:, None] * SIZE + tl.arange(0, 4)[None, :]
    columns = ()
    for first in tl.static_range(0, D + 1, 4):
        even, odd = tl.load(rows_ptr + first).reshape(ROWS, 1, 2, 2).split()
        even, odd = even.split(), odd.split()
        columns += (even[0], odd[0], even[1], odd[1])
    return columns


@triton.jit
def _load_term(record_ptr, term, D: tl.constexpr, SIZE: tl.constexpr):
    """One Chebyshev term of the D+1 slopes, of SHIFT and of QUERY_RESIDUAL."""
    columns = _load_columns(record_ptr + SLOPES + term * SIZE, 1, D, SIZE)
    values = ()
    for row in tl.static_range(D + 1):
        values += (columns[row],)
    shift = tl.load(record_ptr + SHIFT * NODES + term)
    return values + (shift, tl.load(record_ptr + QUERY_RESIDUAL * NODES + term))  # noqa: RUF005


@triton.jit
def _sum_series(record_ptr, coordinate, D: tl.constexpr, SIZE: tl.constexpr):
    """The values of `_load_term` at coordinates in [−1, 1]."""
    sums = [value.broadcast_to(coordinate.shape) for value in _load_term(record_ptr, 0, D, SIZE)]
    previous = tl.full(coordinate.shape, 1, coordinate.dtype)
    polynomial = coordinate
    degree = tl.load(record_ptr + DEGREE).to(tl.int32)
    term = 1
    while term <= degree:
        coefficients = _load_term(record_ptr, term, D, SIZE)
        updated = ()
        for index in tl.static_range(D + 3):
            updated += (sums[index] + coefficients[index] * polynomial,)
        sums = updated
        previous, polynomial = polynomial, 2 * coordinate * polynomial - previous
        term += 1
    return sums


@triton.jit
def _is_abs_at_least_two(value):
    """0 where |value| < 2, else 1, also for NaN. That is the exponent's top bit: one operation."""
    if value.dtype == tl.float64:
        bit = (value.to(tl.uint64, bitcast=True) >> 62).to(tl.int32)
    else:
        bit = (value.to(tl.uint32, bitcast=True) >> 30).to(tl.int32)
    return bit & 1


@triton.jit
def count_below_threshold(
    record_ptr, tokens_ptr, token_count, candidates, min_margin, probe,
    D: tl.constexpr, SIZE: tl.constexpr, TOKEN_BLOCK: tl.constexpr,
):  # fmt: skip
    """Return how many of `token_count` tokens score below each candidate's threshold."""
    sums = _sum_series(record_ptr, candidates.coordinate, D, SIZE)
    threshold = compute_threshold(sums[D + 2], candidates.query_label, min_margin, probe)
    # Scaled, the threshold is 2. No score is below one that is not positive.
    scale = tl.where(threshold > 0, 2 / threshold, float("nan"))
    scaled = [value * scale for value in sums]
    remaining = (token_count + TOKEN_BLOCK - 1) // TOKEN_BLOCK * TOKEN_BLOCK
    counts = tl.full(scale.shape, 0, tl.int32) + remaining  # less those that reach the threshold
    while remaining > 0:
        u = _load_columns(tokens_ptr, TOKEN_BLOCK, D, SIZE)
        residuals = -scaled[D + 1]
        for row in tl.static_range(D + 1):
            residuals += scaled[row] * u[row]
        counts -= tl.sum(_is_abs_at_least_two(residuals), 0, keep_dims=True)
        tokens_ptr += TOKEN_BLOCK * SIZE
        remaining -= TOKEN_BLOCK
    return counts


@define_kernel(UNALIGNED)
def count_kernel(
    ranks_ptr, segments_ptr, tokens_ptr, statistics_ptr, gram_ptr,
    z_ptr, z_task_stride: tl.int64, z_query_stride: tl.int64, z_candidate_stride: tl.int64,
    first_segment: tl.int64, segment_stride: tl.int32,
    n: tl.int64, padded_n: tl.int64, m: tl.int64, g: tl.int64,
    count_split_size: tl.int64, probe: tl.int32, standardize_y: tl.int32,
    D: tl.constexpr, SIZE: tl.constexpr, CANDIDATE_BLOCK: tl.constexpr, TOKEN_BLOCK: tl.constexpr,
    COUNT: tl.constexpr,
):  # fmt: skip
    """Rank the interpolated candidates. The grid is (segment, block of candidates, split).

    Parameters that are not listed are those of `interpolation_kernel`.

    Args:
        ranks_ptr: int32 [tasks, m, g]. With several splits it holds ones, and each adds its count.
        count_split_size: tokens in a split, a multiple of TOKEN_PADDING.
        D: d, as a constant.
        CANDIDATE_BLOCK, TOKEN_BLOCK: see `Settings`.
        COUNT: `count_below_threshold`, or a device function with the same contract.
    """
    task, query, first_candidate, length = locate_segment(first_segment + tl.program_id(0), m, g)
    start = tl.program_id(1) * CANDIDATE_BLOCK
    segments_ptr += tl.program_id(0).to(tl.int64) * segment_stride
    source_ptr = get_record(segments_ptr, start // PART, SIZE) + SOURCE
    source = tl.load(source_ptr, start < length, COUNTED).to(tl.int32)
    if source == COUNTED:
        return
    record_ptr = get_record(segments_ptr, source, SIZE)
    statistics_ptr += task * STATISTIC_COUNT * SIZE
    gram_ptr += task * SIZE * SIZE
    statistics = locate_statistics(statistics_ptr, gram_ptr, D, n, SIZE)

    candidate = start + tl.arange(0, CANDIDATE_BLOCK)[None, :]
    z_ptr += task * z_task_stride + query * z_query_stride + first_candidate * z_candidate_stride
    label = tl.load(z_ptr + tl.minimum(candidate, length - 1) * z_candidate_stride)
    label = label.to(segments_ptr.dtype.element_ty)
    position = compute_position(label, statistics, standardize_y)
    radius = tl.load(record_ptr + RADIUS)
    coordinate = (position - tl.load(record_ptr + CENTER)) / tl.where(radius > 0, radius, 1.0)
    candidates = Candidates(
        tl.minimum(tl.maximum(coordinate, -1.0), 1.0),  # the centre is rounded
        compute_row_map(position, statistics, standardize_y)[2],
    )
    first_token = tl.program_id(2) * count_split_size
    tokens_ptr += (task * padded_n + first_token) * SIZE
    token_count = tl.minimum(count_split_size, n - first_token).to(tl.int32)
    min_margin = tl.load(record_ptr + MARGIN)
    counts = COUNT(
        record_ptr, tokens_ptr, token_count, candidates, min_margin, probe, D, SIZE, TOKEN_BLOCK
    )
    ranks_ptr += (task * m + query) * g + first_candidate
    if tl.num_programs(2) == 1:
        tl.store(ranks_ptr + candidate, 1 + counts, candidate < length)
    else:
        tl.atomic_add(ranks_ptr + candidate, counts, candidate < length, sem="relaxed")
