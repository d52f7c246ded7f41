"""What goes beside a timing: the machine, the versions and the machine's SGEMM rate."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from icl_cp.timing import Timing, measure

__all__ = [
    "AVX2",
    "ROOT",
    "Timing",
    "environment",
    "instruction_set",
    "measure",
    "sgemm_rate",
    "threads",
]

ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = ("torch", "triton", "numba", "numpy", "scikit-learn", "mapie", "online-cp", "crepes")

# In a new process's environment, these hold Numba, PyTorch, its compiler and the BLAS to AVX2.
AVX2 = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def instruction_set() -> str:
    """The widest vector instructions in use, such as "AVX-512" or "AVX2"."""
    return torch.backends.cpu.get_cpu_capability().replace("AVX512", "AVX-512")


def environment(device: str = "cpu") -> dict[str, Any]:
    """Hardware, versions, commit and date, ready for JSON."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "cpu": f"{_cpu_name()} ({instruction_set()})",
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name(device) if device.startswith("cuda") else None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
        "commit": _commit(),
        "date": datetime.now(UTC).date().isoformat(),
    }


def sgemm_rate(device: str = "cpu") -> float:
    """FLOP/s of a large float32 matrix product: the better of PyTorch's and NumPy's on a CPU."""
    size = 1024 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    operands = [matrix, matrix.numpy()] if device == "cpu" else [matrix]
    return 2 * size**3 / min(measure(lambda a=a: a @ a, device=device).median for a in operands)


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Give PyTorch, the kernels and every BLAS the same number of threads."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(count):
            torch.set_num_threads(count)
            yield
    finally:
        torch.set_num_threads(before)


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _commit() -> str | None:
    """None outside a git checkout."""
    try:
        command = ["git", "rev-parse", "--short", "HEAD"]
        return (
            subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL).decode().strip()
        )
    except (OSError, subprocess.CalledProcessError):
        return None
