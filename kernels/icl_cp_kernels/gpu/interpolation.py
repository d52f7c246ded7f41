"""Run the network at the nodes of each subinterval, and subdivide until interpolation is exact.

A program first tries its whole segment, then each part. It ranks a part that fails too by itself,
with the network at every candidate. layout.py defines these terms and the records that it writes.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import math

import triton
import triton.language as tl

from ..triton_launch import define_kernel
from . import settings
from .blocks import dot, make_block_indices
from .direct_count import count_at_nodes
from .layout import (
    BOUND,
    CENTER,
    CONVERGED,
    COORDINATES,
    COUNTED,
    DEGREE,
    INPUT_CHECK,
    MARGIN,
    MIN_MARGIN,
    NODES,
    PART,
    QUERY_LABEL,
    QUERY_RESIDUAL,
    RADIUS,
    ROW_MAX_ABS,
    SCALARS,
    SEGMENT,
    SHIFT,
    SLOPES,
    SOURCE,
    STATISTIC_COUNT,
    UNALIGNED,
    get_record,
    locate_segment,
)
from .network import (
    Network,
    load_row_maps,
    run_network,
    write_preamble,
)
from .standardization import (
    compute_min_margin,
    compute_position,
    compute_row_map,
    compute_tolerance,
    get_epsilon,
    locate_statistics,
)

# The Chebyshev–Lobatto nodes are compiled into the kernel.
_NODE_COORDINATES = tl.constexpr(
    tuple(math.cos(math.pi * index / (settings.NODES - 1)) for index in range(settings.NODES))
)


@triton.jit
def _make_coordinates(dtype: tl.constexpr):
    coordinates = tl.full((NODES,), 0, dtype)
    for index in tl.static_range(NODES):
        coordinate = tl.full((NODES,), _NODE_COORDINATES.value[index], dtype)
        coordinates = tl.where(tl.arange(0, NODES) == index, coordinate, coordinates)
    return coordinates


@triton.jit
def _find_position_range(
    z_ptr, z_stride, start, stop, statistics, standardize_y, dtype: tl.constexpr
):
    """Return the centre and radius of z[start:stop]'s positions, NaN unless all are finite."""
    lowest = tl.full((PART,), float("inf"), dtype)
    highest = -lowest
    while start < stop:
        labels = tl.load(z_ptr + tl.minimum(start + tl.arange(0, PART), stop - 1) * z_stride)
        labels = labels.to(dtype)
        lowest = tl.minimum(lowest, labels)
        highest = tl.maximum(highest, tl.where(0 * labels == 0, labels, float("inf")))
        start += PART
    highest = tl.max(highest)
    low = compute_position(tl.min(lowest), statistics, standardize_y)
    high = compute_position(highest, statistics, standardize_y)
    return low / 2 + high / 2 + 0 * highest, high / 2 - low / 2


@triton.jit
def _write_nodes(record_ptr, network, node, label_map, c, sides, check, probe, SIZE: tl.constexpr):
    """Write the entries of a record at nodes [batch, 1, 1], from the network's read-out `c`.

    `check` is added to the query's residual. As NaN, it gives the node's candidate rank 1.
    """
    shift = tl.full(node.shape, 0, check.dtype)
    bound = shift
    term_magnitude = shift
    query_residual = shift + check
    for block in tl.static_range(len(sides)):
        # The residual is y + c[:d]·x for a probe, and c·(x, y) − y for a token.
        row = sides[block][None, None, :]
        is_label = row == network.d
        coefficients = tl.where(is_label, tl.where(probe != 0, 1.0, c[block] - 1), c[block])
        a, b, q = load_row_maps(network, row, label_map, SIZE)
        tl.store(record_ptr + SLOPES + node * SIZE + row, coefficients * a)
        max_abs = tl.load(network.preamble_ptr + ROW_MAX_ABS * SIZE + row)
        bound += tl.sum(tl.abs(coefficients * a) * max_abs, 2, keep_dims=True)
        shift += tl.sum(coefficients * b, 2, keep_dims=True)
        is_added_later = tl.where(is_label, probe, 0) != 0
        terms = tl.where(is_added_later, 0.0, coefficients * q)
        query_residual += tl.sum(terms, 2, keep_dims=True)
        term_magnitude += tl.sum(tl.abs(terms), 2, keep_dims=True)
    label_max_abs = tl.load(network.preamble_ptr + ROW_MAX_ABS * SIZE + network.d)
    min_margin = compute_min_margin(term_magnitude, label_max_abs)
    tl.store(record_ptr + MIN_MARGIN * NODES + node, min_margin)
    tl.store(record_ptr + SHIFT * NODES + node, shift)
    tl.store(record_ptr + QUERY_RESIDUAL * NODES + node, query_residual)
    tl.store(record_ptr + QUERY_LABEL * NODES + node, label_map[2])
    tl.store(record_ptr + BOUND * NODES + node, bound + tl.abs(shift) + tl.abs(query_residual))


