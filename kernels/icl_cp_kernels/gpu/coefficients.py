"""The network's read-out vector c at every candidate, for `lsa_sets`."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import triton.language as tl

from ..triton_launch import define_kernel
from .blocks import make_block_indices
from .layout import PREAMBLE_ROWS, STATISTIC_COUNT, UNALIGNED
from .network import Network, run_network, write_preamble
from .standardization import compute_position, compute_row_map, locate_statistics


@define_kernel((*UNALIGNED, "coefficients_ptr"))
def coefficients_kernel(
    coefficients_ptr, preamble_ptr, statistics_ptr, gram_ptr, weights_ptr,
    x_query_ptr, x_query_task_stride: tl.int64, x_query_stride: tl.int64,
    x_query_column_stride: tl.int64,
    z_ptr, z_task_stride: tl.int64, z_query_stride: tl.int64, z_candidate_stride: tl.int64,
    n: tl.int64, d: tl.int32, m: tl.int64, g: tl.int64, layers: tl.int32, heads: tl.int32,
    standardize_x: tl.int32, standardize_y: tl.int32,
    WIDTH: tl.constexpr, SIZE: tl.constexpr, NODE_BLOCK: tl.constexpr, READOUT: tl.constexpr,
):  # fmt: skip
    """A program takes one query. Parameters that are not listed are `interpolation_kernel`'s.

    Args:
        coefficients_ptr: the result, [tasks, m, g, d+1].
        preamble_ptr: scratch, [tasks · m, PREAMBLE_ROWS, SIZE].
    """
    flat_query = tl.program_id(0).to(tl.int64)
    task = flat_query // m
    query = flat_query % m
    coefficients_ptr += flat_query * g * (d + 1)
    preamble_ptr += flat_query * PREAMBLE_ROWS * SIZE
    statistics_ptr += task * STATISTIC_COUNT * SIZE
    gram_ptr += task * SIZE * SIZE
    x_query_ptr += task * x_query_task_stride + query * x_query_stride
    z_ptr += task * z_task_stride + query * z_query_stride
    network = Network(preamble_ptr, gram_ptr, weights_ptr, n, d, layers, heads, standardize_y)
    write_preamble(
        network, statistics_ptr, x_query_ptr, x_query_column_stride, standardize_x, WIDTH, SIZE
    )
    statistics = locate_statistics(statistics_ptr, gram_ptr, d, n, SIZE)
    sides = make_block_indices(WIDTH, SIZE)
    start = g * 0
    while start < g:
        candidate = start + tl.arange(0, NODE_BLOCK)[:, None, None]
        label = tl.load(z_ptr + tl.minimum(candidate, g - 1) * z_candidate_stride)
        position = compute_position(label, statistics, standardize_y)
        label_map = compute_row_map(position, statistics, standardize_y)
        c = run_network(network, label_map, sides, SIZE, READOUT)
        for block in tl.static_range(len(sides)):
            row = sides[block][None, None, :]
            target = coefficients_ptr + candidate * (d + 1) + row
            tl.store(target, c[block], (candidate < g) & (row <= d))
        start += NODE_BLOCK
