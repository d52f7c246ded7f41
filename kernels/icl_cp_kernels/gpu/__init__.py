"""The `triton` back end: fused kernels up to MAX_FUSED_D inputs, and PyTorch in chunks above."""

import threading

import numpy as np
import torch
from torch import Tensor

from ..problem import Problem, check_finite, is_capturing, make_problem
from ..triton_launch import INTERPRETED
from . import launch, wide
from .settings import MAX_FUSED_D

_OTHERWISE = "Use the CPU, or for the LSA backend='reference', which runs on any device."
_thread_state = threading.local()


def check_device(device: torch.device) -> None:
    """Raise, with the reason, unless the kernels can run on `device`."""
    if device.type == "cpu" and INTERPRETED:
        return
    if device.type != "cuda":
        raise ValueError(
            f"backend 'triton' needs tensors on a CUDA device, but they are on {device}. To"
            " interpret the kernel on the CPU, set TRITON_INTERPRET=1 before importing Triton."
        )
    if torch.version.hip:
        raise RuntimeError(f"backend 'triton' needs an NVIDIA GPU. {_OTHERWISE}")
    if (capability := torch.cuda.get_device_capability(device)) < (8, 0):
        raise RuntimeError(
            f"backend 'triton' needs compute capability 8.0 or later, but {device} has"
            f" {capability[0]}.{capability[1]}. {_OTHERWISE}"
        )


def ranks(problem: Problem) -> Tensor:
    """int32 [tasks, m, g], with no synchronisation."""
    return launch.compute_ranks(problem) if _is_fused(problem) else wide.ranks(problem)


def compute_checked_ranks(inputs: tuple[Tensor, ...], options: tuple[bool, ...]) -> Tensor:
    """Return `ranks(make_problem(inputs, options))`, or raise the error of `check_finite`.

    The fused kernels test every value that they read and set a flag in pinned host memory, so the
    check costs one synchronisation and no launch. A CUDA graph cannot record that, and skips it.
    """
    device = inputs[0].device
    if inputs[0].shape[-1] > MAX_FUSED_D or is_capturing(device):
        check_finite(inputs)
        return ranks(make_problem(inputs, options))
    has_float8 = any(tensor.itemsize == 1 for tensor in inputs)  # which Triton cannot always load
    problem = make_problem(inputs, options, widen=has_float8)
    flag, flag_view = _get_nonfinite_flag()
    flag_view[0] = 0
    result = launch.compute_ranks(problem, flag)
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    if flag_view[0]:
        check_finite(inputs)
    return result


def coefficients(problem: Problem) -> Tensor:
    """c(z) at every candidate, with no interpolation, [tasks, m, g, d+1]."""
    return (launch.compute_coefficients if _is_fused(problem) else wide.coefficients)(problem)


def _is_fused(problem: Problem) -> bool:
    return problem.x.shape[-1] <= MAX_FUSED_D


def _get_nonfinite_flag() -> tuple[Tensor, np.ndarray]:
    """The calling thread's flag, and a NumPy view of it, which is faster to read and write."""
    if not hasattr(_thread_state, "flag"):
        pinned = torch.cuda.is_available()
        flag = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=pinned)
        _thread_state.flag = flag, flag.numpy()
    return _thread_state.flag
