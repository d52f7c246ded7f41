"""Full conformal prediction of classes, by kernel ridge regression on one-hot labels.

A head is a kernel and a penalty. The one with the most evidence on the N tokens gives every
token its leave-one-out outputs f, one for each class. Class c then has the logit

    (OUTPUT − BEND·f_c)·f_c − DISTANCE·Σ_k N/(size_k + 1)·(f_k − centre_ck)² + PRIOR·log(count_c)

where the centre is the mean of f over the other tokens of that class, and the count is of those.
A size counts all N tokens. The distance finds a class that lies between two others, whose own
output is seldom the largest. A token's score is the log odds against its own class, and infinite if
it is alone in that class. `classes_reference.py` has this on all N tokens. `class_heads.py` fits
and chooses the heads, and `cpu/classes.py` scores.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import Groups, _check
from .batch import sort_by_frame
from .class_heads import BaseFit, bases_for, choose_heads, is_small
from .cpu.classes import Queries, Training, masses_and_scores

_WEIGHTS = 2**21  # made at a time, so that queries share a pass over a long table's basis


class ClassMasses(NamedTuple):
    """For m queries. After the K classes comes one more: any that training has not seen."""

    masses: Tensor  # [m, K + 1]: Σ_{i ≤ n} wᵢ·1[Rᵢ < R_N]
    scores: Tensor  # [m, K]: R_N


def class_masses(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    *,
    weights: Tensor | None = None,
    groups: Groups | None = None,
) -> ClassMasses:
    """How each class would rank as the class of each query. The tensors are on the CPU.

    Args:
        x: training columns [n, d], in any units. They are scaled together with each query.
        y: int64 [n], which holds every class from 0 to K − 1.
        x_query: [m, d].
        weights: [n], or None for ones.
        groups: int64 [n] and [m]. Only the training rows of a query's own group count.
    """
    _check(x, y, x_query, "both", weights, groups)
    if not x.is_cpu:
        raise ValueError(f"classes are ranked on the CPU, but x is on {x.device}")
    if y.dtype != torch.int64 or y.min() < 0 or y.max() >= len(y) or not y.bincount().all():
        raise ValueError("y must be int64, and hold every class from 0 to its largest")
    x, x_query, counts = x.detach().double(), x_query.detach().double(), y.bincount()
    n, m, classes = len(x), len(x_query), len(counts)
    weights = x.new_ones(n) if weights is None else weights.detach().to(x)
    masses, scores = x.new_zeros(m, classes + 1), x.new_full((m, classes), -torch.inf)
    old_groups, new_groups = groups or (y.new_zeros(n), y.new_zeros(m))
    # A query of a new class is alone in it, so every finite score is below its own.
    names, slots = torch.cat([old_groups, new_groups]).unique(return_inverse=True)
    masses[:, -1] = slots[:n].bincount(weights * (counts[y] > 1), len(names))[slots[n:]]
    if classes == 1 or not m:
        return ClassMasses(masses, scores)

    one_hot, d = torch.eye(classes, dtype=x.dtype)[y], x.shape[1]
    bases = bases_for(n + 1, d)
    outputs = classes * sum(len(base.penalties) for base in bases)
    sizes = n * (outputs + n + 4 * d), 4 * (outputs + min(n, 1024) + d)
    for _, views, queries in sort_by_frame(x, x_query, *sizes, sparing=is_small(n + 1, d)):
        fits = [BaseFit(base, views, one_hot) for base in bases]
        for placed in queries:
            for fit, pairs in choose_heads(fits, placed, max(1, _WEIGHTS // n)):
                rows, _, *of_heads = pairs
                training = _arrays(y, counts, weights, slots[:n], fit.residuals, fit.diagonal)
                asked = _arrays(slots[n + rows], *of_heads, fit.weights(pairs))
                found = torch.from_numpy(masses_and_scores(Training(*training), Queries(*asked)))
                pair, label = pairs.chosen.nonzero(as_tuple=True)
                masses[rows[pair], label], scores[rows[pair], label] = found[:, pair, label]
        del views, fits, fit, training  # before the next ones are made
    return ClassMasses(masses, scores)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in tensors]