@triton.jit
def _load_transform(coordinates_ptr):
    """Return the matrix from values at the nodes to a Chebyshev series: a cosine transform."""
    term = tl.arange(0, NODES)[:, None]
    node = tl.arange(0, NODES)[None, :]
    angle = term * node % (2 * (NODES - 1))
    cosine = tl.load(coordinates_ptr + tl.minimum(angle, 2 * (NODES - 1) - angle))
    cosine *= tl.where(term % (NODES - 1) == 0, 0.5, 1.0)
    return cosine * tl.where(node % (NODES - 1) == 0, 0.5, 1.0) * (2 / (NODES - 1))


@triton.jit
def _replace_by_series(pointers, transform, max_abs):
    """Replace values [NODES, k] by their series. Return the most that each term adds to a score."""
    values = tl.load(pointers)
    if values.shape[1] == 1:
        series = tl.sum(transform * values.T, 1, keep_dims=True)
    else:
        series = dot(transform, values)
    tl.debug_barrier()
    tl.store(pointers, series)
    return tl.sum(tl.abs(series) * max_abs, 1)


@triton.jit
def _expand_record(record_ptr, segment_ptr, label_max_abs, sides, SIZE: tl.constexpr):
    """Write a record's series, and the rest of its header. Return whether they converged.

    They did not if any value is NaN, nor if all labels can be 0.
    """
    node = tl.arange(0, NODES)
    transform = _load_transform(segment_ptr + COORDINATES * SIZE)
    effect = _replace_by_series(record_ptr + SHIFT * NODES + node[:, None], transform, 1)
    effect += _replace_by_series(record_ptr + QUERY_RESIDUAL * NODES + node[:, None], transform, 1)
    for block in tl.static_range(len(sides)):
        row = sides[block][None, :]
        max_abs = tl.load(segment_ptr + ROW_MAX_ABS * SIZE + row)
        slopes_ptr = record_ptr + SLOPES + node[:, None] * SIZE + row
        effect += _replace_by_series(slopes_ptr, transform, max_abs)
    # The error estimate has two terms, because one of them is 0 for any even or odd function.
    error = tl.sum(tl.where(node >= NODES - 2, effect, 0.0))
    # Interpolation spreads the rounding error of the largest values over the whole subinterval.
    bound = tl.load(record_ptr + BOUND * NODES + node)
    error += (tl.max(bound) - tl.min(bound)) * get_epsilon(bound)
    tl.store(record_ptr + MARGIN, tl.max(tl.load(record_ptr + MIN_MARGIN * NODES + node)))
    labels = tl.load(record_ptr + QUERY_LABEL * NODES + node)
    least_label = tl.maximum(tl.min(labels), -tl.max(labels))  # negative if the range holds 0
    tolerance = compute_tolerance(tl.maximum(least_label, label_max_abs))
    tail = tl.cumsum(effect, 0, reverse=True)
    tl.store(record_ptr + DEGREE, tl.max(tl.where(tail < tolerance / 2, 0, node)))
    # Threads may round the sums differently, and must all take one branch. So one thread decides.
    tl.store(record_ptr + CONVERGED, tl.where(error < tolerance, 1.0, 0.0))
    tl.debug_barrier()
    return tl.load(record_ptr + CONVERGED) != 0


@triton.jit
def _mark_parts(segment_ptr, ranks_ptr, start, stop, source, write_ones, SIZE: tl.constexpr):
    """Write the SOURCE of the parts in [start, stop), and with `write_ones` their ranks as 1."""
    part = start // PART + tl.arange(0, SEGMENT // PART)
    tl.store(get_record(segment_ptr, part, SIZE) + SOURCE, source, part * PART < stop)
    if write_ones:
        candidate = start + tl.arange(0, SEGMENT)
        tl.store(ranks_ptr + candidate, 1, candidate < stop)


