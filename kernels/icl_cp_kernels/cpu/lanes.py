"""`Lanes`: sixteen numbers that Numba code holds in vector registers.

LLVM splits the vector to fit any CPU. Unlike auto-vectorised loops, this keeps accumulators in
registers when d is known only at run time, so one compilation serves every shape. Lanes take
+, -, *, /, unary minus and abs, and a plain number as the second operand stands for all lanes.
"""

import math
import operator
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from ..caching import cached
from ..callees import callee

WIDTH = 16
_PACKAGE_DIRECTORY = Path(sys.modules[__name__.partition(".")[0]].__path__[0])
_RAMP, _NEXT = [*range(WIDTH)], [*range(1, WIDTH), WIDTH - 1]
_INDEX = (types.intp, types.intp)  # of a row and a column

# Callers leave out an intrinsic's first argument, which its annotations cannot say.
intrinsic: Any = numba.extending.intrinsic


def subroutine(function: Callable[..., Any]) -> Any:
    """A function for kernels to call."""
    return callee(lambda *_: function, inline=False)


def device(function: Callable[..., Any]) -> Any:
    """The same, inlined, as Numba passes a tuple of arrays field by field."""
    return callee(lambda *_: function, inline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point from Python, cached on disk with its callees inside."""
    # Numba watches only the function's own file, so the name carries a checksum of the others.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}"
    # No fastmath: the rank rule relies on NaN. Python allocates all arrays (`_nrt`), because
    # counting references to them costs more than a small product does.
    options: Any = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "nogil": True}
    return cached(numba.njit(**options)(function))


@cache
def _checksum(folder: Path) -> int:
    """Of every source of this package, and of those in `folder` and its parent directory."""
    sources = {*_PACKAGE_DIRECTORY.rglob("*.py"), *folder.glob("*.py"), *folder.parent.glob("*.py")}
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(sources)))


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


def padded(size: int, multiple: int = WIDTH) -> int:
    """The next multiple at or above `size`."""
    return -(-size // multiple) * multiple


@intrinsic
def variable(_: Any, constant: Any) -> Any:
    """A constant as a run-time value."""
    kind = types.unliteral(constant)
    return kind(kind), lambda context, builder, _, values: values[0]


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(order))(order))


def broadcast(builder: Any, number: Any, vector_type: Any) -> Any:
    first = builder.insert_element(vector_type(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * vector_type.count)


def _as_lanes(context: Any, builder: Any, value: Any, source: Any, lanes: Any) -> Any:
    if isinstance(source, Lanes):
        return value
    number = context.cast(builder, value, source, lanes.dtype)
    return broadcast(builder, number, context.get_value_type(lanes))


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit one of LLVM's own functions on vectors."""
    vector = vectors[0].type
    signature = ir.FunctionType(vector, [v.type for v in vectors])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _define(function: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> Any:
    """Make `function(lanes, *others)` emit `emit(builder, *vectors)`. A string makes a new name."""
    if isinstance(function, str):
        function = type(function, (), {})

    class Template(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, _: Any) -> Any:
            first, kinds = arguments[0], Lanes | types.Number
            fits = isinstance(first, Lanes) and all(isinstance(a, kinds) for a in arguments)
            output = result(first) if fits and result else first
            return output(*arguments) if fits and len(arguments) == arity else None

    templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, Lanes, *[types.Any] * (arity - 1))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *p, signature.args[0]) for p in pairs))

    return function


def choose(builder: Any, a: Any, b: Any, if_below: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_below, otherwise)


def _bits_below(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


def _reduce(combine: Callable[..., Any], builder: Any, vector: Any) -> Any:
    for step in (8, 4, 2, 1):
        other = _shuffle(builder, vector, [lane ^ step for lane in _RAMP])
        vector = combine(builder, vector, other)
    return builder.extract_element(vector, ir.IntType(32)(0))


def _extreme(comparison: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_smaller, _larger = partial(_extreme, "<"), partial(_extreme, ">")
_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(operator.neg, 1, ir.IRBuilder.fneg)
_define(abs, 1, lambda builder, a: call(builder, "fabs", a))
sqrt = _define(math.sqrt, 1, lambda builder, a: call(builder, "sqrt", a))  # numbers too
fma = _define("fma", 3, lambda builder, a, b, c: call(builder, "fmuladd", a, b, c))  # a·b + c
minimum = _define("minimum", 2, _smaller)
maximum = _define("maximum", 2, _larger)
lane_sum = _define("lane_sum", 1, partial(_reduce, ir.IRBuilder.fadd), lambda lanes: lanes.dtype)
lane_min = _define("lane_min", 1, partial(_reduce, _smaller), lambda lanes: lanes.dtype)
lane_max = _define("lane_max", 1, partial(_reduce, _larger), lambda lanes: lanes.dtype)
ramp = _define("ramp", 1, lambda _, like: like.type(_RAMP))  # each lane's number
# Each lane takes the next one's value, and the last keeps its own.
following = _define("following", 1, lambda builder, a: _shuffle(builder, a, _NEXT))
# join(a, b, k) takes its lanes before the kth from a, and the rest from b.
join = _define("join", 3, lambda builder, a, b, k: choose(builder, k.type(_RAMP), k, a, b))
# if_below(a, b, c, d) is c in the lanes where a < b, and d in the others.
if_below = _define("if_below", 4, choose)
# An integer whose bit k says whether a < b in lane k.
bits_below = _define("bits_below", 2, _bits_below, lambda _: types.int64)


@intrinsic
def splat(_: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, with the element type of the array or lanes `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, values[1], number, signature.return_type)

    return Lanes(like.dtype)(like, number), emit


def address(context: Any, builder: Any, kind: Any, array_type: Any, array: Any, *index: Any) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, kind.as_pointer())


def _lanes_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = context.get_value_type(Lanes(signature.args[0].dtype))
    return address(context, builder, kind, signature.args[0], *values[:3])


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + WIDTH], unchecked."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_lanes_at(context, builder, signature, values), align=4)

    return (Lanes(array.dtype)(array, *_INDEX), emit) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """array[row, column : column + WIDTH] = lanes, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _lanes_at(context, builder, signature, values), align=4)

    fits = array.layout == "C" and lanes == Lanes(array.dtype)
    return (types.none(array, *_INDEX, lanes), emit) if fits else None


@device
def spread(array: Any, row: int, column: int) -> Any:
    """array[row, column] in every lane, with no test for a negative index."""
    return splat(array, array[numba.uintp(row), numba.uintp(column)])
