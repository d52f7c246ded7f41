"""What one call does on a CUDA device, from PyTorch's profiler."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

_MAX_NAME_LENGTH = 60  # PyTorch's kernels have template names of hundreds of characters


class Profile(NamedTuple):
    """Of one call.

    Attributes:
        launches: kernels, copies and fills that ran on the device.
        synchronizations: times that the host waited for a stream or an event.
        kernel_seconds: the device time of all launches of each name, longest first.
    """

    launches: int
    synchronizations: int
    kernel_seconds: dict[str, float]


def profile_call(call: Callable[[], object]) -> Profile:
    """Run `call` once to warm up, and once under the profiler."""
    call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()  # cudaDeviceSynchronize, which is not counted
    seconds: Counter[str] = Counter()
    launches = synchronizations = 0
    for event in profiler.events():
        if event.device_type == DeviceType.CUDA:
            seconds[event.name[:_MAX_NAME_LENGTH]] += event.device_time * 1e-6
            launches += 1
        elif event.name in ("cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpy"):
            synchronizations += 1
    return Profile(launches, synchronizations, dict(seconds.most_common()))
