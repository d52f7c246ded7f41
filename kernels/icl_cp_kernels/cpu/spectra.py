"""Eigenvalues of up to sixteen symmetric matrices, and ways into and out of their eigenbases.

Reflections make each matrix tridiagonal. QR sweeps are a chain of square roots and divisions, so
they run on all the matrices at once, one in each lane. Eigenvectors are never formed: the
rotations are recorded, and undone on the few vectors that need it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .lanes import WIDTH, bits_below, device, fma, if_below, join, lane_sum, load, splat, store
from .matrices import Array, scratch

VALUE, FIRST, SECOND, _BESIDE, _COSINE, _SINE = range(0, 6 * WIDTH, WIDTH)

# These two are for a trace of 1.
_CONVERGED = 1e-15
_TINY = 1e-30
_WINDOW, _NEWTON_STEPS = 24, 4  # for a shift
_SWEEPS = 8  # for each eigenvalue, where about two are needed
_ELEMENTS = 2**20  # in the matrices held at once


class Spectra(NamedTuple):
    # [slots, size + 4, padded size]: a matrix, whose row k becomes reflection k; then two vectors
    # to carry into its eigenbasis; then scratch
    matrices: Array
    bands: Array  # [size, 6·WIDTH]: each slot's diagonal, vectors, off-diagonal and last sweep
    rotations: Array  # [slots, room, 2]: cosines and sines, with each sweep's length after it
    used: Array  # [slots]: how much of that room
    traces: Array  # [slots]: the unit of the eigenvalues


def make_spectra(size: int, count: int) -> Spectra:
    slots = max(1, min(WIDTH, count, _ELEMENTS // size**2))
    matrices, bands = scratch(np.float64, (slots, size + 4, size), (size, 6 * WIDTH))
    rotations = np.empty((slots, _SWEEPS * (size + 2) ** 2 // 2, 2))
    return Spectra(matrices, bands, rotations, np.zeros(slots, np.intp), np.empty(slots))


@device
def _dot(matrix: Array, row: int, other: int, size: int) -> float:
    total = splat(matrix, 0)
    for j in range(0, size, WIDTH):
        total = fma(load(matrix, row, j), load(matrix, other, j), total)
    return lane_sum(total)


@device
def tridiagonalize(spectra: Spectra, slot: int) -> None:
    """Reflect a slot's matrix by I − v vᵀ, row by row from the last, into its lane of `bands`.

    That takes A to A − v wᵀ − w vᵀ, with w = A v − (v·A v) v / 2. Row k becomes v, and the pass
    that finds its w also subtracts the previous row's.
    """
    a, bands, size, trace = spectra.matrices[slot], spectra.bands, len(spectra.bands), 1e-300
    w, last_w, last_v = size + 2, size + 3, size + 3
    for i in range(size):
        trace += a[i, i]
    spectra.traces[slot] = trace
    for j in range(0, size, WIDTH):
        store(a, last_w, j, splat(a, 0))
        for i in range(size + 2):  # an earlier overflow may have left NaN in the padding
            store(a, i, j, join(load(a, i, j), 0, size - j) * (1 / trace if i < size else 1.0))
    for k in range(size - 1, -1, -1):
        for j in range(0, k + 1, WIDTH):
            _subtract(a, k, j, last_v, last_w, load(a, last_v, j), load(a, last_w, j))
        bands[k, VALUE + slot] = a[k, k]
        if k == 0:
            break
        bands[k - 1, _BESIDE + slot] = _make_reflection(a, k)
        for j in range(0, k, WIDTH):
            v_j, w_j = load(a, last_v, j), load(a, last_w, j)
            even = odd = splat(a, 0)  # two sums in turn, so that neither waits for itself
            for i in range(k):
                updated = _subtract(a, i, j, last_v, last_w, v_j, w_j)
                even, odd = odd, fma(updated, a[k, i], even)
            store(a, w, j, join(even + odd, 0, k - j))
        for row, share in ((w, 0.5), (size, 1.0), (size + 1, 1.0)):
            along = -share * _dot(a, row, k, k)
            for j in range(0, k, WIDTH):
                store(a, row, j, fma(load(a, k, j), along, load(a, row, j)))
        w, last_w, last_v = last_w, w, k
    for i in range(size):
        bands[i, FIRST + slot], bands[i, SECOND + slot] = a[size, i], a[size + 1, i]


@device
def _subtract(a: Array, i: int, j: int, v: int, w: int, v_j: Any, w_j: Any) -> Any:
    """Take v wᵀ + w vᵀ from the lanes of A at (i, j), and return them."""
    lanes = fma(-v_j, a[w, i], fma(-w_j, a[v, i], load(a, i, j)))
    store(a, i, j, lanes)
    return lanes


@device
def _make_reflection(a: Array, k: int) -> float:
    """Replace a[k, :k] by the v that reflects it onto its last axis. Returns where it lands."""
    edge, last = (k - 1) & -WIDTH, a[k, k - 1]
    store(a, k, edge, join(load(a, k, edge), 0, k - edge))
    length = math.sqrt(_dot(a, k, k, k))
    gain = 1 / math.sqrt(length * (length + abs(last))) if length > _TINY else 0.0
    for j in range(0, k, WIDTH):
        store(a, k, j, load(a, k, j) * gain)
    a[k, k - 1] = (last + math.copysign(length, last)) * gain
    return -math.copysign(length, last)


@device
def diagonalize(spectra: Spectra, slots: int) -> None:
    """Leave each slot's eigenvalues in `bands`, and its two vectors along its eigenvectors."""
    bands, used = spectra.bands, spectra.used
    used[:] = 0
    for last in range(len(bands) - 1, 0, -1):
        window = min(last + 1, _WINDOW)
        while True:
            coupling = abs(load(bands, last - 1, _BESIDE))
            moving = bits_below(splat(bands, _CONVERGED), coupling) & ((1 << slots) - 1)
            if not moving:
                break
            _sweep(bands, last, coupling, _shift(bands, last, coupling, window))
            window = 0  # Wilkinson's shift alone is sure to converge
            for slot in range(slots):
                record, moved = spectra.rotations[slot, used[slot] :], (moving >> slot) & 1
                if moved and len(record) <= last:  # as for an overflow, every candidate is kept
                    bands[0, VALUE + slot] = bands[last - 1, _BESIDE + slot] = np.nan
                elif moved:
                    for i in range(last):
                        record[i, 0] = bands[i, _COSINE + slot]
                        record[i, 1] = bands[i, _SINE + slot]
                    record[last, 0], used[slot] = last, used[slot] + last + 1


