"""Define and launch Triton kernels that compile once and cost the host little for each launch."""

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import triton
import triton.language as tl

INTERPRETED = bool(triton.knobs.runtime.interpret)
WARP_SIZE = 32

Arguments = dict[str, Any]

_compiled_kernels: dict[Hashable, Any] = {}


def define_kernel(unaligned: Iterable[str] = ()) -> Callable[[Callable[..., None]], Any]:
    """A `triton.jit` whose machine code does not depend on the values of the arguments.

    Triton otherwise compiles again when an integer becomes 1 or a multiple of 16, or a pointer
    loses its 16-byte alignment. Integer parameters must be annotated with their width.

    Args:
        unaligned: the pointer parameters that may have any address. All others must point to the
            start of an allocation.
    """

    def decorate(function: Callable[..., None]) -> Any:
        parameters = inspect.signature(function).parameters
        integers = [name for name, spec in parameters.items() if _is_integer(spec.annotation)]
        names = [*integers, *unaligned]
        return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)

    return decorate


def _is_integer(annotation: Any) -> bool:
    return isinstance(annotation, tl.dtype) and annotation.is_int()


class Launch(NamedTuple):
    """One call of a kernel from `define_kernel`, on the current device and stream.

    Attributes:
        kernel: the kernel.
        grid: the number of programs on each axis.
        arguments: a superset of the kernel's arguments, by name.
        variant: identifies the device, the pointers' types and the constexpr arguments.
        warp_count: warps in a program.
        max_registers: for each thread. Without a limit, ptxas may spill with registers to spare.
    """

    kernel: Any
    grid: tuple[int, int, int]
    arguments: Arguments
    variant: Hashable
    warp_count: int
    max_registers: int | None = None

    def get_keywords(self) -> Arguments:
        """The keyword arguments of `kernel[grid](...)`."""
        options = {
            "num_warps": self.warp_count,
            "maxnreg": self.max_registers,
            "num_stages": 1,  # software pipelining would multiply the shared memory
            "enable_fp_fusion": True,
        }
        return options | {name: self.arguments[name] for name in self.kernel.arg_names}

    def run(self) -> None:
        """Enqueue the kernel. Only the first launch of a variant goes through Triton's dispatch."""
        key = self.kernel.fn, self.variant, self.warp_count, self.max_registers
        compiled = _compiled_kernels.get(key)
        if compiled is None:  # the interpreter always returns None
            _compiled_kernels[key] = self.kernel[self.grid](**self.get_keywords())
        else:
            compiled[self.grid](*_make_argument_getter(self.kernel.fn)(self.arguments))


@functools.cache
def _make_argument_getter(function: Callable[..., None]) -> Callable[[Arguments], tuple[Any, ...]]:
    return operator.itemgetter(*inspect.signature(function).parameters)


def divide_up(count: int, divisor: int) -> int:
    """⌈count/divisor⌉. `triton.cdiv` takes several microseconds on the host."""
    return -(-count // divisor)
