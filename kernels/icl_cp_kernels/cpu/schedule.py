"""Plan the cheapest way to c, the last row of A_L ⋯ A_1, as a list of steps on vectors.

Only products of a layer's G with a vector are needed, and G' v = A G Aᵀ v. Unrolling that for the
last few layers multiplies the steps by 2·heads + 1 each time, but saves whole-matrix products.
"""

import functools

import numpy as np

from .lanes import WIDTH, padded
from .matrices import Array

# A step is (kind, transposed, layer, head, source, target). FORMED applies a layer's A, or with
# layer −1 the last formed G. Any other A is a COPY, and for each head READ, G and WRITE.
COPY, FORMED, READ, WRITE = range(4)
Steps = list[tuple[int, ...]]


@functools.cache
def schedule(layers: int, heads: int, size: int, pairs: int) -> tuple[float, int, int, Array]:
    """For up to WIDTH pairs: the multiply-adds, the lanes of a pass, the As formed, the steps."""
    step, plans = 1.2 * size * size + 60, []  # a narrow product runs slower than a wide one
    for formed in (k for k in range(layers + 1) if (2 * heads + 1) ** (layers - k) < 2000):
        steps = np.array(_steps(layers, heads, formed), np.intp).reshape(-1, 6)
        products = 2 * heads * formed + 2.5 * max(formed - 1, 0)
        for lanes, passes in ((1, pairs), (WIDTH, 1)):
            product = size * size * padded(size * lanes) / WIDTH
            cost = products * product + (3 + (steps[:, 0] != COPY).sum()) * step
            plans.append((passes * cost, lanes, formed, steps))
    return min(plans)


def _steps(layers: int, heads: int, formed: int) -> Steps:
    """From (0, …, 0, 1) in vector `layers % 2` to c in vector 0. Those from `free` up are idle."""

    def apply_map(layer: int, transposed: bool, source: int, target: int, free: int) -> Steps:
        steps: Steps = [(FORMED if layer < formed else COPY, transposed, layer, 0, source, target)]
        for head in range(0 if layer < formed else heads):
            steps.append((READ, transposed, layer, head, source, free))
            steps += apply_gram(layer, free, free + 1, free + 2)
            steps.append((WRITE, transposed, layer, head, free + 1, target))
        return steps

    def apply_gram(layer: int, source: int, target: int, free: int) -> Steps:
        if layer < max(formed, 1):
            return [(FORMED, True, -1, 0, source, target)]
        steps = apply_map(layer - 1, True, source, target, free)
        steps += apply_gram(layer - 1, target, source, free)
        return steps + apply_map(layer - 1, False, source, target, free)

    return [s for k in reversed(range(layers)) for s in apply_map(k, True, (k + 1) % 2, k % 2, 2)]
