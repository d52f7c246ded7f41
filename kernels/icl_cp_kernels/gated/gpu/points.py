"""Device code: the search's table of points, [FIELD_COUNT, CAPACITY], sorted by candidate.

A *cell* lies between two neighbouring points, and has the index of the left one. A point is
*rejected* if its margin is positive.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import triton
import triton.language as tl

from .. import tolerances

MAX_POINTS = tl.constexpr(tolerances.MAX_POINTS)
# After the sorted points come the two ends of the root finder's bracket, and its next point.
ACCEPTED, REJECTED, TRIAL, CAPACITY = (tl.constexpr(MAX_POINTS.value + k) for k in range(4))

Z = tl.constexpr(0)  # the candidate
RESIDUAL = tl.constexpr(1)  # the query's, with the shift
MARGIN = tl.constexpr(2)  # R_N less the threshold, in the units of the residual
THRESHOLD = tl.constexpr(3)  # the score that R_N must not pass, in the same units
SHIFT = tl.constexpr(4)  # what the noise head adds to the residual
PREDICTION = tl.constexpr(5)  # of the pair with the most weight
LOG_SCALE = tl.constexpr(6)  # what the warps' slopes add to the log of the query's factor
GRID_COORDINATE = tl.constexpr(7)  # in steps of the first grid
FIELD_COUNT = tl.constexpr(8)


@triton.jit
def load_field(points_ptr, field: tl.constexpr, index):
    return tl.load(points_ptr + field * CAPACITY + index)


@triton.jit
def store_field(points_ptr, field: tl.constexpr, index, value):
    tl.store(points_ptr + field * CAPACITY + index, value)


@triton.jit
def copy_point(points_ptr, source, target):
    """Copy every field but GRID_COORDINATE, between two barriers."""
    field = tl.arange(0, FIELD_COUNT)
    values = tl.load(points_ptr + field * CAPACITY + source, field != GRID_COORDINATE)
    tl.debug_barrier()
    tl.store(points_ptr + field * CAPACITY + target, values, field != GRID_COORDINATE)
    tl.debug_barrier()


@triton.jit
def write_distinct_points(points_ptr, grid_ptr, grid_size, center, BLOCK: tl.constexpr):
    """Make points of a sorted grid. Return their count, and the first index not below `center`."""
    count = 0
    count_below = 0
    start = 0
    while start < grid_size:
        column = start + tl.arange(0, BLOCK)
        z = tl.load(grid_ptr + tl.minimum(column, grid_size - 1))
        previous = tl.load(grid_ptr + tl.minimum(tl.maximum(column - 1, 0), grid_size - 1))
        is_new = (column == 0) | (z > previous)
        index = count + tl.cumsum(is_new.to(tl.int32), 0) - 1
        tl.store(points_ptr + Z * CAPACITY + index, z, is_new)
        tl.store(points_ptr + GRID_COORDINATE * CAPACITY + index, index.to(tl.float64), is_new)
        count += tl.sum(is_new.to(tl.int32))
        count_below += tl.sum((is_new & (z < center)).to(tl.int32))
        start += BLOCK
    return count, tl.minimum(count_below, count - 1)


@triton.jit
def insert_point(points_ptr, count, index, z, grid_coordinate, BLOCK: tl.constexpr):
    """Move the points from `index` on up by one, and start a new one there."""
    row_ptr = points_ptr + tl.arange(0, FIELD_COUNT)[:, None] * CAPACITY
    stop = count
    while stop > index:
        source = stop - BLOCK + tl.arange(0, BLOCK)[None, :]
        values = tl.load(row_ptr + source, source >= index)
        tl.debug_barrier()
        tl.store(row_ptr + source + 1, values, source >= index)
        stop -= BLOCK
    store_field(points_ptr, Z, index, z)
    store_field(points_ptr, GRID_COORDINATE, index, grid_coordinate)
