"""Keep PyTorch usable in a forked child.

Its OpenMP runtime keeps a team of workers for each thread that has run a large operation. A forked
child inherits the record of that team but not the workers, and waits for them for ever. A new
thread has no such record, and starts a team of its own.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_FIRST_PROCESS = os.getpid()


def fork_safe(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """In a forked child, run the function on a new thread."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if os.getpid() == _FIRST_PROCESS:
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *args, **kwargs).result()

    return call
