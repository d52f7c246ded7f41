"""Checkpoints: safetensors files with a format version and the training settings."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from .files import atomic_path
from .model import Model, build_model
from .settings import TrainSettings

FORMAT_VERSION = 1
# One metadata entry, since safetensors writes several in an order that changes from run to run.
_HEADER_KEY = "icl-cp"
_OPTIMIZER_PREFIX = "optimizer/"

# The file in checkpoints/ for each value of an estimator's `features`.
SHIPPED = {
    "auto": "gated.safetensors",
    "gated": "gated.safetensors",
    "linear": "linear.safetensors",
    "smooth": "smooth.safetensors",
}


def shipped_path(features: str = "linear") -> Path:
    """The checkpoint that comes with the package."""
    if features not in SHIPPED:
        raise ValueError(f"features must be one of {list(SHIPPED)}, not {features!r}")
    return Path(__file__).parent / "checkpoints" / SHIPPED[features]


def save(
    path: str | os.PathLike[str],
    model: nn.Module,
    settings: TrainSettings,
    optimizer_state: dict[str, Tensor] | None = None,
) -> None:
    """Write the file whole or not at all. `optimizer_state` marks an unfinished run."""
    extra = {_OPTIMIZER_PREFIX + name: value for name, value in (optimizer_state or {}).items()}
    tensors = {name: t.cpu().contiguous() for name, t in (model.state_dict() | extra).items()}
    header = {
        "format_version": FORMAT_VERSION,
        "settings": dataclasses.asdict(settings),
        "sha256": _digest(tensors),
    }
    with atomic_path(Path(path)) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def load(path: str | os.PathLike[str]) -> tuple[Model, TrainSettings]:
    """The model, on the CPU, and its settings. Raises ValueError for a file it cannot use."""
    model, settings, _ = load_with_optimizer(path)
    return model, settings


def load_with_optimizer(
    path: str | os.PathLike[str],
) -> tuple[Model, TrainSettings, dict[str, Tensor]]:
    """As `load`, with the `optimizer_state` that was saved."""
    header, tensors = _read(Path(path))
    optimizer_state = {
        name.removeprefix(_OPTIMIZER_PREFIX): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(_OPTIMIZER_PREFIX)
    }
    try:
        settings = TrainSettings(**header["settings"])
        model = build_model(settings)
        model.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: its settings do not fit ({error})") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError(f"{path} holds weights that are not finite")
    return model.eval(), settings, optimizer_state


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint file at {path}")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if _HEADER_KEY not in metadata:
                raise ValueError(f"{path} is a safetensors file, but not an icl-cp checkpoint")
            # Copied out of the memory map, so that the file can be replaced while they live.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file ({error})") from error
    try:
        header = json.loads(metadata[_HEADER_KEY])
        version = int(header["format_version"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its format version cannot be read") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this icl-cp reads up to {FORMAT_VERSION};"
            " upgrade icl-cp"
        )
    if header.get("sha256") != _digest(tensors):
        raise ValueError(f"{path} is damaged: its weights do not match their checksum")
    return header, tensors


def _digest(tensors: dict[str, Tensor]) -> str:
    contents = (tensors[name].numpy().tobytes() for name in sorted(tensors))
    return hashlib.sha256(b"".join(contents)).hexdigest()
