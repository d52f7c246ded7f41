"""The products against NumPy, with the tiles of AVX-512 and of AVX2 on any CPU."""

import itertools

import numba
import numpy as np
import pytest

from icl_cp_kernels.cpu import matrices
from icl_cp_kernels.cpu.lanes import WIDTH, call, padded


@pytest.mark.parametrize(("size", "vectors"), [(64, 4), (32, 3)])
@pytest.mark.parametrize("lanewise", [False, True])
@pytest.mark.parametrize(("dtype", "transposed"), [(np.float32, False), (np.float64, True)])
def test_products_of_ragged_shapes(monkeypatch, size, vectors, lanewise, dtype, transposed):
    monkeypatch.setattr(matrices, "_REGISTER_BYTES", size)
    monkeypatch.setattr(matrices, "TILE_VECTORS", vectors)
    product = matrices._product(lanewise, transposed)
    run = numba.njit(lambda *arguments: product(*arguments))
    rng = np.random.default_rng(0)
    for rows, inner, width, add in itertools.product(
        [1, 6, 8], [0, 5], [3, 32, 48, 90], [False, True]
    ):
        a = rng.integers(9, size=(rows, inner, WIDTH if lanewise else 1)).astype(dtype)
        b, out = (rng.integers(9, size=(h, 112)).astype(dtype) for h in (inner, rows + 1))
        expected, part = out.copy(), np.s_[:rows, : padded(width)]
        columns = np.tile(a, 112 // a.shape[2])
        expected[part] = (columns * b).sum(1)[part] + add * out[part]
        stored = np.ascontiguousarray(a.swapaxes(0, 1) if transposed else a)
        stored = stored.reshape(len(stored), stored.shape[1] * stored.shape[2])
        run(out, stored, b, rows, inner, width, add)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("size", "vectors", "dtype", "signed"), [(64, 4, np.float32, False), (32, 3, np.float64, True)]
)
def test_counts_of_ragged_shapes(monkeypatch, size, vectors, dtype, signed):
    monkeypatch.setattr(matrices, "_REGISTER_BYTES", size)
    monkeypatch.setattr(matrices, "TILE_VECTORS", vectors)
    count = matrices._product(score=lambda builder, x: x if signed else call(builder, "fabs", x))
    run = numba.njit(lambda *arguments: count(*arguments))
    rng = np.random.default_rng(0)
    for rows, width in itertools.product([0, 1, 6, 8], [3, 32, 48, 90]):
        a, b, tally = (rng.integers(-4, 5, s).astype(dtype) for s in [(9, 3), (3, 112), (2, 112)])
        weights, expected = rng.integers(1, 9, 9).astype(dtype), tally.copy()
        a[2, 0] = np.nan  # such a score is below nothing
        scores = a[:rows] @ b if signed else abs(a[:rows] @ b)
        expected[1, : padded(width)] += (weights[:rows] @ (scores < tally[0]))[: padded(width)]
        run(tally, a, b, rows, 3, width, weights)
        np.testing.assert_array_equal(tally, expected)
