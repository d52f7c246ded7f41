"""From any learner's scores to counts, sets and predictions, one query at a time.

It uses nothing but the scores, which also makes it the oracle for a learner's own route.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icl_cp_kernels import Sets

from .protocol import Count, Learner

ROUNDING = 1e-10  # scores this close to R_N, relative to it and to the median score, are ties

_BLOCK, _BLOCK_ELEMENTS = 128, 2**20  # candidates, and their labels, in one call of `scores`
_GRID = 256  # first candidates, evenly spaced in the angle arctan((z − centre)/spread)
_DECADES = np.logspace(0.5, 12, 24)  # further ones, toward ±∞ and toward 0
_PARTS = 4  # into which a cell is cut
_FINEST = 1e-10  # cells end up this share of the spread wide,
_PRECISION = 1e-6  # or this share of their distance from the prediction, or from the labels
_NEAR = 100  # a dip is followed while its margin is less than this many times its depth
_MAX_CANDIDATES = 20_000  # for one query: erratic scores would be refined without end


@dataclass(frozen=True)
class GenericRoute:
    """Makes a `CountingLearner` of a learner that gives only scores."""

    learner: Learner

    def scores(self, x: Tensor, labels: Tensor) -> Tensor:
        """The learner's scores, checked."""
        return _checked(self.learner.scores, x, labels)

    def signed_scores(self, x: Tensor, labels: Tensor) -> Tensor:
        """The learner's signed scores, checked."""
        if not hasattr(self.learner, "signed_scores"):
            raise TypeError(
                "bounds and distributions need a learner with a `signed_scores` method, and"
                f" {type(self.learner).__name__} has none"
            )
        return _checked(self.learner.signed_scores, x, labels)

    def mass_below(self, x: Tensor, y: Tensor, x_query: Tensor, z: Tensor, count: Count) -> Tensor:
        """float64 [m, g]. A tie or a NaN compares false, which keeps the candidate."""
        mass = torch.empty_like(z)
        for row, query in enumerate(x_query):
            weights = _weights(count.of_queries([row]), y)
            blocks = (self._ranked(*block, count) for block in _blocks(x, y, query, z[row]))
            mass[row] = torch.cat([(s[:, :-1] < tie_floor(s)).double() @ weights for s in blocks])
        return mass

    def sets_within(
        self, x: Tensor, y: Tensor, x_query: Tensor, budgets: np.ndarray, count: Count
    ) -> Sets:
        """The sets over the whole line. A prediction is the candidate with the least own score."""
        start = _first_grid(y.numpy(force=True))
        prediction, pieces = np.empty(len(x_query)), []
        for row, query in enumerate(x_query):
            own_count = count.of_queries([row])
            measure = functools.partial(self._measure, x, y, query, budgets[row], own_count)
            z, own, margins = _search(measure, *start)
            prediction[row] = z[_least(own)]
            for level, margin in enumerate(margins.T):
                pieces += [(row, level, *ends) for ends in _pieces(z, ~(margin > 0))]
        rows, levels, lower, upper = np.array(pieces).reshape(-1, 4).T
        return Sets(prediction, rows.astype(np.intp), levels.astype(np.intp), lower, upper)

    def chunk_queries(self, n: int, d: int) -> int:
        """Queries share no work here, so a chunk only paces the progress bar."""
        return 8

    def _ranked(self, tokens: Tensor, labels: Tensor, count: Count) -> Tensor:
        """The scores that this count ranks."""
        if count.side == "both":
            return self.scores(tokens, labels)
        return self.signed_scores(tokens, labels) * (1 if count.side == "upper" else -1)

    def _measure(
        self, x: Tensor, y: Tensor, query: Tensor, budgets: np.ndarray, count: Count, z: np.ndarray
    ) -> np.ndarray:
        """[g, 1 + levels] for the candidates z [g]: R_N, and its margin for each budget.

        The margin is the query's lead over the score at which the others' weight reaches the
        budget. The candidate is kept unless it is positive.
        """
        weights, limits, parts = _weights(count, y), y.new_tensor(budgets), []
        for tokens, labels in _blocks(x, y, query, y.new_tensor(z)):
            scores = self._ranked(tokens, labels, count)
            own = scores if count.side == "both" else self.scores(tokens, labels)
            others, order = scores[:, :-1].sort(dim=1)  # NaN sorts last
            reached = torch.searchsorted(weights[order].cumsum(1), limits.repeat(len(scores), 1))
            thresholds = torch.nn.functional.pad(others, (0, 1), value=torch.inf).gather(1, reached)
            parts.append(torch.cat([own[:, -1:], tie_floor(scores) - thresholds], dim=1))
        return torch.cat(parts).numpy(force=True)


