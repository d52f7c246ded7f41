"""Seeded pretraining in Gram space, on tasks drawn afresh at every step."""

import dataclasses
import math
import time
from pathlib import Path

import torch
from torch import Tensor, nn

from . import checkpoint
from .model import LSA, Model, build_model, isotropic_part
from .progress import track
from .settings import TrainSettings
from .tasks import seeded

__all__ = ["DivergenceError", "TrainSettings", "dense_loss", "train"]

_PROBES = 16  # per task
_LOSS_KNEE = 4.0  # in units of the labels' variance, which is the loss of predicting 0
_MAX_GRADIENT_NORM = 1.0
_PATIENCE = 20  # steps in a row without a finite gradient
_SAVE_SECONDS = 5.0


class DivergenceError(OverflowError):
    """Training left the range in which the network can be computed."""


def dense_loss(model: LSA, settings: TrainSettings, generator: torch.Generator) -> Tensor:
    """The squared error on one batch of fresh tasks, over the labels' variance."""
    n, probe = settings.n, settings.recipe == "probe"
    rows = n + (_PROBES if probe else 1)
    x, y, signal, _ = settings.task_prior().sample(settings.batch_size, rows, settings.d, generator)
    if probe:
        # A probe's noise would add a constant to the expected loss, and variance to its gradient.
        errors = model(x[:, :n], y[:, :n], x[:, n:]) - signal[:, n:]
    else:
        errors = model(x, nn.functional.pad(y[:, :n], (0, 1))) - y  # the query's z is masked to 0
    losses = (errors / model.scales[-1]).square().mean(-1)
    # The network is a polynomial of degree 3^layers, so one rare task can outweigh a whole run.
    # Past the knee, the loss grows as a logarithm.
    excess = (losses / _LOSS_KNEE).clamp(min=1).log()
    return (losses.clamp(max=_LOSS_KNEE) + _LOSS_KNEE * excess).mean()


def train(
    settings: TrainSettings,
    *,
    device: torch.device | str = "cpu",
    resume_path: Path | None = None,
    progress: bool = True,
) -> Model:
    """Pretrain a model with Adam, and return it on the CPU.

    The run's state is saved at `resume_path` every few seconds. If that file exists, the run goes
    on from it and ends with the weights that an unbroken run gives. The caller removes the file.
    """
    try:
        torch.zeros(1, device=device).uniform_(generator=seeded(0, device=device))
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the second
        reason = str(error).splitlines()[0]
        raise ValueError(f"cannot train on device {str(device)!r}: {reason}") from error
    model = build_model(settings).to(device)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99))
    start = failures = 0
    if resume_path is not None and resume_path.exists():
        start = _restore(resume_path, model, optimizer, settings)
    steps, saved_at = range(start, settings.steps), time.monotonic()
    for step in track(steps, "Training") if progress else steps:
        failures = 0 if _take_step(model, optimizer, settings, step) else failures + 1
        if failures and failures >= min(_PATIENCE, settings.steps - 1):
            raise DivergenceError(
                f"training diverged by step {step + 1}; lower the learning rate"
                f" (now {settings.learning_rate:g}) or use fewer layers"
            )
        if resume_path is not None and time.monotonic() - saved_at >= _SAVE_SECONDS:
            checkpoint.save(resume_path, model, settings, _flat_state(optimizer, step + 1))
            saved_at = time.monotonic()
    return model.cpu().eval()


def _take_step(
    model: Model, optimizer: torch.optim.Optimizer, settings: TrainSettings, step: int
) -> bool:
    """Return False, with the weights unchanged, if the batch overflows."""
    # Each step has its own stream, so resuming needs no generator state.
    generator = seeded(settings.seed, step, device=next(model.parameters()).device)
    if isinstance(model, LSA):
        loss = dense_loss(model, settings, generator)
    else:
        loss = model.training_loss(settings.batch_size, generator)
    optimizer.zero_grad()
    loss.backward()
    if settings.isotropic:
        for weights in model.parameters():
            assert weights.grad is not None
            weights.grad = isotropic_part(weights.grad)
    if not nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM).isfinite():
        return False
    done = (step + 0.5) / settings.steps
    warm_up, decay = min(1.0, done / 0.05), (1 + math.cos(math.pi * done)) / 2
    optimizer.param_groups[0]["lr"] = settings.learning_rate * warm_up * decay
    optimizer.step()
    return True


def _flat_state(optimizer: torch.optim.Optimizer, steps_done: int) -> dict[str, Tensor]:
    flat = {"steps_done": torch.tensor(steps_done)}
    for index, state in optimizer.state_dict()["state"].items():
        flat |= {f"{index}/{name}": value for name, value in state.items()}
    return flat


def _restore(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, settings: TrainSettings
) -> int:
    """Load an unfinished run, and return how many steps it has taken."""
    saved_model, saved_settings, flat = checkpoint.load_with_optimizer(path)
    if "steps_done" not in flat:
        raise ValueError(f"{path} is a finished checkpoint, not a run to resume")
    if saved_settings != settings:
        differences = ", ".join(
            f"{name} = {value}"
            for name, value in dataclasses.asdict(saved_settings).items()
            if value != getattr(settings, name)
        )
        raise ValueError(
            f"{path} holds an unfinished run with other settings ({differences});"
            " use those settings, or delete the file to start again"
        )
    model.load_state_dict(saved_model.state_dict())
    steps_done, restored = int(flat.pop("steps_done")), optimizer.state_dict()
    for key, value in flat.items():
        index, name = key.split("/")
        restored["state"].setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(restored)
    return steps_done
