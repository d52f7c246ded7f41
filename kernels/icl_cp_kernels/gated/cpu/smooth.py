"""`heads.smooth_kernel` in one pass. In PyTorch it takes about as long as its factorisation."""

from torch import Tensor

from ...cpu.lanes import WIDTH, fma, kernel, load, padded, splat, spread, sqrt, store
from ...cpu.matrices import Array
from ...threads import run_in_threads
from ..heads import Parameters, has_steps
from .elementary import exp


def smooth_kernel(a: Tensor, b: Tensor, parameters: Parameters) -> Tensor:
    """[f, m, n], for rows [f, m, d] and [f, n, d]."""
    (frames, m, d), n = a.shape, b.shape[1]
    columns, out = b.new_zeros(frames, d, padded(n)), b.new_empty(frames, m, padded(n))
    columns[..., :n] = b.mT
    arrays = a.contiguous().numpy(), columns.numpy(), out.numpy()
    steps = parameters.steps_weight * has_steps(d)
    numbers = parameters.smooth_weight, parameters.smooth_rate, steps
    run_in_threads(lambda *part: _fill(*arrays, *numbers, *part), frames * m, n * (6.0 * d + 80))
    return out[..., :n]


@kernel
def _fill(
    a: Array, b: Array, out: Array, smooth: float, rate: float, steps: float, start: int, stop: int
) -> None:
    m, d = a.shape[1:]
    for row in range(start, stop):
        frame, i = divmod(row, m)
        rows, columns = a[frame], b[frame]
        for j in range(0, out.shape[2], WIDTH):
            inner = squares = sizes = splat(out, 0)
            for k in range(d):
                value, others = spread(rows, i, k), load(columns, k, j)
                gap = others - value
                inner, squares = fma(value, others, inner), fma(gap, gap, squares)
                sizes = sizes + abs(gap)
            r = sqrt(squares / d) * rate
            store(
                out[frame], i, j, inner / d + (r + 1.0) * exp(-r) * smooth + exp(sizes / -d) * steps
            )
