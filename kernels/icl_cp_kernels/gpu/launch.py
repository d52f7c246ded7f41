"""Allocate the buffers of layout.py and launch the kernels, on the tensors' device and stream.

Nothing here synchronises. A short call is bound by this code, so it makes no tensor operation
that it can avoid.
"""

import functools
from collections.abc import Callable, Hashable, Iterator

import torch
from torch import Tensor

from ..problem import Problem, choose_dtype
from ..triton_launch import WARP_SIZE, Arguments, Launch, divide_up
from . import layout
from .coefficients import coefficients_kernel
from .count import count_below_threshold, count_kernel
from .interpolation import interpolation_kernel
from .network import compute_readout
from .settings import NODES, PART, SEGMENT, TILE, Settings, choose_settings
from .summary import MAX_SPLITS, MOMENT_COUNT, moments_kernel, summary_kernel

_CONTEXT_ELEMENTS = 2**27  # for each chunk of tasks
_SEGMENT_ELEMENTS = 2**27  # for each chunk of segments
_SUMMARY_WARPS = 8
_MIN_SUMMARY_SPLIT = 1024  # tokens: enough to outweigh two more launches
_MIN_COUNT_SPLIT = 256  # tokens: enough to outweigh computing the Chebyshev polynomials again
_COUNT_PROGRAMS = 2**13  # with fewer, the count splits the tokens

_TOKEN_PADDING = layout.TOKEN_PADDING.value
_STATISTIC_COUNT = layout.STATISTIC_COUNT.value
_PREAMBLE_ROWS = layout.PREAMBLE_ROWS.value
_WEIGHT_CHECK_COUNT = layout.WEIGHT_CHECK_COUNT.value

_INPUT_NAMES = ("x_ptr", "y_ptr", "x_query_ptr", "z_ptr", "w_pv_ptr", "w_kq_ptr")
_STRIDE_NAMES = (
    *("x_task_stride", "x_token_stride", "x_column_stride"),
    *("y_task_stride", "y_token_stride"),
    *("x_query_task_stride", "x_query_stride", "x_query_column_stride"),
    *("z_task_stride", "z_query_stride", "z_candidate_stride"),
    *("pv_layer_stride", "pv_head_stride", "pv_row_stride", "pv_column_stride"),
    *("kq_layer_stride", "kq_head_stride", "kq_row_stride", "kq_column_stride"),
)