@define_kernel((*UNALIGNED, "nonfinite_flag_ptr"))
def interpolation_kernel(
    segments_ptr, ranks_ptr, nonfinite_flag_ptr, tokens_ptr, statistics_ptr, gram_ptr, weights_ptr,
    x_query_ptr, x_query_task_stride: tl.int64, x_query_stride: tl.int64,
    x_query_column_stride: tl.int64,
    z_ptr, z_task_stride: tl.int64, z_query_stride: tl.int64, z_candidate_stride: tl.int64,
    first_segment: tl.int64, segment_stride: tl.int32,
    n: tl.int64, padded_n: tl.int64, d: tl.int32, m: tl.int64, g: tl.int64,
    layers: tl.int32, heads: tl.int32, probe: tl.int32, standardize_x: tl.int32,
    standardize_y: tl.int32, initialize_ranks: tl.int32, report_nonfinite: tl.int32,
    WIDTH: tl.constexpr, SIZE: tl.constexpr, NODE_BLOCK: tl.constexpr,
    DIRECT_TOKEN_BLOCK: tl.constexpr, READOUT: tl.constexpr,
):  # fmt: skip
    """Write a segment's records, and the ranks of the parts that cannot be interpolated.

    Args:
        segments_ptr: the result of layout.py for this launch, with rows of `segment_stride`.
        ranks_ptr: int32 [tasks, m, g].
        nonfinite_flag_ptr: int32. If `report_nonfinite`, an input that is not finite sets it to 1.
        tokens_ptr, statistics_ptr, gram_ptr, weights_ptr: from `summary_kernel`.
        x_query_ptr, z_ptr: [tasks, m, d] and [tasks, m, g], each followed by its strides.
        first_segment: the index of program 0's segment among all of the call's.
        probe, standardize_x, standardize_y: the flags of `Problem`.
        initialize_ranks: write 1 for the interpolated candidates, for `count_kernel` to add to.
        WIDTH, SIZE, NODE_BLOCK, DIRECT_TOKEN_BLOCK: see `Settings`.
        READOUT: `compute_readout`, or a device function with the same contract.
    """
    dtype: tl.constexpr = segments_ptr.dtype.element_ty
    task, query, first_candidate, length = locate_segment(first_segment + tl.program_id(0), m, g)
    segments_ptr += tl.program_id(0).to(tl.int64) * segment_stride
    ranks_ptr += (task * m + query) * g + first_candidate
    tokens_ptr += task * padded_n * SIZE
    statistics_ptr += task * STATISTIC_COUNT * SIZE
    gram_ptr += task * SIZE * SIZE
    x_query_ptr += task * x_query_task_stride + query * x_query_stride
    z_ptr += task * z_task_stride + query * z_query_stride + first_candidate * z_candidate_stride
    network = Network(segments_ptr, gram_ptr, weights_ptr, n, d, layers, heads, standardize_y)
    write_preamble(
        network, statistics_ptr, x_query_ptr, x_query_column_stride, standardize_x, WIDTH, SIZE
    )
    if tl.load(segments_ptr + SCALARS * SIZE + INPUT_CHECK) != 0:
        tl.store(nonfinite_flag_ptr, 1, report_nonfinite != 0)
        _mark_parts(segments_ptr, ranks_ptr, 0, length, COUNTED, 1, SIZE)
        return
    statistics = locate_statistics(statistics_ptr, gram_ptr, d, n, SIZE)
    coordinates_ptr = segments_ptr + COORDINATES * SIZE
    tl.store(coordinates_ptr + tl.arange(0, NODES), _make_coordinates(dtype))
    sides = make_block_indices(WIDTH, SIZE)

    start = 0
    span = tl.where(length > NODES, SEGMENT, NODES)
    while start < length:
        # 1. Run the network at the nodes of z[start:stop].
        stop = tl.minimum(start + span, length)
        record_ptr = get_record(segments_ptr, start // PART, SIZE)
        center, radius = _find_position_range(
            z_ptr, z_candidate_stride, start, stop, statistics, standardize_y, dtype
        )
        tl.store(nonfinite_flag_ptr, 1, (report_nonfinite != 0) & (0 * center != 0))
        tl.store(record_ptr + CENTER, center)
        tl.store(record_ptr + RADIUS, radius)
        tl.debug_barrier()
        first_node = 0
        while first_node < tl.minimum(stop - start, NODES):
            node = first_node + tl.arange(0, NODE_BLOCK)[:, None, None]
            if span == NODES:
                label = tl.load(z_ptr + tl.minimum(start + node, stop - 1) * z_candidate_stride)
                label = label.to(dtype)
                position = compute_position(label, statistics, standardize_y)
                node_check = 0 * label
            else:
                offset = tl.load(record_ptr + RADIUS) * tl.load(coordinates_ptr + node)
                position = tl.load(record_ptr + CENTER) + offset
                node_check = 0 * position
            label_map = compute_row_map(position, statistics, standardize_y)
            c = run_network(network, label_map, sides, SIZE, READOUT)
            _write_nodes(record_ptr, network, node, label_map, c, sides, node_check, probe, SIZE)
            first_node += NODE_BLOCK
        tl.debug_barrier()

        # 2. Count at the nodes, accept the interpolant, or subdivide.
        label_max_abs = tl.load(segments_ptr + ROW_MAX_ABS * SIZE + d)
        if span == NODES:
            counts = count_at_nodes(
                record_ptr, stop - start, tokens_ptr, n, probe, sides, SIZE,
                DIRECT_TOKEN_BLOCK,
            )  # fmt: skip
            candidate = start + tl.arange(0, NODES)
            tl.store(ranks_ptr + candidate, 1 + counts, candidate < stop)
            tl.store(record_ptr + SOURCE, COUNTED)
            start = stop
            span = tl.where((start % PART == 0) & (length - start > NODES), PART, NODES)
        elif _expand_record(record_ptr, segments_ptr, label_max_abs, sides, SIZE):
            _mark_parts(segments_ptr, ranks_ptr, start, stop, start // PART, initialize_ranks, SIZE)
            start = stop
            span = tl.where(length - start > NODES, PART, NODES)
        else:
            span = tl.where((span == SEGMENT) & (length > PART), PART, NODES)
        tl.debug_barrier()
