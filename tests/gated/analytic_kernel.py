"""Run the GPU's set search on a margin of analytic_sets.py."""

import types

import torch
import triton
import triton.language as tl

from icl_cp_kernels.gated.gpu import points
from icl_cp_kernels.gated.gpu.search import find_set
from icl_cp_kernels.gated.tolerances import MAX_PIECES

from . import analytic_sets
from .analytic_sets import CENTER, GRID, Margin

_FIELD_COUNT = tl.constexpr(len(Margin._fields))
compute_point = triton.jit(types.FunctionType(analytic_sets.compute_point.__code__, globals()))


@triton.jit
def _evaluate_point(margin, points_ptr, index, neighbor, exact):
    residual, value = compute_point(points.load_field(points_ptr, points.Z, index), margin, exact)
    threshold = tl.where(value == -float("inf"), float("inf"), 1.0)
    points.store_field(points_ptr, points.RESIDUAL, index, residual)
    points.store_field(points_ptr, points.MARGIN, index, value)
    points.store_field(points_ptr, points.THRESHOLD, index, threshold)
    points.store_field(points_ptr, points.PREDICTION, index, margin.prediction)


@triton.jit
def _search_kernel(ends_ptr, points_ptr, grid_ptr, grid_size, center, margin_ptr, side):
    values = ()
    for index in tl.static_range(_FIELD_COUNT):
        values += (tl.load(margin_ptr + index),)
    block: tl.constexpr = 8  # shorter than the grid, so that every scan takes several steps
    find_set(
        ends_ptr, points_ptr, grid_ptr, grid_size, center, side, side, _evaluate_point,
        Margin(*values), block,
    )  # fmt: skip


def find_analytic_set(margin, device):
    grid = torch.tensor(GRID, device=device)
    ends = grid.new_zeros(MAX_PIECES, 2)
    table = grid.new_full((points.FIELD_COUNT.value, points.CAPACITY.value), torch.nan)
    _search_kernel[(1,)](
        ends, table, grid, len(grid), CENTER, grid.new_tensor(margin), 0, enable_fp_fusion=True
    )
    return ends.cpu().numpy()
