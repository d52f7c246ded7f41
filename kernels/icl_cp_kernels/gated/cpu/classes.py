"""Every token's score for each candidate class, and the count. `../classes.py` has the formulas.

The *start* is the state in which the query's label is all zeros, and it belongs to no class.
Candidate c changes little of that: token i's output c grows by its *pull*, that output's weight in
the distance falls, and the query joins class c. So a token's logits for its own class and for c are
quick to update. The others hardly move, and bounds on that settle most comparisons with R_N. Only
the rest need a pass over all classes.

Lanes run across the classes, or across the candidates.
"""

from typing import Any, NamedTuple

import numpy as np

from ...cpu.lanes import (
    WIDTH,
    bits_below,
    device,
    fma,
    if_below,
    join,
    kernel,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    padded,
    ramp,
    splat,
    store,
    subroutine,
)
from ...cpu.matrices import Array, multiply, scratch
from ...threads import run_in_threads
from .counting import tie_floor
from .elementary import exp

OUTPUT, BEND, DISTANCE, PRIOR = 3.5, 2.2, 1.4, 0.3

_TILE = 16  # tokens whose distances are found together
_ROUNDING = 1e-12  # of a sum of shares, less one of them


class Training(NamedTuple):
    labels: Array  # [n]
    counts: Array  # [K]
    weights: Array  # [n]
    groups: Array  # [n]
    residuals: Array  # [f, n, L, K]
    diagonal: Array  # [f, L, n]


class Queries(NamedTuple):
    """`class_heads.Pairs` explains most of these."""

    groups: Array  # [p]
    frames: Array  # [p]
    heads: Array  # [p]
    chosen: Array  # [p, K]
    means: Array  # [p, K]
    variance: Array  # [p]
    weights: Array  # [p, n]: w


class _Work(NamedTuple):
    """Of the start. The query is the last token, and also a centre after those of the K classes."""

    outputs: Array  # [N, K + 1]
    pulls: Array  # [N]
    centres: Array  # [K + 1, K + 1]
    turned: Array  # [K, K + 1]: their transpose
    weighted: Array  # [_TILE, K + 1]: some tokens' outputs times their weights
    distances: Array  # [_TILE, K + 1]: weighted and squared, from some tokens to each centre
    least: Array  # [3, K + 1]: the ends of the ranges that `_bound_changes` finds
    most: Array
    of_classes: Array


# The rows of `of_classes`, whose column k is for class k, or for candidate k.
(
    _COUNT,  # of the training tokens
    _STEP,  # 1/(count + 1)
    _WEIGHT,  # of output k in the distance
    _JOINED_WEIGHT,  # and with the query in class k
    _PRIOR,
    _JOINED_PRIOR,
    _LEFT_PRIOR,  # with one token fewer
    _PULL,  # the class's mean
    _DIAGONAL,  # the centre's output k
    _LENGTH,  # the centre's distance from 0
    _APART,  # its distance from the query, once that is in the class
    _FLOOR,  # scores below this count
    _MASS,
    _LOGITS,  # these four hold one token's values
    _SHARES,
    _LIMIT,
    _ROOM,
    _ROWS,
) = range(18)


def masses_and_scores(training: Training, queries: Queries) -> Array:
    """[2, p, K]: the weight of the scores below R_N, and R_N, where the candidate is `chosen`."""
    (count, classes), tokens = queries.means.shape, len(training.labels) + 1
    out, counts = np.empty((2, count, classes)), training.counts
    shapes = [(rows, classes + 1) for rows in (classes + 1, classes, _TILE, _TILE, 3, 3, _ROWS)]

    def run(start: int, stop: int) -> None:
        work = _Work(*scratch(np.float64, (tokens, classes + 1), (tokens,), *shapes))
        of_classes = work.of_classes[:, :classes]
        of_classes[_COUNT], of_classes[_STEP] = counts, 1 / (counts + 1)
        of_classes[[_WEIGHT, _JOINED_WEIGHT]] = DISTANCE * tokens / np.add.outer([1, 2], counts)
        with np.errstate(divide="ignore"):
            priors = PRIOR * np.log(np.add.outer([0, 1, -1], counts))
        of_classes[[_PRIOR, _JOINED_PRIOR, _LEFT_PRIOR]] = priors
        _rank(training, queries, work, start, stop, out)

    run_in_threads(run, count, 2.0 * tokens * padded(classes) * (classes + 200))
    return out