def _checked(score: Callable[[Tensor, Tensor], Tensor], x: Tensor, labels: Tensor) -> Tensor:
    with torch.no_grad():
        scores = score(x, labels)
    if not isinstance(scores, Tensor) or scores.dtype != torch.float64:
        found = getattr(scores, "dtype", type(scores).__name__)
        raise TypeError(f"a learner's scores must be a float64 tensor, not {found}")
    if scores.shape != labels.shape:
        raise ValueError(
            f"a learner's scores must have the labels' shape, {list(labels.shape)},"
            f" not {list(scores.shape)}"
        )
    return scores


def _weights(count: Count, y: Tensor) -> Tensor:
    """The training tokens' weights in the count of one query."""
    weights = torch.ones_like(y) if count.weights is None else count.weights
    return weights if count.groups is None else weights * torch.eq(*count.groups)


def _blocks(x: Tensor, y: Tensor, query: Tensor, z: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """One query's tokens [N, d] and labels [candidates, N], a few candidates at a time."""
    tokens = torch.cat([x, query[None]])
    for block in z.split(min(_BLOCK, 1 + _BLOCK_ELEMENTS // len(tokens))):
        yield tokens, torch.cat([y.expand(len(block), -1), block[:, None]], dim=1)


def tie_floor(scores: Tensor) -> Tensor:
    """R_N less its rounding, [g, 1]. Only the scores below this count against the candidate."""
    size = scores.abs().nan_to_num(nan=0, posinf=0)
    return scores[:, -1:] - ROUNDING * (size[:, -1:] + size.median(dim=1, keepdim=True).values)


def _first_grid(y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Sorted candidates over the whole line, and the labels' centre and spread."""
    labels = np.unique(y)
    centre = labels[len(labels) // 2]
    distances = np.abs(labels - centre)
    spread = np.median(distances[distances > 0]) if len(labels) > 1 else abs(centre) or 1.0
    angles = np.pi * ((np.arange(_GRID) + 0.5) / _GRID - 0.5)
    with np.errstate(over="ignore"):
        bulk = centre + spread * np.concatenate([np.tan(angles), _DECADES, -_DECADES])
    # Scores may jump at 0, and a set may hold a training label alone, where scores tie.
    small = np.append(spread / _DECADES, np.nextafter(0, 1))
    known = labels[:: len(labels) // _GRID + 1]
    beside = np.nextafter(centre, [-np.inf, np.inf])
    z = np.unique(np.concatenate([bulk, -small, [0], small, known, beside]))
    return z[np.isfinite(z)], float(centre), float(spread)


def _search(
    measure: Callable[[np.ndarray], np.ndarray], z: np.ndarray, centre: float, spread: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Refine the grid z wherever it is in doubt. Returns it, with R_N and the margins on it."""
    values = measure(z)
    while len(z) < _MAX_CANDIDATES:
        best, width = _least(values[:, 0]), np.diff(z)
        distance = np.minimum(np.abs(z[1:] - z[best]), spread + np.abs(z[1:] - centre))
        coarse = width > _FINEST * spread + _PRECISION * distance
        cells = np.flatnonzero(coarse & _doubtful_cells(values[:, 1:], best))
        cuts = z[cells, None] + width[cells, None] * (np.arange(1, _PARTS) / _PARTS)
        if not len(added := np.setdiff1d(cuts, z)):
            break
        z, order = np.unique(np.concatenate([z, added]), return_index=True)
        values = np.concatenate([values, measure(added)])[order]
    return z, values[:, 0], values[:, 1:]


def _doubtful_cells(margins: np.ndarray, best: int) -> np.ndarray:
    """Which cells hold a crossing, or lie by a near miss or the prediction, [g − 1]."""
    dropped, size = margins > 0, np.abs(margins)
    crossing = dropped[1:] != dropped[:-1]
    left, middle, right = size[:-2], size[1:-1], size[2:]
    with np.errstate(invalid="ignore", over="ignore"):
        deep = middle < _NEAR * (np.maximum(left, right) - middle)
    dips = deep & (middle <= np.minimum(left, right)) & ~crossing[1:] & ~crossing[:-1]
    points = np.append(1 + np.flatnonzero(dips.any(1)), best)
    doubtful = crossing.any(1)
    # Two cells on each side, as the nearest candidate may be too close to tell a slope from.
    doubtful[np.clip(points[:, None] + np.arange(-2, 2), 0, len(doubtful) - 1)] = True
    return doubtful


def _least(own: np.ndarray) -> int:
    """The position of the smallest score, or the middle one of several."""
    own = np.where(np.isnan(own), np.inf, own)
    positions = np.flatnonzero(own == own.min())
    return int(positions[len(positions) // 2])


def _pieces(z: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Each run of kept candidates, [pieces, 2], widened until it meets the dropped ones."""
    starts, stops = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2).T
    lower = np.append(-np.inf, np.nextafter(z, np.inf))[starts]
    upper = np.append(np.nextafter(z, -np.inf), np.inf)[stops]
    return np.column_stack([lower, upper]) + 0.0  # no −0
