"""exp and log on lanes of float64, which LLVM would otherwise take one lane at a time."""

import math
import struct
from typing import Any

from llvmlite import ir

from ...cpu.lanes import WIDTH, _define, device, fma, maximum, splat

_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the last bits
_ROOT_HALF_BITS = struct.unpack("<q", struct.pack("<d", math.sqrt(0.5)))[0]
_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in reversed(range(12)))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in reversed(range(9)))
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)


def _all(value: int) -> Any:
    return _INTEGERS([value] * WIDTH)


def _emit_power(builder: Any, rounded: Any) -> Any:
    biased = builder.add(builder.bitcast(rounded, _INTEGERS), _all(1023))
    return builder.bitcast(builder.shl(biased, _all(52)), rounded.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    bits = builder.sub(builder.bitcast(x, _INTEGERS), _all(_ROOT_HALF_BITS))
    small = builder.trunc(builder.lshr(bits, _all(32)), ir.VectorType(ir.IntType(32), WIDTH))
    return builder.sitofp(builder.ashr(small, small.type([20] * WIDTH)), x.type)


_power = _define("_power", 1, _emit_power)  # 2^k, from k + _ROUNDER
_exponent = _define("_exponent", 1, _emit_exponent)  # the k for which x/2^k is within √2 of 1


@device
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    total = splat(x, coefficients[0])
    for k in range(1, len(coefficients)):
        total = fma(total, x, coefficients[k])
    return total


@device
def exp(x: Any) -> Any:
    """For x up to 700. Anything below −700 counts as that."""
    x = maximum(x, -700.0)
    rounded = fma(x, 1 / _LOG_2, _ROUNDER)
    return _polynomial(fma(rounded - _ROUNDER, -_LOG_2, x), _EXP_SERIES) * _power(rounded)


@device
def log(x: Any) -> Any:
    """For x from 1e-305 to 1e305."""
    k = _exponent(x)
    near_one = x * _power(-k + _ROUNDER)
    s = (near_one - 1.0) / (near_one + 1.0)
    return fma(k, _LOG_2, s * _polynomial(s * s, _ATANH_SERIES))
