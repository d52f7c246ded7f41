"""The weight of the scores below R_N, at each candidate of a span.

A block of neighbouring candidates meets only the tokens in its band.
"""

from typing import Any, NamedTuple

import numpy as np

from .context import frame
from .lanes import WIDTH, device, following, kernel, lane_max, load, store
from .matrices import Array, count_sizes, count_values
from .series import CELLS, Series, evaluate, factors, fit
from .sorting import Sorting, find_bands, weight_before

# For float32 and float64: rounding; and as shares of the largest label, a series' error and a tie.
_LIMITS = (2.0**-24, 2.0**-18, 2.0**-20), (2.0**-53, 2.0**-40, 2.0**-39)


class Span(NamedTuple):
    """Some candidates of some queries. An array with one row is for all the queries."""

    queries: Array
    order: Array  # [any, g]: the candidates' columns in the result
    shuffled: bool  # if not, those are consecutive
    block: int  # with bands, it is one candidate, or lies between its first and the next block's
    positions: Array  # [any, 1, g]: their u; empty if there are no nodes
    nearest: Array  # [any]: no candidate is nearer to 0
    bands: Array  # [at most CELLS, 2]: of the next few blocks; empty if all tokens are counted
    failed: Array  # [queries]: whether the series was too poor to count with


class _Curves(NamedTuple):
    query: int
    source: Array  # [any, g]: its candidates' u, or if the series has no terms, β and r_N there
    series: Series
    margin: float  # a score this near R_N ties with it
    bend: float  # a bound on the second derivative of r_N ± r_i


@kernel
def count_span(out: Array, values: Array, span: Span, whole: Series, sorting: Sorting) -> None:
    """Fill the span's part of `out`, given the `residuals` at its nodes or its candidates."""
    for k, query in enumerate(span.queries):
        source, terms, margin, bend = values[k], 0, 0.0, 0.0
        if len(span.positions):
            task, grid = query // sorting.context.m, k % len(span.positions)
            source, bend = span.positions[grid], fit(whole, values[k], sorting, task).bend
            terms, margin = _judge(whole, sorting, task, span.nearest[grid])
            span.failed[k] = not terms
        if not span.failed[k]:
            curves = _Curves(query, source, Series(*whole[:-1], whole.basis[:terms]), margin, bend)
            _count_blocks(out[query], span.order[k % len(span.order)], span, curves, sorting)


@device
def _judge(series: Series, sorting: Sorting, task: int, nearest: float) -> tuple[int, float]:
    """The terms that the series needs, or 0 if it is poor, and how near R_N a score must tie."""
    d, terms, sizes = len(series.beta) - 3, len(series.basis), series.sizes[0]
    epsilon, tolerance, tie = _LIMITS[sizes.itemsize // 8]
    # Rounding is relative to the largest of the N labels, which nowhere on the span is below this.
    last = max(np.float64(sorting.reach[task, d]), nearest)
    offset, deviation = frame(sorting.context, task, d, last)
    label, dropped = (last + offset) / deviation, 0.0
    error = sizes[terms - 2] + sizes[terms - 1] + 2 * epsilon * sizes.sum()
    if not error < tolerance * label:  # NaN fails
        return 0, 0.0
    while terms > 2 and dropped + sizes[terms - 1] < tie * label:
        terms, dropped = terms - 1, dropped + sizes[terms - 1]
    return terms, error + 2 * tie * label


@device
def _count_blocks(row: Array, order: Array, span: Span, curves: _Curves, sorting: Sorting) -> None:
    (begin, end), itself = sorting.peers[curves.query], row.itemsize == 4  # ranks count from 1
    for number, first in enumerate(range(0, len(order), span.block)):
        if len(span.bands):
            if number % CELLS == 0:
                _find_next_bands(span, curves, sorting, first)
            begin, end = span.bands[number % CELLS]
        columns, start, masses = order[first:][: span.block], order[first], curves.series.tally[1]
        _count_block(curves, sorting, first, len(columns), (begin, end))
        for at, column in enumerate(columns):
            row[np.uintp(column if span.shuffled else start + at)] = masses[at] + itself


@device
def _find_next_bands(span: Span, curves: _Curves, sorting: Sorting, first: int) -> None:
    (query, source, series, margin, bend), last = curves, span.order.shape[1] - 1
    for j, at in np.ndindex(len(source), WIDTH):
        series.beta[j, at] = source[j, np.uintp(min(first + at * span.block, last))]
    step = lane_max(following(load(series.beta, 0, 0)) - load(series.beta, 0, 0))
    if len(series.basis):
        evaluate(series, WIDTH, len(series.beta) - 1)
    slack = 2 * margin + bend * step * step / 8
    find_bands(span.bands, series.beta, slack, len(series.basis) > 0, sorting, query)


@device
def _count_block(curves: _Curves, sorting: Sorting, first: int, width: int, band: Any) -> None:
    """Leave the weight below R_N in the tally. Only the tokens in the band can go either way."""
    (query, source, series, margin, _), (begin, end) = curves, band
    beta, tally, task = series.beta, series.tally, query // sorting.context.m
    tally[1] = weight_before(sorting, query, begin)
    if begin < end:
        for j in range(len(source)):
            for at in range(0, width, WIDTH):
                store(beta, j, at, load(source, j, first + at))
        (rows, columns), weights = factors(series, sorting, task), sorting.weights[task, begin:]
        if len(series.basis):
            evaluate(series, width, 0 if len(series.of_tokens) else len(columns))
        for at in range(0, width, WIDTH):
            own, tie = load(beta, len(beta) - 1, at), _LIMITS[beta.itemsize // 8][2]
            store(tally, 0, at, (own if sorting.side else abs(own)) - abs(own) * tie - margin)
        if sorting.side:
            count_values(tally, rows[begin:], columns, end - begin, len(columns), width, weights)
        else:
            count_sizes(tally, rows[begin:], columns, end - begin, len(columns), width, weights)
