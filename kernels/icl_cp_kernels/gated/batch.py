"""Sort the queries by frame, and fit many frames at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..grouping import group_equal_rows
from ..problem import Groups
from ..transfers import copy_to_device
from . import heads
from .fit import Border, Fit
from .heads import Parameters
from .labels import Labels
from .scales import Scales, choose_scales, count_repeats, rebase

# Numbers held at a time: few enough on a CPU to stay in its cache. A GPU searches a set with one
# program, so it needs thousands of queries at a time.
_ELEMENTS = {"cpu": 2**20, "cuda": 2**28}
_MAX_DEVICE_MEMORY_FRACTION = 1 / 16


class Bordered(NamedTuple):
    """Some queries, in a grid of f frames × m places, not all of which are taken."""

    rows: Tensor  # [queries]: their positions in the call
    slots: Tensor  # [queries]: and in the flattened grid
    fit: Fit
    border: Border


class Batch(NamedTuple):
    """What a back end needs to score the queries in `slots`."""

    slots: Tensor
    fit: Fit
    border: Border
    bias: Tensor  # [f, warps, H]: log prior − log_det/2
    labels: Labels
    side: int  # 0 ranks |S|, and ±1 ranks ±S
    weights: Tensor | None  # [n]
    groups: Groups | None = None  # [n] and [queries]: only a query's own group counts


class Placed(NamedTuple):
    """`Bordered`, before any fit."""

    rows: Tensor
    slots: Tensor
    views: Tensor  # [2, f, m, d]

    @property
    def frames(self) -> Tensor:
        return self.slots // self.views.shape[2]


class Frames(NamedTuple):
    firsts: np.ndarray  # [f]: the position of one query in each
    views: Tensor  # [2, f, n, d]: of the training rows
    queries: Iterator[Placed]


def border_queries(
    x: Tensor, targets: Tensor, x_query: Tensor, parameters: Parameters, dense: bool
) -> Iterator[Bordered]:
    """Every query once, with the heads fitted to the centred targets [k, n] in its frame.

    `dense` leaves room for the caller to ask for `Fit.weights`. Use each item before taking the
    next.
    """
    n, d = x.shape
    # Before rebasing, which may round two rows into one, depending on which row comes first.
    repeats = count_repeats(x.numpy(force=True), x_query.numpy(force=True))
    columns = heads.columns_with_heads(n + 1, d)
    count = (heads.BASES + columns) * len(heads.PENALTIES)
    frame_size = n * (count * (len(targets) + heads.COLUMN_FEATURES) + n + 4 * d)
    query_size = 24 * count + 8 * min(n, 1024) + 4 * d + (2 * count * n if dense else 0)
    for firsts, views, queries in sort_by_frame(x, x_query, frame_size, query_size, repeats):
        fit = Fit(views, targets, parameters, columns)
        fit.log_det += heads.repeats_charge(targets.new_tensor(repeats[firsts]), count)
        del views
        for rows, slots, of_queries in queries:
            yield Bordered(rows, slots, fit, fit.border(of_queries))
        vars(fit).clear()  # the caller still holds it while the next one is made


def sort_by_frame(
    x: Tensor,
    x_query: Tensor,
    frame_size: int,
    query_size: int,
    *keys: np.ndarray,
    sparing: bool = False,
) -> Iterator[Frames]:
    """As many frames and queries at a time as there is room for, if each takes so many numbers.

    Queries share a frame if they have the same scales, and the same values of `keys`, each [m].
    `sparing` is that of `choose_scales`.
    """
    rows, queries = rebase(x.numpy(force=True), x_query.numpy(force=True))
    scales = choose_scales(rows, queries, sparing)
    room = _get_capacity(x.device)

    def moved(array: np.ndarray) -> Tensor:
        return copy_to_device(array, x.device)

    def place(places: np.ndarray, chosen: Scales) -> Iterator[Placed]:
        step = max(1, room // (query_size * len(places)))
        for part in np.split(places, range(step, places.shape[1], step), axis=1):
            slots = np.flatnonzero(part >= 0)
            views = chosen.views(queries[np.where(part >= 0, part, places[:, :1])])
            yield Placed(moved(part.ravel()[slots]), moved(slots), moved(views))

    frames = group_equal_rows(np.column_stack([*scales, *keys]))
    for places in _grids(frames, max(1, room // frame_size)):
        chosen = Scales(*(field[places[:, 0]] for field in scales))
        yield Frames(places[:, 0], moved(chosen.views(rows[None])), place(places, chosen))


def _get_capacity(device: torch.device) -> int:
    """The float64 numbers that a batch may hold."""
    if device.type != "cuda":
        return _ELEMENTS["cpu"]
    total_elements = torch.cuda.get_device_properties(device).total_memory // 8
    return min(_ELEMENTS["cuda"], int(total_elements * _MAX_DEVICE_MEMORY_FRACTION))


def _grids(groups: list[np.ndarray], most: int) -> Iterator[np.ndarray]:
    """Groups of like size, at most `most` at a time, as the rows of an array padded with −1."""
    groups, start = sorted(groups, key=len, reverse=True), 0
    while start < len(groups):
        width = len(groups[start])
        alike = [rows for rows in groups[start : start + most] if width <= 2 * len(rows) + 4]
        grid = np.full((len(alike), width), -1)
        for line, rows in zip(grid, alike, strict=True):
            line[: len(rows)] = rows
        start += len(alike)
        yield grid
