"""Functions that only Numba kernels call, optimised once, as part of the kernel.

With `numba.njit`, each would be optimised and turned into machine code along with all that it
calls, at every level of nesting and for every literal argument.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba.core import codegen, compiler, registry, types
from numba.core.typing import templates
from numba.extending import lower_builtin


class _Unoptimised(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool) -> Any:
    flags: Any = compiler.Flags()
    target = registry.cpu_target
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt, flags.forceinline = "numpy", False, inline
    library = _Unoptimised(target.target_context.codegen(), function.__qualname__)
    contexts = target.typing_context, target.target_context
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)


def callee(choose: Callable[..., Callable[..., Any]], inline: bool) -> Any:
    """A name under which kernels call `choose(*argument types)`, with arguments by position."""

    def name(*_: Any) -> None:
        raise TypeError("only a kernel can call this function")

    class Template(templates.AbstractTemplate):
        key = staticmethod(name)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            return None if keywords else _compile(choose(*arguments), arguments, inline).signature

    @lower_builtin(name, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = _compile(choose(*signature.args), signature.args, inline)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, signature, values)

    templates.infer_global(name, types.Function(Template))
    return name
