"""Device code: find one query's set on the whole line, by the steps of cpu/search.py.

Evaluating a candidate takes most of a kernel's code, and Triton inlines every call. So the steps
are the phases of one loop, which evaluates at most one point in each iteration.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import tolerances
from .gate import INFINITY
from .points import (
    ACCEPTED,
    GRID_COORDINATE,
    LOG_SCALE,
    MARGIN,
    MAX_POINTS,
    PREDICTION,
    REJECTED,
    RESIDUAL,
    SHIFT,
    THRESHOLD,
    TRIAL,
    Z,
    copy_point,
    insert_point,
    load_field,
    store_field,
    write_distinct_points,
)

PRECISION = tl.constexpr(tolerances.PRECISION)
LEAST_SLOPE = tl.constexpr(tolerances.LEAST_SLOPE)
STEEPER = tl.constexpr(tolerances.STEEPER)
FINEST = tl.constexpr(tolerances.FINEST)
MAX_STEPS = tl.constexpr(tolerances.MAX_STEPS)
BISECTION_PERIOD = tl.constexpr(tolerances.BISECTION_PERIOD)
MAX_SECANT_STEPS = tl.constexpr(tolerances.MAX_SECANT_STEPS)
MAX_PIECES = tl.constexpr(tolerances.MAX_PIECES)
RECHECK_DISTANCE = tl.constexpr(tolerances.RECHECK_DISTANCE)

_SWEEP, _REFINE, _BRACKET, _SOLVE, _RECHECK, _DONE = map(tl.constexpr, range(6))
_NO_POINT = tl.constexpr(-1)


class _Solver(NamedTuple):
    """False position with the Anderson–Björck rule, on the points ACCEPTED and REJECTED."""

    accepted_value: Any  # this and the next: the margin less PRECISION/2, damped
    rejected_value: Any
    last_side: Any  # 1 if the last trial was rejected, −1 if accepted, and 0 before the first
    step: Any


@triton.jit
def _compute_slope(points_ptr, cell):
    """The margin's change over cells, for each step of the first grid. The jump at 0 is none."""
    change = load_field(points_ptr, MARGIN, cell + 1) - load_field(points_ptr, MARGIN, cell)
    left = load_field(points_ptr, GRID_COORDINATE, cell)
    width = load_field(points_ptr, GRID_COORDINATE, cell + 1) - left
    is_smooth = (load_field(points_ptr, Z, cell) != 0) & (load_field(points_ptr, Z, cell + 1) != 0)
    return tl.where(is_smooth, tl.abs(change) / width, 0.0)


@triton.jit
def _propose_points(points_ptr, cell, count, side, negatives):
    """Return whether each cell may contain a piece, and a new point's z and grid coordinate."""
    left_z, right_z = [load_field(points_ptr, Z, cell + end) for end in (0, 1)]
    left_margin, right_margin = [load_field(points_ptr, MARGIN, cell + end) for end in (0, 1)]
    left_residual, right_residual = [load_field(points_ptr, RESIDUAL, cell + end) for end in (0, 1)]
    left_coordinate = load_field(points_ptr, GRID_COORDINATE, cell)
    width = load_field(points_ptr, GRID_COORDINATE, cell + 1) - left_coordinate
    both_rejected = (left_margin > 0) & (right_margin > 0)

    # 1. Where the residual passes through 0 so does R_N, unless a lone negative label is moved out.
    is_two_sided = tl.where(left_z < 0, negatives, 1) * (1 - side * side) != 0
    has_root = both_rejected & is_two_sided & (left_residual * right_residual < 0)
    fraction = tl.where(has_root, left_residual / (left_residual - right_residual), 0.0)

    # 2. Otherwise bisect if the margin could reach 0.
    before = tl.where(cell > 0, _compute_slope(points_ptr, tl.maximum(cell - 1, 0)), 0.0)
    after = _compute_slope(points_ptr, tl.minimum(cell + 1, count - 2))
    slope = STEEPER * tl.maximum(before, tl.where(cell < count - 2, after, 0.0))
    slope = tl.where(both_rejected & (slope > LEAST_SLOPE), slope, LEAST_SLOPE)
    is_near = (tl.abs(left_margin) + tl.abs(right_margin) < slope * width) & (width > FINEST)
    is_near &= (left_margin > 0) | (right_margin > 0)
    fraction = tl.where((fraction == 0) & is_near, 0.5, fraction)
    z = left_z + fraction * (right_z - left_z)

    # 3. Otherwise a pair that leads at one end may predict a label inside, and still lead there.
    prediction = load_field(points_ptr, PREDICTION, cell)
    is_inside = (left_z < prediction) & (prediction < right_z)
    prediction = tl.where(is_inside, prediction, load_field(points_ptr, PREDICTION, cell + 1))
    is_predicted = both_rejected & (fraction == 0) & (left_z < prediction) & (prediction < right_z)
    z = tl.where(is_predicted, prediction, z)
    fraction = tl.where(is_predicted, 0.5, fraction)
    is_needed = (left_z < z) & (z < right_z) & (width >= PRECISION)
    return is_needed, z, left_coordinate + fraction * width


