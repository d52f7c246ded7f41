"""Tile sizes of the LSA's Triton kernels, as plain functions of the shape."""

import functools
from typing import Any, NamedTuple

import torch

from ..triton_launch import INTERPRETED, WARP_SIZE

MAX_FUSED_D = 64
SEGMENT, PART, NODES = 1024, 256, 16  # candidates: see layout.py
TILE = 16  # rows of a square tile of `summary_kernel`


class Settings(NamedTuple):
    """Compile-time constants.

    Attributes:
        width: the side of a matrix's square block, a power of two.
        size: the length of a token and of a matrix row in memory: `width`, and TILE more if the
            matrix has a border.
        node_block: nodes that a program runs through the network at a time.
        network_warps: warps in such a program.
        candidate_block: candidates in a program of `count_kernel`, at most PART.
        token_block: tokens in a step of `count_kernel`, at most `layout.TOKEN_PADDING`.
        count_warps: warps in a program of `count_kernel`.
        network_registers: the limit for each thread of a program that runs the network.
        direct_token_block: tokens in a step of such a program's own count.
        readout_function, count_function: device functions that a benchmark runs in place of
            `compute_readout` and `count_below_threshold`.
    """

    width: int
    size: int
    node_block: int
    network_warps: int
    candidate_block: int
    token_block: int
    count_warps: int = 1
    network_registers: int = 255
    direct_token_block: int = 32
    readout_function: Any = None
    count_function: Any = None


# Chosen by what the compiler reports (instructions, registers, spills), not by timing.
TABLE = (
    Settings(width=16, size=16, node_block=4, network_warps=2, candidate_block=256, token_block=4),
    Settings(width=16, size=32, node_block=1, network_warps=2, candidate_block=256, token_block=2),
    Settings(width=32, size=32, node_block=1, network_warps=8, candidate_block=128, token_block=1),
    Settings(width=32, size=48, node_block=1, network_warps=8, candidate_block=128, token_block=1),
    Settings(width=64, size=64, node_block=1, network_warps=8, candidate_block=64, token_block=1),
    Settings(width=64, size=80, node_block=1, network_warps=8, candidate_block=64, token_block=1),
)


def get_device_settings(d: int, dtype: torch.dtype) -> Settings:
    """What a GPU runs for d inputs."""
    settings = next(row for row in TABLE if d < row.width + (row.size > row.width))
    if dtype == torch.float64:  # a number takes two registers
        return settings._replace(
            network_warps=max(settings.node_block, settings.network_warps),
            candidate_block=max(WARP_SIZE, settings.candidate_block // 4),
            token_block=1,
        )
    return settings


@functools.cache
def choose_settings(d: int, dtype: torch.dtype, is_short_grid: bool) -> Settings:
    """The settings for a call. A short grid has at most one candidate for each thread of a warp."""
    settings = get_device_settings(d, dtype)
    if INTERPRETED:  # its time follows the number of operations, not their size
        return settings._replace(node_block=NODES, candidate_block=PART, token_block=64)
    return settings._replace(candidate_block=WARP_SIZE) if is_short_grid else settings
