"""Lay a batch out for the kernels, and plan their launches. Nothing here synchronises."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...transfers import copy_to_device
from ...triton_launch import INTERPRETED, Arguments, Launch, divide_up
from ..batch import Batch
from ..fit import LEVELS
from ..heads import LIGHT, POWERS, suspect_share
from ..tolerances import MAX_PIECES
from .kernels import counts_kernel, sets_kernel
from .points import CAPACITY, FIELD_COUNT
from .state import Arrays, Constants, Sizes, get_scratch_size

LONG = 2048  # rows, past which a batch has too few queries to fill a GPU with a warp for each
_MAX_PROGRAMS = 2**12
_SCRATCH_ELEMENTS = 2**27
_MAX_REGISTERS = 255


class Tile(NamedTuple):
    """The work of a program's step.

    Attributes:
        point_count: of `counts_kernel`.
        lane_count: tokens or pairs.
        warp_count: CUDA warps in a program.
    """

    point_count: int
    lane_count: int
    warp_count: int


def choose_tile(point_count: int, n: int) -> Tile:
    if INTERPRETED:  # its time follows the number of operations, not their size
        points = min(1 << (point_count - 1).bit_length(), 512)
        return Tile(points, lane_count=32 if points > 1 else 256, warp_count=1)
    if n > LONG:
        return Tile(1, lane_count=256, warp_count=8)
    return Tile(1, lane_count=64, warp_count=1)


def plan_counts_launch(batch: Batch, z: Tensor) -> Launch:
    """The launch that writes the weighted counts at z [queries, g] to its `counts_ptr`."""
    tile = choose_tile(z.numel(), batch.fit.n)
    program_count, arguments = _collect_arguments(batch, z.numel(), tile.point_count)
    arguments |= {
        "counts_ptr": z.new_empty(z.shape),
        "z_ptr": _align(z),
        "point_count": z.numel(),
        "g": z.shape[1],
        "POINTS": tile.point_count,
        "LANES": tile.lane_count,
    }
    grid = program_count, 1, 1
    return Launch(counts_kernel, grid, arguments, (z.device, tile), tile.warp_count, _MAX_REGISTERS)


def plan_sets_launch(batch: Batch, grid: Tensor, centers: Tensor, budgets: Tensor) -> Launch:
    """The launch that writes the sets of budgets [queries, levels] to its `ends_ptr`."""
    tile = choose_tile(1, batch.fit.n)
    program_count, arguments = _collect_arguments(batch, budgets.numel(), 1)
    arguments |= {
        "ends_ptr": grid.new_empty((*budgets.shape, MAX_PIECES, 2)),
        "grid_ptr": _align(grid),
        "centers_ptr": _align(centers),
        "budgets_ptr": _align(budgets),
        "points_ptr": grid.new_empty((program_count, FIELD_COUNT.value, CAPACITY.value)),
        "set_count": budgets.numel(),
        "level_count": budgets.shape[1],
        "grid_size": grid.shape[1],
        "LANES": tile.lane_count,
        "SCAN_BLOCK": 128 if INTERPRETED else 32,
    }
    return Launch(
        sets_kernel,
        (program_count, 1, 1),
        arguments,
        (grid.device, tile),
        tile.warp_count,
        _MAX_REGISTERS,
    )


def _collect_arguments(
    batch: Batch, item_count: int, items_per_program: int
) -> tuple[int, Arguments]:
    """The number of programs, and the arguments that both kernels take."""
    arrays = _make_arrays(batch)
    sizes = Sizes(n=batch.fit.n, heads=batch.bias.shape[-1], rank=arrays.basis.shape[1])
    max_n = (2**31 - 1) // max(len(POWERS) * (sizes.heads + 1), sizes.rank)
    if sizes.n > max_n:  # offsets within a frame are int32
        raise ValueError(f"x has {sizes.n:,} rows, and the limit on a GPU is {max_n:,}")
    scratch_size = get_scratch_size(sizes)
    max_programs = min(_MAX_PROGRAMS, _SCRATCH_ELEMENTS // (items_per_program * scratch_size))
    program_count = min(divide_up(item_count, items_per_program), max(1, max_programs))
    return program_count, {
        "arrays": arrays,
        "scratch_ptr": arrays.means.new_empty((program_count * items_per_program, scratch_size)),
        "scratch_size": scratch_size,
        **sizes._asdict(),
    }


def _make_arrays(batch: Batch) -> Arrays:
    fit, border, labels = batch.fit, batch.border, batch.labels
    weights = fit.weights(border)
    precisions = border.variance.reciprocal()
    diagonal = weights * precisions[..., None]
    torch.addcmul(fit.diagonal[:, None], diagonal, weights, out=diagonal)
    token_weights = weights.new_ones(fit.n) if batch.weights is None else batch.weights
    if batch.groups is not None:
        training_groups, query_groups = batch.groups
        token_weights = token_weights * (training_groups == query_groups[:, None])
    sharpness, tilt, noise_gain, noise_growth, tail_gain = fit.parameters.of_scores(fit.n + 1)
    constants = Constants(
        queries_per_frame=weights.shape[1],
        token_weights_stride=0 if batch.groups is None else fit.n,
        side=batch.side,
        negatives=labels.negatives,
        zeros=labels.zeros,
        lone=labels.lone,
        top=labels.top,
        span=labels.span,
        log_median=labels.middle[0],
        log_median_lower_bound=labels.middle[1],
        log_median_upper_bound=labels.middle[2],
        suspect_share=suspect_share(fit.n + 1),
        sharpness=sharpness,
        tilt=tilt,
        noise_gain=noise_gain,
        noise_growth=noise_growth,
        tail_gain=tail_gain,
    )
    noise_rows = slice(fit.starts[LIGHT], fit.starts[LIGHT + 1])
    arrays = Arrays(
        slots=batch.slots,
        token_weights=token_weights,
        means=border.mean,
        biases=torch.add(batch.bias[:, None], precisions[:, :, None, :-1].log(), alpha=0.5),
        precisions=precisions,
        weights=weights,
        spreads=diagonal.rsqrt_(),
        energies=fit.energy,
        residuals=fit.residuals,
        basis=fit.basis[:, noise_rows],
        inverses=fit.inverses[:, LEVELS, noise_rows],
        logs=labels.logs,
        warp_means=labels.means,
        constants=copy_to_device([*map(float, constants), *POWERS], weights.device),
    )
    return Arrays._make(map(_align, arrays))


def _align(tensor: Tensor) -> Tensor:
    """`tensor` or a copy of it that is contiguous and starts its allocation."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.storage_offset() else tensor