@triton.jit
def _find_cell_to_refine(points_ptr, start, count, side, negatives, BLOCK: tl.constexpr):
    """Return the first cell from `start` that needs a point, or count − 1, and that point."""
    found = count - 1
    z = tl.full((), 0, tl.float64)
    coordinate = z
    while start < found:
        cell = start + tl.arange(0, BLOCK)
        is_needed, new_z, new_coordinate = _propose_points(
            points_ptr, tl.minimum(cell, count - 2), count, side, negatives
        )
        found = tl.minimum(tl.min(tl.where(is_needed, cell, found)), found)
        z = tl.sum(tl.where(cell == found, new_z, 0.0))
        coordinate = tl.sum(tl.where(cell == found, new_coordinate, 0.0))
        start += BLOCK
    return found, z, coordinate


@triton.jit
def _find_sign_change(points_ptr, start, count, BLOCK: tl.constexpr):
    """Return the first cell from `start` with one rejected point, or count − 1."""
    found = count - 1
    while start < found:
        cell = tl.minimum(start + tl.arange(0, BLOCK), count - 2)
        left, right = [load_field(points_ptr, MARGIN, cell + end) > 0 for end in (0, 1)]
        found = tl.min(tl.where(left != right, cell, found))
        start += BLOCK
    return found


@triton.jit
def _start_solver(points_ptr, accepted, rejected):
    copy_point(points_ptr, accepted, ACCEPTED)
    copy_point(points_ptr, rejected, REJECTED)
    zero = tl.full((), 0, tl.int32)
    return _Solver(
        load_field(points_ptr, MARGIN, ACCEPTED) - PRECISION / 2,
        load_field(points_ptr, MARGIN, REJECTED) - PRECISION / 2,
        zero,
        zero,
    )


@triton.jit
def _update_solver(points_ptr, solver):
    """Move one end of the bracket to the point TRIAL."""
    margin = load_field(points_ptr, MARGIN, TRIAL)
    value = margin - PRECISION / 2
    side = tl.where(margin > 0, 1, -1)
    replaced = tl.where(side > 0, solver.rejected_value, solver.accepted_value)
    damping = tl.where(side == solver.last_side, 1 - value / replaced, 1.0)
    damping = tl.where(damping > 0, damping, 0.5)
    copy_point(points_ptr, TRIAL, tl.where(side > 0, REJECTED, ACCEPTED))
    return _Solver(
        tl.where(side > 0, solver.accepted_value * damping, value),
        tl.where(side > 0, value, solver.rejected_value * damping),
        side,
        solver.step + 1,
    )


@triton.jit
def _propose_trial(points_ptr, solver):
    """Return the solver's next candidate, and whether it has converged instead."""
    accepted = load_field(points_ptr, Z, ACCEPTED)
    rejected = load_field(points_ptr, Z, REJECTED)
    fraction = solver.accepted_value / (solver.accepted_value - solver.rejected_value)
    fraction = tl.where((fraction > 0) & (fraction < 1), fraction, 0.5)
    is_periodic = solver.step % BISECTION_PERIOD == BISECTION_PERIOD - 1
    fraction = tl.where(is_periodic | (solver.step >= MAX_SECANT_STEPS), 0.5, fraction)
    z = accepted + fraction * (rejected - accepted)
    z = tl.where((z == accepted) | (z == rejected), accepted / 2 + rejected / 2, z)
    is_precise = load_field(points_ptr, MARGIN, REJECTED) < PRECISION
    return z, (z == accepted) | (z == rejected) | is_precise | (solver.step == MAX_STEPS)


@triton.jit
def _next_after(value, direction):
    """The float64 next to `value`, upward for a `direction` of 1 and downward for −1."""
    bits = value.to(tl.int64, bitcast=True) + tl.where(value > 0, direction, -direction)
    least = tl.full((), 1, tl.int64).to(tl.float64, bitcast=True)
    return tl.where(value == 0, least * direction, bits.to(tl.float64, bitcast=True))


@triton.jit
def _reset_ends(ends_ptr, lower, upper):
    """Write the first piece's ends, and NaN for the other pieces."""
    index = tl.arange(0, 2 * MAX_PIECES)
    tl.store(
        ends_ptr + index, tl.where(index == 0, lower, tl.where(index == 1, upper, float("nan")))
    )


