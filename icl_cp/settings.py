"""What to pretrain and how. A checkpoint stores these, and they rebuild its model."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .tasks import Prior

_CHOICES = {
    "architecture": ("dense", "any-size", "gated"),
    "features": ("linear", "smooth"),
    "recipe": ("probe", "poster"),
}
_COUNTS = ("n", "d", "layers", "heads", "steps", "batch_size")
_DENSE_ONLY = (
    *("recipe", "n", "d", "heads", "isotropic", "cold_start"),
    *("prior", "input_scale", "weight_scale", "noise"),
)
_FIXED = {"dense": (), "any-size": _DENSE_ONLY, "gated": (*_DENSE_ONLY, "features", "layers")}


@dataclass(frozen=True)
class TrainSettings:
    """docs/training.md describes each field."""

    architecture: str = "dense"
    features: str = "linear"
    recipe: str = "probe"
    prior: str = "poster"
    input_scale: float = 1.0
    weight_scale: float = 1.0
    noise: float = 0.5
    n: int = 50
    d: int = 5
    layers: int = 4
    heads: int = 1
    isotropic: bool = False
    cold_start: bool = False
    steps: int = 2000
    batch_size: int = 128
    learning_rate: float = 0.01
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be {' or '.join(choices)}, not {value!r}")
        for name, least in {**dict.fromkeys(_COUNTS, 1), "seed": 0}.items():
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive and finite, not {self.learning_rate}")
        self.task_prior()
        if self.architecture == "dense" and self.features != "linear":
            raise ValueError("smooth features need the any-size architecture")
        fixed = _FIXED[self.architecture]
        if changed := [name for name in fixed if getattr(self, name) != getattr(type(self), name)]:
            raise ValueError(
                f"{', '.join(changed)} cannot be set for the {self.architecture} architecture,"
                " which draws its own tasks of every size"
            )

    def task_prior(self) -> "Prior":
        from .tasks import Prior  # not at the top: `icl-cp --help` reads the defaults without torch

        return Prior(self.prior, self.input_scale, self.weight_scale, self.noise)