@kernel
def _rank(
    training: Training, queries: Queries, work: _Work, start: int, stop: int, out: Array
) -> None:
    n, classes = len(training.labels), len(training.counts)
    for query in range(start, stop):
        _leave_out(training, queries, work, query)
        _bound_changes(work)
        _measure(work, n, 1)
        for candidate in range(classes):
            out[1, query, candidate] = own = _query_score(work, n, candidate)
            is_chosen = queries.chosen[query, candidate]
            work.of_classes[_FLOOR, candidate] = tie_floor(own) if is_chosen else -np.inf
            work.of_classes[_MASS, candidate] = 0
        for i in range(n):
            if i % _TILE == 0:
                _measure(work, i, min(_TILE, n - i))
            if training.groups[i] == queries.groups[query]:
                _count(work, i, training.labels[i], training.weights[i])
        for candidate in range(classes):
            out[0, query, candidate] = work.of_classes[_MASS, candidate]


@subroutine
def _leave_out(training: Training, queries: Queries, work: _Work, query: int) -> None:
    """The start's outputs and centres, from the errors (Ag)ᵢ/Aᵢᵢ in the terms of `fit.py`."""
    n, classes = len(training.labels), len(training.counts)
    frame, head, precision = (
        queries.frames[query],
        queries.heads[query],
        1 / queries.variance[query],
    )
    outputs, centres, of_classes = work.outputs, work.centres, work.of_classes
    for k in range(classes):
        outputs[n, k] = centres[classes, k] = queries.means[query, k]
        of_classes[_PULL, k] = 0
        for j in range(0, classes, WIDTH):
            store(centres, k, j, splat(centres, 0))
    for i in range(n):
        w, label = queries.weights[query, i], training.labels[i]
        inverse = 1 / (training.diagonal[frame, head, i] + w * w * precision)
        work.pulls[i] = pull = w * precision * inverse
        share, residuals = 1 / training.counts[label], training.residuals[frame, i, head]
        of_classes[_PULL, label] += share * pull
        for k in range(classes):
            outputs[i, k] = (k == label) - residuals[k] * inverse - outputs[n, k] * pull
            centres[label, k] += share * outputs[i, k]
    for k in range(classes + 1):
        length = 0.0
        for output in range(classes):
            work.turned[output, k] = centres[k, output]
            length += of_classes[_WEIGHT, output] * centres[k, output] ** 2
        of_classes[_LENGTH, k], of_classes[_DIAGONAL, k] = length, centres[k, k]


@subroutine
def _measure(work: _Work, first: int, tokens: int) -> None:
    """Fill `distances` for so many tokens."""
    classes, distances = len(work.turned), work.distances
    for row in range(tokens):
        for j in range(0, classes, WIDTH):
            weighted = load(work.outputs, first + row, j) * load(work.of_classes, _WEIGHT, j)
            store(work.weighted, row, j, weighted)
    multiply(distances, work.weighted, work.turned, tokens, classes, classes + 1, False)
    for row in range(tokens):
        squares = splat(distances, 0)
        for j in range(0, classes, WIDTH):
            squares = fma(load(work.weighted, row, j), load(work.outputs, first + row, j), squares)
        length = lane_sum(squares)
        for j in range(0, classes + 1, WIDTH):
            lengths = load(work.of_classes, _LENGTH, j) + length
            store(distances, row, j, fma(load(distances, row, j), -2.0, lengths))


