"""Cut a cell of the line in fifteen, and bound the weight of the scores below R_N in each part.

With a bound on curvature, the residuals at the two ends of a cell can prove that a token's score
stays below R_N, or stays above. Only the other tokens, which are open, are looked at again. The
first cuts of a long table need no token at all: they only narrow a band of the sorted ones.
"""

from typing import Any, NamedTuple

import numpy as np

from . import lanes
from .lanes import WIDTH, bits_below, device, following, if_below, load, maximum, minimum, store
from .matrices import Array, scratch
from .series import CELLS, Bounds, Series, factors, sag, sample
from .sorting import Sorting, find_bands, weight_before

DEPTH = 12
_NARROW = 100  # a band of up to this many tokens is cheaper to look at than to narrow
_CUT = np.dtype([
    ("start", float),  # of the first cell
    ("width", float),  # of each
    ("cell", int),  # the one that the walk has reached
    ("by_bands", bool),  # whether its cells have bands, or it looked at tokens
    ("narrowing", int),  # by bands: as bits, the cells in which another cut would narrow theirs
    ("tokens", int),  # or else: how many it looked at
], align=True)  # fmt: skip


class Stack(NamedTuple):
    """The cuts from the whole line down to the current cell."""

    cuts: Array  # [DEPTH] of _CUT
    bands: Array  # [DEPTH, CELLS, 2]: where each cell's band begins and ends
    tokens: Array  # int32 [DEPTH, n]: those that a cut looked at
    open_cells: Array  # uint16 [DEPTH, n]: as bits, the cells in which each of them is still open
    masses: Array  # [DEPTH, 2·WIDTH]: by cell, the weight surely below R_N, then maybe below


def make_stack(n: int) -> Stack:
    cuts, bands = np.empty(DEPTH, _CUT), np.empty((DEPTH, CELLS, 2), np.intp)
    lists = np.empty((DEPTH, n), np.int32), np.empty((DEPTH, n), np.uint16)
    return Stack(cuts, bands, *lists, *scratch(np.float64, (DEPTH, 2 * WIDTH)))


@device
def cut_cell(
    stack: Stack, depth: int, series: Series, bounds: Bounds, sorting: Sorting, query: int
) -> None:
    """Cut the cell that the walk has reached at `depth`, into the cut below it."""
    parent, cut, task = stack.cuts[depth], stack.cuts[depth + 1], query // sorting.context.m
    begin, end = stack.bands[depth, parent.cell]
    cut.start, cut.width = parent.start + parent.cell * parent.width, parent.width / CELLS
    cut.cell = cut.tokens = 0
    narrows = (parent.narrowing >> parent.cell) & 1 == 1 and end - begin > _NARROW
    cut.by_bands = parent.by_bands and narrows
    sample(series, cut.start, cut.width, cut.by_bands or not len(series.of_tokens))
    slack, error = sag(series, bounds, cut.start, cut.width), bounds.error
    own, masses = load(series.beta, len(series.beta) - 1, 0), stack.masses[depth + 1 :]

    if cut.by_bands:
        bands, slack = stack.bands[depth + 1], slack + 2 * error
        stray = find_bands(bands, series.beta, slack, True, sorting, query)
        # Further cuts take the cell's width out of a band, but not the stray.
        cut.narrowing = bits_below(stray, abs(own - following(own)) / 4)
        for cell, edge in np.ndindex(CELLS, 2):
            masses[0, edge * WIDTH + cell] = weight_before(sorting, query, bands[cell, edge])
        return

    tokens, open_cells = stack.tokens[depth + 1], stack.open_cells[depth + 1]
    for k in range(end - begin if parent.by_bands else parent.tokens):
        tokens[cut.tokens] = begin + k if parent.by_bands else stack.tokens[depth, k]
        cut.tokens += 1 if parent.by_bands else (stack.open_cells[depth, k] >> parent.cell) & 1
    # The error goes to the candidate both times, which rounds outward and settles ties.
    proof, doubt = slack + error, slack - 2 * error
    rows, columns = factors(series, sorting, task)
    masses[0] = stack.masses[depth, parent.cell]  # the weight that earlier cuts proved below
    surely = maybe = load(masses, 0, 0)
    for k, token in enumerate(tokens[: cut.tokens]):
        even = odd = own * 0  # two sums in turn, so that neither waits for itself
        for j in range(len(columns)):
            even, odd = odd, lanes.fma(load(columns, j, 0), rows[np.uintp(token), j], even)
        (below, above), weight = _leads(own, even + odd, sorting.side), sorting.weights[task, token]
        surely = if_below(proof, below, surely + weight, surely)
        maybe = if_below(above, doubt, maybe + weight, maybe)
        open_cells[k] = bits_below(above, doubt) & ~bits_below(proof, below)
    store(masses, 0, 0, surely)
    store(masses, 0, WIDTH, maybe)


@device
def _leads(own: Any, other: Any, side: int) -> tuple[Any, Any]:
    """By how much R_i is below R_N at both ends of each cell, and by how much it is above."""
    least, most = _range(own - other)
    if side:
        return least, -most
    least_sum, most_sum = _range(own + other)  # |r_i| < |r_N| if r_N ± r_i have the same sign
    below = maximum(minimum(least, least_sum), -maximum(most, most_sum))
    return below, maximum(minimum(least, -most_sum), minimum(least_sum, -most))


@device
def _range(values: Any) -> tuple[Any, Any]:
    """The lesser and the greater of the values at each cell's two ends."""
    return minimum(values, following(values)), maximum(values, following(values))
