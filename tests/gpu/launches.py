"""Observe what the Triton back ends allocate and launch, on a GPU or under the interpreter."""

from typing import NamedTuple

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpu.profiling import profile_call
from icl_cp_kernels.triton_launch import Launch

_READS_VALUES = {"_local_scalar_dense", "nonzero", "_unique2"}
_NO_KERNEL = {"empty", "new_empty", "empty_like", "_unsafe_view"}


class Counts(NamedTuple):
    launches: int
    synchronizations: int


def poison_allocations(monkeypatch):
    """Fill floating-point buffers with NaN, so that reading an unwritten entry changes results."""
    new_empty = torch.Tensor.new_empty

    def new_poisoned(*arguments, **options):
        tensor = new_empty(*arguments, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", new_poisoned)


class _OperationLog(TorchDispatchMode):
    """Names the PyTorch operations that would launch a kernel, also inside `icl_cp` operators."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "icl_cp":
            with self:
                key = torch._C.DispatchKey.CompositeExplicitAutograd
                return function._op_dk(key, *args, **kwargs or {})
        name = function.overloadpacket.__name__
        if not function.is_view and name not in _NO_KERNEL:
            self.names.append(name)
        return function(*args, **kwargs or {})


def record_launches(call, device):
    """Count a warm call's launches: by the profiler on a GPU, and else by its operations."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "new_empty", torch._C.TensorBase.new_empty)  # not poisoned
        if device == "cuda":
            profile = profile_call(call)
            return Counts(profile.launches, profile.synchronizations)
        call()
        log, run = _OperationLog(), Launch.run

        def run_as_one_operation(self):
            count = len(log.names)
            run(self)
            log.names[count:] = [self.kernel.fn.__name__]  # the interpreter copies its arguments

        patch.setattr(Launch, "run", run_as_one_operation)
        with log:
            call()
    return Counts(len(log.names), sum(name in _READS_VALUES for name in log.names))