@device
def _bound_changes(work: _Work) -> None:
    """A candidate adds f·by_output + pull·by_pull + constant to a token's logit for another class.

    That leaves out a term that all classes share. Find the ranges of those three, by candidate.
    """
    classes, of_classes = len(work.turned), work.of_classes
    work.least[:], work.most[:] = np.inf, -np.inf
    for j in range(0, classes, WIDTH):
        weight, joined_weight = load(of_classes, _WEIGHT, j), load(of_classes, _JOINED_WEIGHT, j)
        for k in range(classes):
            centre = load(work.centres, k, j)
            moved = centre + of_classes[_PULL, k]
            before, after = weight * centre, joined_weight * moved
            terms = (after - before) * 2.0, after * 2.0, before * centre - after * moved
            for row in range(3):
                least, most = load(work.least, row, j), load(work.most, row, j)
                store(work.least, row, j, minimum(least, _at(j, k, np.inf, terms[row])))
                store(work.most, row, j, maximum(most, _at(j, k, -np.inf, terms[row])))


@device
def _query_score(work: _Work, n: int, candidate: int) -> float:
    of_classes, output = work.of_classes, work.outputs[n, candidate]
    weights = of_classes[_WEIGHT, candidate], of_classes[_JOINED_WEIGHT, candidate]
    gap, pull = output - of_classes[_DIAGONAL, candidate], -of_classes[_PULL, candidate]
    of_classes[_APART, candidate] = _moved(work.distances[0, candidate], gap, pull, weights)
    own = _logit(output, of_classes[_APART, candidate], of_classes[_PRIOR, candidate])
    return _log_sum_of_others(work, n, 0, candidate, candidate) - own


@device
def _count(work: _Work, i: int, label: int, weight: float) -> None:
    """Add the token's weight to the mass of each candidate whose floor is above its score."""
    classes, row, of_classes = len(work.turned), i % _TILE, work.of_classes
    for j in range(0, classes, WIDTH):
        output, distance = load(work.outputs, i, j), load(work.distances, row, j)
        logits = _logit(output, distance, load(of_classes, _PRIOR, j))
        store(of_classes, _SHARES, j, _at(j, label, -np.inf, logits))
    top, total = _exponentiate(of_classes, _SHARES, classes)

    for j in range(0, classes, WIDTH):
        # The score is below the floor if the other classes' exp(logit − limit) sum to under 1.
        own, joined = _moved_logits(work, i, label, j)
        limit = join(own + load(of_classes, _FLOOR, j), -np.inf, classes - j)
        room = -_capped_exp(joined - limit) + 1.0
        least, most = _change_in_others(work, i, j)
        rest = -load(of_classes, _SHARES, j) + total
        low = maximum(rest - _ROUNDING, 0.0) * _capped_exp(least + top - limit)
        high = (rest + _ROUNDING) * _capped_exp(most + top - limit)
        store(of_classes, _MASS, j, load(of_classes, _MASS, j) + if_below(high, room, weight, 0.0))
        in_doubt = bits_below(low, room) & ~bits_below(high, room)
        if in_doubt:
            store(of_classes, _LIMIT, j, limit)
            store(of_classes, _ROOM, j, room)
            _settle(work, i, label, weight, j, in_doubt)


@subroutine
def _settle(work: _Work, i: int, label: int, weight: float, j: int, in_doubt: int) -> None:
    """Count exactly, for the candidates from j on whose bits are set."""
    for candidate in range(j, j + WIDTH):
        if in_doubt >> (candidate - j) & 1:
            others = _log_sum_of_others(work, i, i % _TILE, label, candidate)
            limit, room = work.of_classes[_LIMIT, candidate], work.of_classes[_ROOM, candidate]
            work.of_classes[_MASS, candidate] += weight * (np.exp(others - limit) < room)


