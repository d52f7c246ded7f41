"""Find one query's set on the whole line.

A candidate's margin is R_N's lead over the score that it must not pass, so the set is where the
margin is not positive. The query's own residual is cheap, and the bar that it must pass moves
slowly with z. So the other tokens are scored only where the residual comes near the last bar.
"""

import math
from typing import NamedTuple

import numpy as np

from ...cpu.lanes import device, subroutine, variable
from ...cpu.matrices import Array
from ..tolerances import (
    BISECTION_PERIOD,
    FINEST,
    LARGE_RESIDUAL,
    LEAST_SLOPE,
    MAX_SECANT_STEPS,
    MAX_STEPS,
    MIN_TAIL_TOKENS,
    PRECISION,
    RECHECK_DISTANCE,
    STEEPER,
    THRESHOLD_RELATIVE_ERROR,
    THRESHOLD_SAMPLING_ERROR,
)
from .counting import quantile, tie_floor
from .gate import leaders_label, weigh
from .scores import is_lone, oriented, score
from .state import Query, Task, Work
from .suspects import may_be_suspect


class Point(NamedTuple):
    z: float
    own: float  # the query's residual, with the shift
    margin: float  # in the units of `own`
    bar: float
    shift: float
    aim: float  # the leading head's prediction
    lean: float  # what the warps' slopes add to the log of the query's factor


_PLACE = len(Point._fields)  # the last column of `Work.points`: a position in the first grid


@subroutine
def _judge(
    task: Task, query: Query, work: Work, budget: float, z: float, near: Point, exact: bool
) -> Point:
    """Unless `exact`, a point that is clearly in or out takes the bar and shift of a near one."""
    gate = weigh(task, query, work, z)
    lean = task.tilt * gate.bend * (gate.mean_log - gate.own_log)
    bar = near.bar * math.exp(near.lean - lean)
    residual, aim = gate.own + near.shift, leaders_label(task, query, work, gate)
    estimate = oriented(task, residual) - bar
    doubt = THRESHOLD_RELATIVE_ERROR * abs(bar) + THRESHOLD_SAMPLING_ERROR / math.sqrt(task.n)
    surely_out = estimate > doubt and not (is_lone(task, z) and task.side > 0)
    surely_in = estimate < -doubt / 2 and not (is_lone(task, z) and task.side <= 0)
    large = abs(residual) > max(abs(bar) + doubt, LARGE_RESIDUAL)
    known = large or not may_be_suspect(task, work, gate)
    steady = MIN_TAIL_TOKENS < budget * task.n / task.total_weight < task.n - MIN_TAIL_TOKENS
    if (surely_out or surely_in) and known and steady and not exact:
        return Point(z, residual, estimate, bar, near.shift, aim, lean)
    own, residual, shift, factor = score(task, query, work, gate, z)
    limit = quantile(task, work, budget, bar * factor)
    margin = (tie_floor(own) - limit) / factor
    return Point(z, residual + shift, margin, limit / factor, shift, aim, lean)


@device
def _read(work: Work, index: int) -> Point:
    row = work.points[index]
    return Point(row[0], row[1], row[2], row[3], row[4], row[5], row[6])


@device
def _write(work: Work, index: int, point: Point, place: float) -> None:
    for field in range(_PLACE):
        work.points[index, field] = point[field]
    work.points[index, _PLACE] = place


