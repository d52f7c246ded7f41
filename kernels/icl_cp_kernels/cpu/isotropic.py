"""The network for weights diag(p·I, q) whose x rows never read y, as the shipped models have.

With C = X Xᵀ/N, g = X y/N and s = y·y/N, a layer is X ← (I + aC) X and y ← (1 + ks) y + b Xᵀg.
Along the eigenvectors of C, which do not depend on z, that only rescales. With more inputs than
tokens the N×N matrix XᵀX/N replaces C, and y/√N replaces g. Everything is float64.
"""

from typing import Any, NamedTuple

import numpy as np

from . import spectra
from .context import Context, frame
from .lanes import WIDTH, device, fma, kernel, load, splat, store
from .matrices import Array, multiply, multiply_transposed, scratch
from .spectra import FIRST, SECOND, VALUE, Spectra


class _Work(NamedTuple):
    steps: Array  # [layers, 3]: a, b, k
    eigen: Spectra  # of a few queries. Their size is min(d, N)
    inputs: Array  # X/√N, [d, N]; empty unless d > N
    vectors: Array  # [2, d, WIDTH]
    gains: Array  # [size]


def isotropic_steps(w_pv: Array, w_kq: Array) -> Array:
    """Each layer's (a, b, k). Raises unless the weights have the structure exactly."""
    for name, weights in (("w_pv", w_pv), ("w_kq", w_kq)):
        diagonal = weights.diagonal(axis1=2, axis2=3)
        off_diagonal = np.count_nonzero(weights != 0) - np.count_nonzero(diagonal)
        if off_diagonal or (diagonal[..., :-1] != diagonal[..., :1]).any():
            raise ValueError(f"isotropic=True, but {name} has a matrix that is not diag(p·I, q)")
    pv_x, pv_y, kq_x, kq_y = (w[..., k, k].astype(float) for w in (w_pv, w_kq) for k in (0, -1))
    if (pv_x * kq_y).any():
        raise ValueError("isotropic=True, but a head reads the labels and writes to the inputs")
    return np.stack([pv_x * kq_x, pv_y * kq_x, pv_y * kq_y], axis=-1).sum(1)


def run(steps: Array, values: Array, context: Context, queries: Array, g: int) -> None:
    """A `Network`, once it has its steps. It takes a context with no scatter for a wide one."""
    n, d, wide = context.tokens.shape[1], context.queries.shape[1], not context.scatter.size
    size = n + 1 if wide else d
    arrays = scratch(np.float64, (d * wide, size), (2, d, WIDTH), (size,))
    eigen = spectra.make_spectra(size, len(queries))
    _run(values, context, queries, g, _Work._make([steps, eigen, *arrays]))


@kernel
def _run(values: Array, context: Context, queries: Array, g: int, work: _Work) -> None:
    eigen, inputs, total, d = work.eigen, work.inputs, work.vectors[0], context.queries.shape[1]
    for first in range(0, len(queries), len(eigen.matrices)):
        batch = queries[first:][: len(eigen.matrices)]
        for slot, query in enumerate(batch):
            if len(inputs):
                _fill_wide(eigen.matrices[slot], inputs, context, query)
            else:
                _fill(eigen.matrices[slot], work.gains, context, query)
            spectra.tridiagonalize(eigen, slot)
        spectra.diagonalize(eigen, len(batch))
        for slot, query in enumerate(batch):
            out, c = values[first + slot], work.vectors[1] if len(inputs) else total
            _fill_inputs(inputs, context, query)
            for at in range(0, g, WIDTH):
                store(out, d, at, _run_layers(work, slot, context, query, load(out, d + 2, at)))
                spectra.leave_eigenbasis(total, eigen, slot)
                multiply(c, inputs, total, len(inputs), len(eigen.bands), WIDTH, False)
                for j in range(d):
                    store(out, j, at, load(c, j, 0))


@device
def _fill(matrix: Array, scale: Array, context: Context, query: int) -> None:
    """C, then the vectors for which g = (first + z·second) / the labels' deviation."""
    task, last, d = query // context.m, context.queries[query], context.queries.shape[1]
    scatter, share = context.scatter[task], 1 / (context.tokens.shape[1] + 1)
    for j in range(d):
        scale[j] = 1 / frame(context, task, j, last[j])[1]
    for i in range(d):
        centred, gain = last[i] + frame(context, task, i, last[i])[0], scale[i] * share
        for j in range(d):
            matrix[i, j] = (scatter[i, j] + centred * last[j]) * gain * scale[j]
        mean = (scatter[i, d + 1] + last[i]) * share if d >= context.raw_rows else 0.0
        matrix[d, i], matrix[d + 1, i] = scatter[i, d] * gain, (last[i] - mean) * gain


@device
def _fill_wide(matrix: Array, inputs: Array, context: Context, query: int) -> None:
    """The same for XᵀX/N and y/√N."""
    task, d, n = query // context.m, len(inputs), context.tokens.shape[1]
    _fill_inputs(inputs, context, query)
    multiply_transposed(matrix, inputs, inputs, n + 1, d, n + 1, False)
    for i in range(n + 1):
        matrix[n + 1, i] = context.tokens[task, i, d] / np.sqrt(n + 1) if i < n else 0.0
        matrix[n + 2, i] = (frame(context, task, d, 1.0)[0] + (i == n)) / np.sqrt(n + 1)


@device
def _fill_inputs(inputs: Array, context: Context, query: int) -> None:
    tokens, last = context.tokens[query // context.m], context.queries[query]
    for j in range(len(inputs)):
        offset, deviation = frame(context, query // context.m, j, last[j])
        scale = 1 / (deviation * np.sqrt(len(tokens) + 1))
        for i in range(len(tokens) + 1):
            inputs[j, i] = ((tokens[i, j] if i < len(tokens) else last[j]) + offset) * scale


@device
def _run_layers(work: _Work, slot: int, context: Context, query: int, z: Any) -> Any:
    """Leave the x part of c in the first vector, along the eigenvectors. Returns the y part."""
    bands, trace, wide = work.eigen.bands, work.eigen.traces[slot], len(work.inputs) > 0
    # Along eigenvector i, the layers so far have scaled X by √gains[i], and g is √gains[i]·h[i].
    total, h, gains = work.vectors[0], work.vectors[1], work.gains
    task, n, d = query // context.m, context.tokens.shape[1], context.queries.shape[1]
    offset, deviation = frame(context, task, d, z)
    scale, weight, s = splat(z, 1) / deviation, splat(z, 1), splat(z, 0)
    if not wide:  # or else h holds all of y
        s = fma(z, z + offset, context.scatter[task, d, d]) * scale * scale / (n + 1)
    for i in range(len(bands)):
        store(h, i, 0, fma(z, bands[i, SECOND + slot], bands[i, FIRST + slot]) * scale)
        store(total, i, 0, splat(z, 0))
        gains[i], s = 1.0, fma(load(h, i, 0), load(h, i, 0), s) if wide else s
    for a, b, k in work.steps:
        keep, change = s * k + 1, splat(z, 0)
        for i in range(len(bands)):
            value, gain = bands[i, VALUE + slot] * trace, gains[i]
            step, kept = load(h, i, 0) * (b * gain), load(h, i, 0) * keep
            moved = fma(step, value, kept)
            change = fma(step * value if wide else step, kept + moved, change)
            store(h, i, 0, moved)
            store(total, i, 0, fma(load(total, i, 0), keep, step))
            gains[i] = gain * (1 + a * value * gain) ** 2
        s, weight = keep * keep * s + change, weight * keep
    return weight
