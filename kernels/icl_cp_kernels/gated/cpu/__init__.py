"""The gated learner's Numba back end: gate, scores, counts and the search of the line."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...cpu.lanes import device, kernel, padded
from ...cpu.matrices import Array
from ...threads import run_in_threads
from ..batch import Batch
from ..heads import suspect_share
from ..tolerances import MAX_PIECES
from .counting import split, tie_floor
from .gate import begin_query, weigh
from .scores import score
from .search import find_set
from .state import GATHERED, TILE, TILE_NUMBER, TILE_ROW, Query, Task, Work, allocate


def masses(batch: Batch, z: Tensor) -> Tensor:
    """The weight of the training tokens whose scores are below R_N, for z [queries, g]."""
    out = np.empty(z.shape)
    _run(_masses, batch, z.shape[1], z.contiguous().numpy(), out)
    return torch.from_numpy(out)


def pieces(batch: Batch, grid: Tensor, centres: Tensor, budgets: Tensor) -> Tensor:
    """The ends of each set, [queries, levels, pieces, 2], with NaN where there are no more."""
    out = np.full((*budgets.shape, MAX_PIECES, 2), np.nan)
    arrays = (tensor.contiguous().numpy() for tensor in (grid, centres, budgets))
    _run(_pieces, batch, 32 * budgets.shape[1], *arrays, out)
    return torch.from_numpy(out)


def _run(compiled: Callable[..., None], batch: Batch, candidates: int, *arrays: Array) -> None:
    """Each of `arrays` has a row for each query, and `compiled` writes to the last."""
    queries, slots = _queries(batch), batch.slots.numpy()
    if batch.groups is None:
        _run_task(compiled, _task(batch), queries, candidates, slots, *arrays)
        return
    training_groups, query_groups = batch.groups
    for group in query_groups.unique():
        in_group = (training_groups == group).double()
        weights = in_group if batch.weights is None else in_group * batch.weights
        selected = (query_groups == group).numpy()
        parts = [array[selected] for array in (slots, *arrays)]
        _run_task(compiled, _task(batch._replace(weights=weights)), queries, candidates, *parts)
        arrays[-1][selected] = parts[-1]


def _run_task(
    compiled: Callable[..., None], task: Task, queries: Query, candidates: int, *arrays: Array
) -> None:
    def work(start: int, stop: int) -> None:
        compiled(task, queries, allocate(task), *(array[start:stop] for array in arrays))

    run_in_threads(work, len(arrays[0]), candidates * 400.0 * (task.n + task.heads))


def _task(batch: Batch) -> Task:
    labels, parameters = batch.labels, batch.fit.parameters
    n, logs = len(labels.logs), labels.logs.numpy()
    rows = np.zeros((2, padded(n)))
    rows[0, :n], rows[1, :n] = 1 if batch.weights is None else batch.weights.numpy(), logs
    ordered = np.sort(logs)
    tails = np.append(ordered[::-1].cumsum()[::-1], 0)
    arrays = rows[:1], rows[1:], ordered, tails, labels.means.numpy()
    summary = labels.top, labels.span, labels.middle, labels.negatives, labels.zeros, labels.lone
    numbers = suspect_share(n + 1), *map(float, parameters.of_scores(n + 1))
    shape = batch.bias.shape[-1], batch.fit.starts
    return Task._make([n, *shape, batch.side, rows[0].sum(), *arrays, *summary, *numbers])


def _queries(batch: Batch) -> Query:
    fit, border, heads = batch.fit, batch.border, batch.bias.shape[-1]
    spare = padded(heads + 1) - heads
    tensors = (
        fit.residuals.flatten(1, 2),
        fit.diagonal,
        pad(fit.energy, (0, spare), value=1),
        pad(batch.bias, (0, spare), value=-torch.inf),
        fit.updates.flatten(1, 2),
        fit.basis,
        fit.inverses,
        pad(border.mean, (0, spare)),
        pad(border.variance, (0, spare - 1), value=1)[:, :, None],
        border.loadings,
        border.features,
    )
    return Query._make(tensor.contiguous().numpy() for tensor in tensors)


@device
def _select(every: Query, work: Work, slot: int) -> Query:
    frame, row = divmod(slot, every.mean.shape[1])
    first = row - row % TILE
    work.place[TILE_NUMBER], work.place[TILE_ROW] = 1 + slot - row % TILE, row % TILE
    work.place[GATHERED] = -1
    query = Query(
        every.residuals[frame],
        every.diagonal[frame],
        every.energy[frame],
        every.bias[frame],
        every.updates[frame],
        every.basis[frame],
        every.inverses[frame],
        every.mean[frame, row],
        every.variance[frame, row],
        every.loadings[frame, row],
        every.features[frame][first : first + TILE],
    )
    begin_query(query, work)
    return query


@kernel
def _masses(task: Task, every: Query, work: Work, slots: Array, z: Array, out: Array) -> None:
    for index in range(len(slots)):
        query = _select(every, work, slots[index])
        for k in range(z.shape[1]):
            own = score(task, query, work, weigh(task, query, work, z[index, k]), z[index, k])[0]
            out[index, k] = split(task, work, tie_floor(own))[0]


@kernel
def _pieces(
    task: Task,
    every: Query,
    work: Work,
    slots: Array,
    grid: Array,
    centres: Array,
    budgets: Array,
    out: Array,
) -> None:
    for index in range(len(slots)):
        query = _select(every, work, slots[index])
        for level in range(budgets.shape[1]):
            budget = budgets[index, level]
            find_set(task, query, work, budget, grid[index], centres[index], out[index, level])
