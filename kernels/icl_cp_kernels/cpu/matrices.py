"""Small matrix products on lanes, and the scratch arrays they work in."""

import ctypes
import functools
import itertools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, registry, types
from numpy.typing import NDArray

from .lanes import WIDTH, address, broadcast, call, choose, device, intrinsic, padded

Array = NDArray[Any]

_CACHE_LINE = 64
# A tile's sums must stay in registers: AVX-512 has 32 of 64 bytes, and AVX2 has 16 of 32 bytes.
_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2]
_REGISTER_BYTES, TILE_VECTORS = (64, 4) if "+avx512f" in _FEATURES else (32, 3)


def scratch(dtype: Any, *shapes: tuple[int, ...]) -> list[Array]:
    """Arrays of zeros in rows of whole lanes, on cache lines: lanes that straddle two are slow."""
    size, places = _lay_out(dtype, shapes)
    block = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _CACHE_LINE
    return [np.ndarray(shape, dtype, block, start + offset) for shape, offset in places]


@functools.lru_cache
def _lay_out(dtype: Any, shapes: tuple[tuple[int, ...], ...]) -> tuple[int, list[Any]]:
    whole, item = [(*shape[:-1], padded(shape[-1])) for shape in shapes], np.dtype(dtype).itemsize
    *offsets, size = itertools.accumulate((item * math.prod(s) for s in whole), initial=0)
    return size, list(zip(whole, offsets, strict=True))


def _tile(vectors: int, lanewise: bool, transposed: bool, score: Any) -> Any:
    """Build the product for 4 rows by `vectors` registers, from row i and column j on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        *_, i, j, last_row, inner, add = values
        element, index = context.get_value_type(signature.args[0].dtype), i.type
        vector = ir.VectorType(element, _REGISTER_BYTES // context.get_abi_sizeof(element))

        def at(argument: int, kind: Any, *place: Any) -> Any:
            array = signature.args[argument], values[argument]
            return address(context, builder, kind, *array, *place)

        def entry_of_a(row: Any, k: Any) -> Any:
            row, k = (k, row) if transposed else (row, k)
            if not lanewise:
                return broadcast(builder, builder.load(at(1, element, row, k)), vector)
            column = builder.add(builder.mul(k, index(WIDTH)), builder.urem(j, index(WIDTH)))
            return builder.load(at(1, vector, row, column), align=4)

        # Past the last row, that row is repeated: cheaper than a second loop for remainders.
        rows = [builder.add(i, index(r)) for r in range(4)]
        real = [builder.icmp_signed("<=", row, last_row) for row in rows]
        rows = [builder.select(*pair, last_row) for pair in zip(real, rows, strict=True)]
        step = WIDTH if lanewise else vector.count
        columns = [builder.add(j, index(step * c)) for c in range(vectors)]
        targets = [at(0, vector, row, column) for row in rows for column in columns]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in targets]
        with builder.if_then(cgutils.false_bit if score else add):
            for total, target in zip(sums, targets, strict=True):
                builder.store(builder.load(target, align=4), total)
        with cgutils.for_range(builder, inner) as loop:
            of_b = [builder.load(at(2, vector, loop.index, c), align=4) for c in columns]
            pairs = itertools.product([entry_of_a(row, loop.index) for row in rows], of_b)
            for total, pair in zip(sums, pairs, strict=True):
                builder.store(call(builder, "fmuladd", *pair, builder.load(total)), total)
        results = [builder.load(total) for total in sums]
        if score:  # the sums are counted without leaving their registers
            limits, targets = ([at(0, vector, index(r), c) for c in columns] for r in (0, 1))
            sums, results = results, [builder.load(target, align=4) for target in targets]
            for r, c in np.ndindex(4, vectors):
                weight = builder.select(real[r], builder.load(at(7, element, rows[r])), element(0))
                sides = score(builder, sums[r * vectors + c]), builder.load(limits[c], align=4)
                more = choose(builder, *sides, broadcast(builder, weight, vector), vector(None))
                results[c] = builder.fadd(results[c], more, flags=["nsz"])  # a masked addition
        for result, target in zip(results, targets, strict=True):
            builder.store(result, target, align=4)

    @intrinsic
    def tile(
        _: Any, out: Any, a: Any, b: Any, i: Any, j: Any, last_row: Any, inner: Any, add: Any
    ) -> Any:
        fits = all(array.layout == "C" and array.dtype == out.dtype for array in (out, a, b))
        return (types.none(out, a, b, *[types.intp] * 4, add), emit) if fits else None

    return tile


def _product(lanewise: bool = False, transposed: bool = False, score: Any = None) -> Any:
    """Build `out[:rows, :width] (+)= a @ b[:inner, :width]` for one way of storing `a`."""
    wide, pair, single = (_tile(k, lanewise, transposed, score) for k in (TILE_VECTORS, 2, 1))

    @device
    def tiled(out: Array, a: Array, b: Array, rows: int, inner: int, width: int, add: Any) -> None:
        register = 8 * _REGISTER_BYTES // np.finfo(out.dtype).bits  # unlike `itemsize`, a constant
        step, width = WIDTH if lanewise else register, (width + WIDTH - 1) & -WIDTH
        for j in range(0, step, register):  # where lanes fill several registers, each in turn
            while j + (TILE_VECTORS - 1) * step < width:
                if TILE_VECTORS == 3 and width - j == 4 * register:
                    break  # two pairs are faster than three and one
                for i in range(0, rows, 4):
                    wide(out, a, b, i, j, rows - 1, inner, add)
                j += TILE_VECTORS * step
            while j + step < width:
                for i in range(0, rows, 4):
                    pair(out, a, b, i, j, rows - 1, inner, add)
                j += 2 * step
            for i in range(0, rows if j < width else 0, 4):
                single(out, a, b, i, j, rows - 1, inner, add)

    return tiled


# `a` is one plain matrix, or its transpose.
multiply = _product()
multiply_transposed = _product(transposed=True)
# `a` is a different matrix in each lane: entry (i, k) is a[i, k·WIDTH : (k+1)·WIDTH].
multiply_lanes = _product(lanewise=True)
multiply_lanes_transposed = _product(lanewise=True, transposed=True)
# `add` is a weight for each row, added to out[1] where the product, or its size, is below out[0].
count_values = _product(score=lambda builder, sums: sums)
count_sizes = _product(score=lambda builder, sums: call(builder, "fabs", sums))