@triton.jit
def find_set(
    ends_ptr, points_ptr, grid_ptr, grid_size, center, side, negatives, evaluate_point, context,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Write the ends of {z : margin ≤ 0}, rounded outward, with NaN where there are no more.

    Args:
        ends_ptr: the result, [MAX_PIECES, 2]. The last piece also spans any later ones.
        points_ptr: scratch for the table of points.py.
        grid_ptr, grid_size: the first candidates, sorted. The sweep goes outward from `center`.
        side, negatives: those of `Constants`.
        evaluate_point: a device function of (context, points_ptr, index, neighbor, exact), which
            fills the point at `index` from its Z. Unless `exact`, it may take the threshold of
            the point at `neighbor`.
        BLOCK: points in a step of a scan.
    """
    count, first = write_distinct_points(points_ptr, grid_ptr, grid_size, center, BLOCK)
    store_field(points_ptr, THRESHOLD, TRIAL, 1.0)  # the first point's neighbour is a guess
    store_field(points_ptr, SHIFT, TRIAL, 0.0)
    store_field(points_ptr, LOG_SCALE, TRIAL, 0.0)
    index = first
    neighbor = TRIAL
    phase = _SWEEP
    swept_count = 0
    cell = 0
    piece = 0
    zero = tl.full((), 0, tl.float64)
    solver = _Solver(zero, zero, count * 0, count * 0)
    while phase != _DONE:
        tl.debug_barrier()
        has_point = index != _NO_POINT
        if has_point:
            exact = (index == TRIAL) | (swept_count == 0)
            evaluate_point(context, points_ptr, index, neighbor, exact)
            tl.debug_barrier()
        index = _NO_POINT

        if phase == _SWEEP:  # the first grid, outward to the right and then to the left
            swept_count += 1
            if load_field(points_ptr, THRESHOLD, first) == INFINITY:
                _reset_ends(ends_ptr, -INFINITY, INFINITY)
                phase = _DONE
            elif swept_count < count:
                is_right = first + swept_count < count
                index = tl.where(is_right, first + swept_count, count - 1 - swept_count)
                neighbor = tl.where(is_right, index - 1, index + 1)
            else:
                phase = _REFINE

        elif phase == _REFINE:  # add points to the cells that may contain a piece
            start = tl.maximum(cell - 1, 0)
            cell, z, coordinate = _find_cell_to_refine(
                points_ptr, start, count, side, negatives, BLOCK
            )
            if (cell < count - 1) & (count < MAX_POINTS):
                insert_point(points_ptr, count, cell + 1, z, coordinate, BLOCK)
                count += 1
                index = cell + 1
                neighbor = cell
            else:
                lower = tl.where(load_field(points_ptr, MARGIN, 0) > 0, float("nan"), -INFINITY)
                _reset_ends(ends_ptr, lower, float("nan"))
                cell = -1
                piece = 0
                phase = _BRACKET

        elif phase == _BRACKET:  # go to the next cell that holds an end
            cell = _find_sign_change(points_ptr, cell + 1, count, BLOCK)
            is_lower = tl.where(load_field(points_ptr, MARGIN, cell) > 0, 1, 0)
            if cell == count - 1:
                if is_lower == 0:
                    tl.store(ends_ptr + 2 * tl.minimum(piece, MAX_PIECES - 1) + 1, INFINITY)
                phase = _DONE
            elif (is_lower == 0) | (piece < MAX_PIECES):
                solver = _start_solver(points_ptr, cell + is_lower, cell + 1 - is_lower)
                phase = _SOLVE

        elif phase == _SOLVE:  # narrow that end
            if has_point:
                solver = _update_solver(points_ptr, solver)
            z, has_converged = _propose_trial(points_ptr, solver)
            if has_converged:
                is_upper = tl.where(load_field(points_ptr, MARGIN, cell) > 0, 0, 1)
                end = _next_after(load_field(points_ptr, Z, REJECTED), 1 - 2 * is_upper)
                tl.store(ends_ptr + 2 * tl.minimum(piece, MAX_PIECES - 1) + is_upper, end)
                piece += is_upper
                # An end very near a point may mean that the point's threshold was stale.
                left_z = load_field(points_ptr, Z, cell)
                right_z = load_field(points_ptr, Z, cell + 1)
                neighbor = tl.where(right_z - end < end - left_z, cell + 1, cell)
                z = load_field(points_ptr, Z, neighbor)
                is_close = tl.abs(end - z) <= RECHECK_DISTANCE * (right_z - left_z)
                index = tl.where(is_close, TRIAL, _NO_POINT)
                phase = tl.where(is_close, _RECHECK, _BRACKET)
            else:
                index = TRIAL
                neighbor = ACCEPTED
            store_field(points_ptr, Z, TRIAL, z)

        else:  # _RECHECK: if the exact margin has the other sign, correct it and start again
            was_rejected = load_field(points_ptr, MARGIN, neighbor) > 0
            phase = _BRACKET
            if (load_field(points_ptr, MARGIN, TRIAL) > 0) != was_rejected:
                copy_point(points_ptr, TRIAL, neighbor)
                cell = 0
                phase = _REFINE