@device
def _moved_logits(work: _Work, i: int, label: int, j: int) -> tuple[Any, Any]:
    """For each candidate from j on: the token's own logit, and that class's if it is another."""
    query, distances, of_classes = len(work.turned), work.distances, work.of_classes
    row, output, pull = i % _TILE, load(work.outputs, i, j), splat(distances, work.pulls[i])
    weights = load(of_classes, _WEIGHT, j), load(of_classes, _JOINED_WEIGHT, j)
    gap, pull_gap = output - load(of_classes, _DIAGONAL, j), pull - load(of_classes, _PULL, j)
    to_centre = _moved(load(distances, row, j), gap, pull_gap, weights)
    gap = output - load(work.centres, query, j)
    to_query = _moved(splat(pull, distances[row, query]), gap, pull, weights)
    # The query draws the centre a step towards it. Stewart's theorem gives the distance from there.
    step = load(of_classes, _STEP, j)
    to_joined = (to_centre - step * load(of_classes, _APART, j)) * (-step + 1.0) + step * to_query
    joined = _logit(output + pull, to_joined, load(of_classes, _JOINED_PRIOR, j))

    # Without the token, its own class has one fewer, and a centre that lies farther from it.
    count = of_classes[_COUNT, label]
    beside_query = _logit(
        output + pull, to_joined * (1 + 1 / count) ** 2, of_classes[_PRIOR, label]
    )
    gap, pull_gap = output - load(work.centres, label, j), pull - of_classes[_PULL, label]
    to_own = _moved(splat(pull, distances[row, label]), gap, pull_gap, weights)
    stretch, own_output = count / max(count - 1, 1), splat(pull, work.outputs[i, label])
    own = _logit(own_output, to_own * stretch**2, of_classes[_LEFT_PRIOR, label])
    return _at(j, label, beside_query, own), _at(j, label, -np.inf, joined)


@device
def _change_in_others(work: _Work, i: int, j: int) -> tuple[Any, Any]:
    """For each candidate from j on, the least and most that it adds to any other logit."""
    of_classes, output = work.of_classes, load(work.outputs, i, j)
    pull = splat(output, work.pulls[i])
    weights = load(of_classes, _WEIGHT, j), load(of_classes, _JOINED_WEIGHT, j)
    least = most = -_moved(splat(output, 0), output, pull, weights)  # the term that all share
    factors = output, pull, splat(output, 1)
    for row in range(3):
        one, other = factors[row] * load(work.least, row, j), factors[row] * load(work.most, row, j)
        least, most = least + minimum(one, other), most + maximum(one, other)
    return least, most


@device
def _log_sum_of_others(work: _Work, i: int, row: int, label: int, candidate: int) -> float:
    """log Σ exp(logit) of token i, over the classes besides its own and the candidate."""
    classes, of_classes = len(work.turned), work.of_classes
    weights = of_classes[_WEIGHT, candidate], of_classes[_JOINED_WEIGHT, candidate]
    for j in range(0, classes, WIDTH):
        gap = -load(work.turned, candidate, j) + work.outputs[i, candidate]
        pull_gap = -load(of_classes, _PULL, j) + work.pulls[i]
        distance = _moved(load(work.distances, row, j), gap, pull_gap, weights)
        logits = _logit(load(work.outputs, i, j), distance, load(of_classes, _PRIOR, j))
        store(of_classes, _LOGITS, j, _at(j, candidate, -np.inf, _at(j, label, -np.inf, logits)))
    top, total = _exponentiate(of_classes, _LOGITS, classes)
    return top + np.log(total)


@device
def _exponentiate(logits: Array, row: int, classes: int) -> tuple[float, float]:
    """Replace a row by exp(logit − top). Return its top and its new sum."""
    tops, total = splat(logits, -np.inf), splat(logits, 0)
    for j in range(0, classes, WIDTH):
        tops = maximum(tops, join(load(logits, row, j), -np.inf, classes - j))
    top = lane_max(tops)
    for j in range(0, classes, WIDTH):
        shares = exp(join(load(logits, row, j), -np.inf, classes - j) - top)
        store(logits, row, j, shares)
        total = total + shares
    return top, lane_sum(total)


@device
def _logit(output: Any, distance: Any, prior: Any) -> Any:
    return (output * -BEND + OUTPUT) * output - distance + prior


@device
def _moved(distance: Any, gap: Any, pull: Any, weights: tuple[Any, Any]) -> Any:
    """A distance, once the gap in the candidate's output has grown and has its second weight."""
    return distance - gap * gap * weights[0] + (gap + pull) * (gap + pull) * weights[1]


@device
def _capped_exp(x: Any) -> Any:
    """NaN, which is what −∞ leaves of −∞, gets the cap too."""
    return exp(minimum(x, 700.0))


@device
def _at(j: int, k: int, then: Any, otherwise: Any) -> Any:
    """Of the lanes from j on, `then` in lane k."""
    return if_below(abs(ramp(otherwise) - (k - j)), 0.5, then, otherwise)