@device
def find_set(
    task: Task, query: Query, work: Work, budget: float, grid: Array, centre: float, pieces: Array
) -> None:
    """Write the ends to `pieces` [most, 2], whose last row takes in any that are left over."""
    count, start = _take_distinct(work, grid, centre)
    guess = Point(_read(work, start).z, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
    first = _judge(task, query, work, budget, guess.z, guess, variable(True))
    if first.bar == np.inf:
        pieces[0, 0], pieces[0, 1] = -np.inf, np.inf
        return
    _write(work, start, first, start)
    for step in range(1, count):  # outward, to the right and then to the left
        index = start + step if start + step < count else count - 1 - step
        z, near = _read(work, index).z, _read(work, index - 1 if index > start else index + 1)
        _write(work, index, _judge(task, query, work, budget, z, near, variable(False)), index)
    while True:
        count = _follow_near_misses(task, query, work, budget, count)
        if _write_pieces(task, query, work, budget, count, pieces):
            return
        pieces[:] = np.nan


@device
def _write_pieces(
    task: Task, query: Query, work: Work, budget: float, count: int, pieces: Array
) -> bool:
    """Returns False if a point turns out to have been misjudged, which is then put right."""
    found, last = 0, len(pieces) - 1
    if not _read(work, 0).margin > 0:
        pieces[0, 0] = -np.inf
    for index in range(count - 1):
        left, right = _read(work, index), _read(work, index + 1)
        opens = left.margin > 0
        if opens == (right.margin > 0) or (opens and found > last):
            continue
        kept, dropped = (right, left) if opens else (left, right)
        end = _crossing(task, query, work, budget, kept, dropped)
        # A crossing that runs into a point may mean that its bar had moved since it was estimated.
        nearest = index + (right.z - end < end - left.z)
        if abs(end - _read(work, nearest).z) <= RECHECK_DISTANCE * (right.z - left.z):
            old = _read(work, nearest)
            new = _judge(task, query, work, budget, old.z, old, variable(True))
            if (new.margin > 0) != (old.margin > 0):
                _write(work, nearest, new, work.points[nearest, _PLACE])
                return False
        pieces[min(found, last), 0 if opens else 1] = end
        found += not opens
    if not _read(work, count - 1).margin > 0:
        pieces[min(found, last), 1] = np.inf
    return True


@device
def _take_distinct(work: Work, grid: Array, centre: float) -> tuple[int, int]:
    """Make points of the grid. Returns their count, and the position of the centre."""
    count = start = 0
    for index in range(len(grid)):
        if index == 0 or grid[index] > grid[index - 1]:
            work.points[count, 0], count = grid[index], count + 1
            start += grid[index] < centre
    return count, min(start, count - 1)


@device
def _follow_near_misses(task: Task, query: Query, work: Work, budget: float, count: int) -> int:
    """Add points to the cells that may hide a piece. Returns the new count."""
    index, places = 0, work.points[:, _PLACE]
    while index < count - 1 and count < len(work.points):
        left, right = _read(work, index), _read(work, index + 1)
        width, both_dropped = places[index + 1] - places[index], min(left.margin, right.margin) > 0
        share, slope = 0.0, LEAST_SLOPE
        if both_dropped:
            for beside in (max(index - 1, 0), min(index + 1, count - 2)):
                slope = max(slope, STEEPER * _slope(work, beside) * (beside != index))
        if both_dropped and not task.side and left.own * right.own < 0:
            share = left.own / (left.own - right.own) * (not is_lone(task, left.z))
        if not share and max(left.margin, right.margin) > 0 and width > FINEST:
            share = 0.5 * (abs(left.margin) + abs(right.margin) < slope * width)
        z = left.z + share * (right.z - left.z)
        # A head that leads at one end may put the label inside the cell, and still lead there.
        aim = left.aim if left.z < left.aim < right.z else right.aim
        if both_dropped and not share and left.z < aim < right.z:
            z, share = aim, 0.5
        if not left.z < z < right.z or width < PRECISION:
            index += 1
            continue
        for later in range(count, index + 1, -1):
            _write(work, later, _read(work, later - 1), places[later - 1])
        point = _judge(task, query, work, budget, z, left, variable(False))
        _write(work, index + 1, point, places[index] + share * width)
        index, count = max(index - 1, 0), count + 1
    return count


@device
def _slope(work: Work, index: int) -> float:
    """The margin's change over a cell, for each step of the first grid. The jump at 0 is none."""
    left, right = _read(work, index), _read(work, index + 1)
    width = work.points[index + 1, _PLACE] - work.points[index, _PLACE]
    return abs(right.margin - left.margin) / width if left.z != 0 and right.z != 0 else 0.0


@device
def _crossing(
    task: Task, query: Query, work: Work, budget: float, kept: Point, dropped: Point
) -> float:
    """An end between the two, rounded outward, by false position with Anderson's damping."""
    aim, last = PRECISION / 2, 0
    inside, outside = kept.margin - aim, dropped.margin - aim
    for step in range(MAX_STEPS):
        share = inside / (inside - outside)
        must_bisect = step % BISECTION_PERIOD == BISECTION_PERIOD - 1 or step >= MAX_SECANT_STEPS
        if must_bisect or not 0 < share < 1:
            share = 0.5
        z = kept.z + share * (dropped.z - kept.z)
        if z == kept.z or z == dropped.z:
            z = kept.z / 2 + dropped.z / 2
        if z == kept.z or z == dropped.z or 0 < dropped.margin < PRECISION:
            break
        point = _judge(task, query, work, budget, z, kept, variable(True))
        value, side = point.margin - aim, 1 if point.margin > 0 else -1
        damping = 1 - value / (outside if side > 0 else inside) if side == last else 1.0
        damping, last = damping if damping > 0 else 0.5, side
        if side > 0:
            dropped, outside, inside = point, value, inside * damping
        else:
            kept, inside, outside = point, value, outside * damping
    return np.nextafter(dropped.z, kept.z)
