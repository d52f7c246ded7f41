"""Choose a back end. Each is a module, and is imported on first use."""

import functools
import importlib
from types import ModuleType
from typing import Literal, get_args

import torch

FusedBackend = Literal["auto", "cpu", "triton"]
Backend = Literal[FusedBackend, "reference"]

_NAMES = get_args(Backend)


def choose_backend(name: str, device: torch.device) -> ModuleType:
    """The LSA's module for `name`, or an error that says why it cannot run."""
    if name not in _NAMES:
        raise ValueError(f"backend must be 'auto', 'cpu', 'triton' or 'reference', not {name!r}")
    if name == "reference" or (name == "auto" and device.type not in ("cpu", "cuda")):
        return importlib.import_module(".reference", __package__)
    return choose_fused_backend(name, device, __package__)


@functools.cache
def choose_fused_backend(name: str, device: torch.device, package: str) -> ModuleType:
    """The package's `cpu` or `gpu` module, or an error that says why it cannot run on `device`."""
    if name == "auto":
        name = "cpu" if device.type == "cpu" else "triton"
    if name == "cpu":
        if device.type != "cpu":
            raise ValueError(f"backend 'cpu' needs tensors on the CPU, but they are on {device}")
        return importlib.import_module(".cpu", package)
    if name == "triton":
        _check_triton()
        importlib.import_module(".gpu", __package__).check_device(device)
        return importlib.import_module(".gpu", package)
    raise ValueError(f"backend must be 'auto', 'cpu' or 'triton', not {name!r}")


def _check_triton() -> None:
    """Triton is an extra, and CUDA builds of PyTorch before 2.10 bring one that is too old."""
    needs = "backend 'triton' needs Triton 3.6 or later (in a clone: pip install '.[gpu]')"
    try:
        version = importlib.import_module("triton").__version__
    except ImportError as error:
        raise RuntimeError(f"{needs}: {error}") from error
    if tuple(map(int, version.split(".")[:2])) < (3, 6):
        raise RuntimeError(f"{needs}, but {version} is installed")
