"""The noise head: fit the sizes and the tails of the other tokens' residuals near each token."""

# Triton gives annotations a meaning of its own, and its tuples grow at compile time.
# mypy: allow-untyped-defs, disable-error-code="assignment, var-annotated"

import triton
import triton.language as tl

from .. import heads
from .scores import MIXED, SIZES, TAILS

TAIL = tl.constexpr(heads.TAIL)
RANK_BLOCK = tl.constexpr(4)  # rows of the basis that are loaded together, to hide their latency


@triton.jit
def _size_and_tail(residual, growth):
    size = 6 * residual * residual / (3 + residual * residual) + growth
    return size, residual - tl.minimum(tl.maximum(residual, -TAIL), TAIL)


@triton.jit
def fill_targets(tokens, logs, own, own_log, log_floor, mean_log, growth, n, lane):
    """Fill SIZES and TAILS from MIXED, and return the query's two."""
    squares, start = tl.zeros((own.shape[0], lane.shape[1]), tl.float64), n * 0
    while start < n:
        token = start + lane
        gap = tl.maximum(tl.load(logs + token, token < n, 0.0), log_floor) - mean_log
        squares += tl.where(token < n, gap * gap, 0.0)
        start += lane.shape[1]
    own_gap, start = own_log - mean_log, n * 0
    variance = (tl.sum(squares, 1, keep_dims=True) + own_gap * own_gap) / (n + 1)
    growth /= tl.sqrt(variance + 1e-300)
    while start < n:
        token = tl.minimum(start + lane, n - 1)
        gap = tl.maximum(tl.load(logs + token), log_floor) - mean_log
        size, tail = _size_and_tail(tl.load(tokens + MIXED * n + token), growth * gap)
        tl.store(tokens + SIZES * n + token, size, start + lane < n)
        tl.store(tokens + TAILS * n + token, tail, start + lane < n)
        start += lane.shape[1]
    tl.debug_barrier()
    return _size_and_tail(own, growth * own_gap)


@triton.jit
def _project_targets(context):
    """Write the coefficients of SIZES and TAILS in the noise head's basis, then zeros."""
    arrays, scratch, lane = context.arrays, context.scratch, context.lane
    n, _, rank = context.sizes
    zero = tl.full((scratch.tokens.shape[0], lane.shape[1]), 0, tl.float64)
    first_row = 0
    while first_row < rank:
        products = ()
        for _offset in tl.static_range(RANK_BLOCK):
            products += ((zero, zero),)
        start = 0
        while start < n:
            token = start + lane
            size = tl.load(scratch.tokens + SIZES * n + token, token < n, 0.0)
            tail = tl.load(scratch.tokens + TAILS * n + token, token < n, 0.0)
            updated = ()
            for offset in tl.static_range(RANK_BLOCK):
                basis_row = arrays.basis + tl.minimum(first_row + offset, rank - 1) * n
                basis = tl.load(basis_row + token, token < n, 0.0)
                size_product, tail_product = products[offset]
                updated += ((size_product + size * basis, tail_product + tail * basis),)
            products = updated
            start += lane.shape[1]
        for index in tl.static_range(RANK_BLOCK):
            row = first_row + index
            inverse = tl.where(
                row < rank, tl.load(arrays.inverses + tl.minimum(row, rank - 1)), 0.0
            )
            for target in tl.static_range(2):
                coefficient = tl.sum(products[index][target], 1, keep_dims=True) * inverse
                tl.store(scratch.noise_coefficients + 2 * row + target, coefficient)
        first_row += RANK_BLOCK


@triton.jit
def _summarize_target(values_ptr, query_value, weights_ptr, precision, n, lane):
    """Return a target's mean over the n and over the N tokens, and the query's (Aρ)_N."""
    total = tl.full((values_ptr.shape[0], lane.shape[1]), 0, tl.float64)
    prediction = total
    start = 0
    while start < n:
        token = start + lane
        value = tl.load(values_ptr + token, token < n, 0.0)
        prediction += value * tl.load(weights_ptr + token, token < n, 0.0)
        total += value
        start += lane.shape[1]
    total = tl.sum(total, 1, keep_dims=True)
    query_residual = (query_value - tl.sum(prediction, 1, keep_dims=True)) * precision
    return total / n, (total + query_value) / (n + 1), query_residual


@triton.jit
def smooth_targets(context, query_size, query_tail):
    """Replace ρ = SIZES and TAILS by (Aᵢᵢ + 1/N)(ρᵢ − mean ρ) − (Aρ)ᵢ. Return the query's two."""
    arrays, scratch, lane = context.arrays, context.scratch, context.lane
    n, noise_head, rank = context.sizes
    weights_ptr = arrays.weights + noise_head * n
    precision = tl.load(arrays.precisions + noise_head)
    inverse_count = 1 / (n + 1).to(tl.float64)
    sizes_ptr = scratch.tokens + SIZES * n
    tails_ptr = scratch.tokens + TAILS * n
    _project_targets(context)
    size_intercept, mean_size, size_residual = _summarize_target(
        sizes_ptr, query_size, weights_ptr, precision, n, lane
    )
    tail_intercept, mean_tail, tail_residual = _summarize_target(
        tails_ptr, query_tail, weights_ptr, precision, n, lane
    )
    tl.debug_barrier()
    start = 0
    while start < n:
        token = start + lane
        in_range = token < n
        weight = tl.load(weights_ptr + token, in_range, 0.0)
        fitted_size = size_intercept + weight * size_residual
        fitted_tail = tail_intercept + weight * tail_residual
        first_row = 0
        while first_row < rank:
            for offset in tl.static_range(RANK_BLOCK):
                row = first_row + offset
                basis = tl.load(arrays.basis + tl.minimum(row, rank - 1) * n + token, in_range, 0.0)
                fitted_size += basis * tl.load(scratch.noise_coefficients + 2 * row)
                fitted_tail += basis * tl.load(scratch.noise_coefficients + 2 * row + 1)
            first_row += RANK_BLOCK
        spread = tl.load(arrays.spreads + noise_head * n + token, in_range, 1.0)
        diagonal = 1 / (spread * spread) + inverse_count
        size = tl.load(sizes_ptr + token, in_range, 0.0)
        tail = tl.load(tails_ptr + token, in_range, 0.0)
        tl.debug_barrier()
        tl.store(sizes_ptr + token, diagonal * (size - mean_size) - (size - fitted_size), in_range)
        tl.store(tails_ptr + token, diagonal * (tail - mean_tail) - (tail - fitted_tail), in_range)
        start += lane.shape[1]
    tl.debug_barrier()
    diagonal = precision + inverse_count
    return (
        diagonal * (query_size - mean_size) - size_residual,
        diagonal * (query_tail - mean_tail) - tail_residual,
    )
