"""The gated learner's Triton back end: one kernel launch for a batch's counts, or for its sets."""

import torch
from torch import Tensor

from ..batch import Batch
from .launch import plan_counts_launch, plan_sets_launch


def masses(batch: Batch, z: Tensor) -> Tensor:
    """The weight of the training tokens whose scores are below R_N, for z [queries, g]."""
    if not z.numel():
        return z.new_empty(z.shape)
    launch = plan_counts_launch(batch, z)
    with torch.cuda.device_of(z):
        launch.run()
    return launch.arguments["counts_ptr"]


def pieces(batch: Batch, grid: Tensor, centres: Tensor, budgets: Tensor) -> Tensor:
    """The ends of each set, [queries, levels, MAX_PIECES, 2], with NaN where there are no more."""
    launch = plan_sets_launch(batch, grid, centres, budgets)
    with torch.cuda.device_of(grid):
        launch.run()
    return launch.arguments["ends_ptr"]