def compute_ranks(
    problem: Problem,
    nonfinite_flag: Tensor | None = None,
    settings: Settings | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return int32 ranks [tasks, m, g].

    Args:
        problem: its tensors may be of several types. A candidate that is affected by a value that
            is not finite gets rank 1.
        nonfinite_flag: an int32 that the device can write, and sets to 1 on such a value.
        settings: in place of `choose_settings`.
        out: a contiguous tensor for the result.
    """
    if out is None:
        out = problem.z.new_empty(problem.z.shape, dtype=torch.int32)
    plan_launches = functools.partial(plan_rank_launches, nonfinite_flag=nonfinite_flag)
    _run_in_chunks(plan_launches, out, problem, settings)
    return out


def compute_coefficients(problem: Problem) -> Tensor:
    """Return c, [tasks, m, g, d+1]."""
    out = problem.z.new_empty((*problem.z.shape, problem.x.shape[-1] + 1))
    _run_in_chunks(plan_coefficient_launches, out, problem, None)
    return out


def _run_in_chunks(
    plan_launches: Callable[[Tensor, Problem, Settings], Iterator[Launch]],
    out: Tensor,
    problem: Problem,
    settings: Settings | None,
) -> None:
    task_count, n, d = problem.x.shape
    is_short_grid = problem.z.shape[-1] <= WARP_SIZE
    settings = settings or choose_settings(d, choose_dtype(_get_dtypes(problem)), is_short_grid)
    size = settings.size
    chunk_size = max(1, _CONTEXT_ELEMENTS // (size * (n + _TOKEN_PADDING + 2 * size)))
    with torch.cuda.device_of(out):
        for start in range(0, task_count, chunk_size):
            chunk = problem.tasks(start, start + chunk_size)
            chunk_out = out if chunk is problem else out[start : start + chunk_size]
            for launch in plan_launches(chunk_out, chunk, settings):
                launch.run()


def plan_rank_launches(
    out: Tensor, problem: Problem, settings: Settings, nonfinite_flag: Tensor | None = None
) -> Iterator[Launch]:
    """Yield the launches that write ranks to `out`. Run each before asking for the next."""
    arguments = _collect_arguments(problem, settings)
    variant = out.device, _get_dtypes(problem), settings
    yield from _plan_summary_launches(arguments, variant)

    task_count, m, g = problem.z.shape
    n, size = arguments["n"], arguments["size"]
    segment_count = task_count * m * divide_up(g, SEGMENT)
    length = min(g, SEGMENT)
    record_size = layout.SLOPES.value + NODES * size
    segment_stride = _PREAMBLE_ROWS * size + divide_up(length, PART) * record_size
    chunk_size = min(segment_count, max(1, _SEGMENT_ELEMENTS // segment_stride))
    block_count = divide_up(length, settings.candidate_block)
    max_splits = max(1, _COUNT_PROGRAMS // (segment_count * block_count))
    split_size = _choose_split_size(n, max_splits, _MIN_COUNT_SPLIT)
    split_count = divide_up(n, split_size)
    arguments |= {
        "ranks_ptr": out,
        "segments_ptr": arguments["tokens_ptr"].new_empty((chunk_size, segment_stride)),
        "segment_stride": segment_stride,
        "nonfinite_flag_ptr": out if nonfinite_flag is None else nonfinite_flag,
        "report_nonfinite": int(nonfinite_flag is not None),
        "count_split_size": split_size,
        "initialize_ranks": int(split_count > 1),
    }
    network_options = variant, settings.network_warps, settings.network_registers
    for first_segment in range(0, segment_count, chunk_size):
        arguments["first_segment"] = first_segment
        program_count = min(chunk_size, segment_count - first_segment)
        yield Launch(interpolation_kernel, (program_count, 1, 1), arguments, *network_options)
        if g > NODES:
            grid = program_count, block_count, split_count
            yield Launch(
                count_kernel, grid, arguments, (variant, arguments["D"]), settings.count_warps
            )


def plan_coefficient_launches(
    out: Tensor, problem: Problem, settings: Settings
) -> Iterator[Launch]:
    """Yield the launches that write c to `out`. Run each before asking for the next."""
    arguments = _collect_arguments(problem, settings)
    variant = out.device, _get_dtypes(problem), settings
    yield from _plan_summary_launches(arguments, variant)
    query_count = out.shape[0] * out.shape[1]
    arguments["coefficients_ptr"] = out
    arguments["preamble_ptr"] = out.new_empty((query_count, _PREAMBLE_ROWS, settings.size))
    network_options = variant, settings.network_warps, settings.network_registers
    yield Launch(coefficients_kernel, (query_count, 1, 1), arguments, *network_options)


def _plan_summary_launches(arguments: Arguments, variant: Hashable) -> Iterator[Launch]:
    """Add the context's buffers to `arguments`, and yield the launches that fill them."""
    x, size = arguments["x_ptr"], arguments["size"]
    task_count, n, _ = x.shape
    tile_count = size // TILE
    split_size = _choose_split_size(n, MAX_SPLITS.value, _MIN_SUMMARY_SPLIT)
    split_count = divide_up(n, split_size)
    weight_count = 2 * arguments["layers"] * arguments["heads"] * size * size
    statistics = x.new_empty((task_count, _STATISTIC_COUNT, size), dtype=torch.float64)
    split_gram = x.new_empty((task_count, split_count, size, size), dtype=arguments["dtype"])
    arguments |= {
        "statistics_ptr": statistics,
        "moments_ptr": statistics,  # a placeholder of the right type
        "tokens_ptr": split_gram.new_empty((task_count, arguments["padded_n"], size)),
        "weights_ptr": split_gram.new_empty(_WEIGHT_CHECK_COUNT + weight_count),
        "split_gram_ptr": split_gram,
        "summary_split_size": split_size,
    }
    if split_count > 1:
        grid = task_count, tile_count, split_count
        arguments["moments_ptr"] = statistics.new_empty((*grid, MOMENT_COUNT.value, TILE))
        yield Launch(moments_kernel, grid, arguments, variant, _SUMMARY_WARPS)
    grid = task_count + 1, tile_count * tile_count, split_count
    yield Launch(summary_kernel, grid, arguments, variant, _SUMMARY_WARPS)
    arguments["gram_ptr"] = split_gram.sum(1) if split_count > 1 else split_gram


def _get_dtypes(problem: Problem) -> tuple[torch.dtype, ...]:
    return tuple([tensor.dtype for tensor in problem[:6]])


def _choose_split_size(n: int, max_splits: int, min_size: int) -> int:
    return max(min_size, divide_up(n, max_splits * _TOKEN_PADDING) * _TOKEN_PADDING)


def _collect_arguments(problem: Problem, settings: Settings) -> Arguments:
    """The inputs, sizes and options, under the names in the kernels' signatures."""
    _, n, d = problem.x.shape
    _, m, g = problem.z.shape
    layers, heads, _, _ = problem.w_pv.shape
    size = settings.size
    arguments: Arguments = dict(zip(_INPUT_NAMES, problem[:6], strict=True))
    strides = (stride for tensor in problem[:6] for stride in tensor.stride())
    arguments.update(zip(_STRIDE_NAMES, strides, strict=True))
    arguments.update(
        dtype=choose_dtype(_get_dtypes(problem)),
        n=n,
        padded_n=divide_up(n, _TOKEN_PADDING) * _TOKEN_PADDING,
        d=d,
        m=m,
        g=g,
        size=size,
        layers=layers,
        heads=heads,
        probe=int(problem.probe),
        standardize_x=int(problem.standardize_x),
        standardize_y=int(problem.standardize_y),
        D=d,
        SIZE=settings.size,
        WIDTH=settings.width,
        READOUT=settings.readout_function or compute_readout,
        NODE_BLOCK=settings.node_block,
        DIRECT_TOKEN_BLOCK=settings.direct_token_block,
        CANDIDATE_BLOCK=settings.candidate_block,
        TOKEN_BLOCK=settings.token_block,
        COUNT=settings.count_function or count_below_threshold,
    )
    return arguments
