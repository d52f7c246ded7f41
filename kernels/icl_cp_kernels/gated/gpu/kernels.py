"""The gated learner's two kernels: weighted counts at given candidates, and whole sets."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import triton
import triton.language as tl

from ...triton_launch import define_kernel
from .. import tolerances
from . import points
from .counting import find_quantile, partition_scores, subtract_tie_margin, sum_token_weights
from .evaluation import (
    estimate_suspect_share,
    evaluate_gate,
    evaluate_scores,
    predict_with_best_pair,
)
from .points import CAPACITY, FIELD_COUNT, load_field, store_field
from .scores import orient
from .search import MAX_PIECES, find_set
from .state import Sizes, make_context

THRESHOLD_RELATIVE_ERROR = tl.constexpr(tolerances.THRESHOLD_RELATIVE_ERROR)
THRESHOLD_SAMPLING_ERROR = tl.constexpr(tolerances.THRESHOLD_SAMPLING_ERROR)
MIN_TAIL_TOKENS = tl.constexpr(tolerances.MIN_TAIL_TOKENS)
LARGE_RESIDUAL = tl.constexpr(tolerances.LARGE_RESIDUAL)


@define_kernel()
def counts_kernel(
    counts_ptr, z_ptr, scratch_ptr, arrays, scratch_size: tl.int64, point_count: tl.int64,
    g: tl.int64, n: tl.int32, heads: tl.int32, rank: tl.int32,
    POINTS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Write Σ wᵢ·1[Rᵢ < R_N]. A program takes POINTS points at a time, until none is left.

    Args:
        counts_ptr: the result, [queries, g].
        z_ptr: the candidates, [queries, g].
        scratch_ptr: [programs · POINTS, scratch_size].
        arrays: the batch's `Arrays`.
        point_count: queries · g.
        n, heads, rank: the numbers of training tokens, of heads and of the noise head's features.
        LANES: tokens or pairs in a step.
    """
    first = tl.program_id(0).to(tl.int64) * POINTS
    row = tl.arange(0, POINTS)[:, None]
    own_scratch_ptr = scratch_ptr + (first + row) * scratch_size
    while first < point_count:
        point = tl.minimum(first + row, point_count - 1)
        context = make_context(arrays, Sizes(n, heads, rank), own_scratch_ptr, point // g, LANES)
        z = tl.load(z_ptr + point)
        score = evaluate_scores(context, evaluate_gate(context, z), z).score
        count = partition_scores(context, subtract_tie_margin(score))[0]
        tl.store(counts_ptr + point, count, first + row < point_count)
        tl.debug_barrier()
        first += tl.num_programs(0) * POINTS


@triton.jit
def _evaluate_point(search, points_ptr, index, neighbor, exact):
    """Fill a point. One that is clearly in or out takes a neighbour's threshold and shift.

    That needs only the gate, and not the other tokens' scores.
    """
    context, budget, is_threshold_stable = search
    constants = context.constants
    index += tl.full((1, 1), 0, tl.int32)
    z = load_field(points_ptr, points.Z, index)
    gate = evaluate_gate(context, z)
    log_scale = constants.tilt * gate.bend * (gate.mean_log - gate.query_log)
    rescaling = tl.exp(load_field(points_ptr, points.LOG_SCALE, neighbor) - log_scale)
    threshold = load_field(points_ptr, points.THRESHOLD, neighbor) * rescaling
    shift = load_field(points_ptr, points.SHIFT, neighbor).broadcast_to(z.shape)
    residual = gate.residual + shift
    margin = orient(residual, constants.side) - threshold
    prediction = predict_with_best_pair(context, gate)

    sampling_error = THRESHOLD_SAMPLING_ERROR / tl.sqrt(context.sizes.n.to(tl.float64))
    error = THRESHOLD_RELATIVE_ERROR * tl.abs(threshold) + sampling_error
    # A lone negative label's score is moved: down for the upper side, and else up.
    lone_direction = tl.where(constants.negatives > 0, 0, tl.where(constants.side > 0, -1, 1))
    direction = tl.where(z < 0, lone_direction, 0)
    is_sign_certain = ((margin > error) & (direction >= 0)) | (
        (margin < -error / 2) & (direction <= 0)
    )
    is_large = tl.abs(residual) > tl.maximum(tl.abs(threshold) + error, LARGE_RESIDUAL)
    needs_no_outlier_check = is_large | (
        estimate_suspect_share(context, gate) <= constants.suspect_share
    )
    if exact | (
        tl.max((is_sign_certain & needs_no_outlier_check & is_threshold_stable).to(tl.int32)) == 0
    ):
        query = evaluate_scores(context, gate, z)
        quantile = find_quantile(context, budget, threshold * query.factor)
        shift = query.shift
        residual = query.residual + shift
        margin = (subtract_tie_margin(query.score) - quantile) / query.factor
        threshold = quantile / query.factor
    store_field(points_ptr, points.RESIDUAL, index, residual)
    store_field(points_ptr, points.MARGIN, index, margin)
    store_field(points_ptr, points.THRESHOLD, index, threshold)
    store_field(points_ptr, points.SHIFT, index, shift)
    store_field(points_ptr, points.PREDICTION, index, prediction)
    store_field(points_ptr, points.LOG_SCALE, index, log_scale)


@define_kernel()
def sets_kernel(
    ends_ptr, grid_ptr, centers_ptr, budgets_ptr, points_ptr, scratch_ptr, arrays,
    scratch_size: tl.int64, set_count: tl.int64, level_count: tl.int32, grid_size: tl.int32,
    n: tl.int32, heads: tl.int32, rank: tl.int32, LANES: tl.constexpr, SCAN_BLOCK: tl.constexpr,
):  # fmt: skip
    """Write the ends of every set. A program searches one set at a time, until none is left.

    Parameters that are not listed are those of `counts_kernel`, with POINTS = 1.

    Args:
        ends_ptr: the result, [queries, level_count, MAX_PIECES, 2].
        grid_ptr: the first candidates, sorted, [queries, grid_size].
        centers_ptr: where each query's search starts, [queries].
        budgets_ptr: the weighted count that a set's labels stay below, [queries, level_count].
        points_ptr: scratch, [programs, FIELD_COUNT, CAPACITY].
        set_count: queries · level_count.
        SCAN_BLOCK: points in a step of a scan of that table.
    """
    index = tl.program_id(0).to(tl.int64)
    points_ptr += index * FIELD_COUNT * CAPACITY
    as_tile = tl.full((1, 1), 0, tl.int32)
    own_scratch_ptr = scratch_ptr + index * scratch_size + as_tile
    while index < set_count:
        query = index // level_count
        context = make_context(
            arrays, Sizes(n, heads, rank), own_scratch_ptr, query + as_tile, LANES
        )
        budget = tl.load(budgets_ptr + index)
        tokens_below = budget * n / sum_token_weights(context)
        is_threshold_stable = (tokens_below > MIN_TAIL_TOKENS) & (
            n - tokens_below > MIN_TAIL_TOKENS
        )
        find_set(
            ends_ptr + index * MAX_PIECES * 2, points_ptr, grid_ptr + query * grid_size, grid_size,
            tl.load(centers_ptr + query), context.constants.side, context.constants.negatives,
            _evaluate_point, (context, budget, is_threshold_stable), SCAN_BLOCK,
        )  # fmt: skip
        tl.debug_barrier()
        index += tl.num_programs(0)