@device
def _shift(bands: Array, last: int, coupling: Any, window: int) -> Any:
    """Wilkinson's shift, moved to an eigenvalue of the last `window` rows: one sweep often does."""
    corner = load(bands, last, VALUE)
    gap = (load(bands, last - 1, VALUE) - corner) / 2
    radius = math.sqrt(gap * gap + coupling * coupling) + _TINY
    shift = plain = corner - coupling * coupling / (gap + if_below(gap, 0, -radius, radius))
    for _ in range(_NEWTON_STEPS if window > 2 else 0):  # on those rows' determinant
        value, slope = splat(bands, 1), splat(bands, 0)
        carry = slope_carry = slope
        for i in range(last + 1 - window, last + 1):
            diagonal, beside = load(bands, i, VALUE) - shift, load(bands, i, _BESIDE)
            slope, slope_carry = fma(diagonal, slope, -value - slope_carry), beside * beside * slope
            value, carry = fma(diagonal, value, -carry), beside * beside * value
        shift = shift - value / slope
    return if_below(abs(shift - plain), coupling, shift, plain)  # NaN fails


@device
def _sweep(bands: Array, last: int, coupling: Any, shift: Any) -> None:
    """A QR step on rows 0 to `last`, in the lanes that are still coupled there."""
    pivot, cosine, sine = load(bands, 0, VALUE) - shift, splat(bands, 1), splat(bands, 0)
    for i in range(last):
        beside, diagonal = load(bands, i, _BESIDE), load(bands, i + 1, VALUE) - shift
        beside = if_below(abs(beside), _TINY, _TINY, beside)  # so that the length is never 0
        above, scaled = cosine * beside, cosine * pivot
        square = fma(pivot, pivot, beside * beside)
        length, inverse = math.sqrt(square), splat(bands, 1) / square  # these two run side by side
        if i > 0:
            _update(bands, i - 1, _BESIDE, sine * length, coupling)
        cosine, sine = pivot * inverse * length, beside * inverse * length
        pivot = fma(pivot, diagonal, -beside * above) * inverse * length
        value = sine * (cosine * above + sine * diagonal) + scaled + shift
        _update(bands, i, VALUE, value, coupling)
        store(bands, i, _COSINE, cosine)
        store(bands, i, _SINE, sine)
        for column in (FIRST, SECOND):
            this, below = load(bands, i, column), load(bands, i + 1, column)
            _update(bands, i, column, fma(cosine, this, sine * below), coupling)
            _update(bands, i + 1, column, fma(cosine, below, -sine * this), coupling)
    _update(bands, last - 1, _BESIDE, sine * pivot, coupling)
    _update(bands, last, VALUE, fma(cosine, pivot, shift), coupling)


@device
def _update(bands: Array, i: int, column: int, new: Any, coupling: Any) -> None:
    """Converged lanes stay as they are, so that no result depends on its neighbours."""
    store(bands, i, column, if_below(-coupling, -_CONVERGED, new, load(bands, i, column)))


@device
def leave_eigenbasis(vectors: Array, spectra: Spectra, slot: int) -> None:
    """Take lanes of vectors, [size, WIDTH], back to the basis of the slot's matrix."""
    end, record, v = spectra.used[slot], spectra.rotations[slot], spectra.matrices[slot]
    while end > 0:
        last = int(record[end - 1, 0])
        below, end = load(vectors, last, 0), end - last - 1
        for i in range(last - 1, -1, -1):
            cosine, sine, this = record[end:][i, 0], record[end:][i, 1], load(vectors, i, 0)
            store(vectors, i + 1, 0, fma(below, cosine, this * sine))
            below = fma(below, -sine, this * cosine)
        store(vectors, 0, 0, below)
    along = splat(v, 0)  # v·vectors for reflection k − 1, found while the one before was applied
    for k in range(1, len(spectra.bands) + 1):
        even = odd = splat(v, 0)
        for i in range(k - 1):
            moved = fma(-along, v[k - 1, i], load(vectors, i, 0))
            even, odd = odd, fma(moved, v[k, i], even)
            store(vectors, i, 0, moved)
        along = fma(load(vectors, k - 1, 0), v[k, k - 1], even + odd)
