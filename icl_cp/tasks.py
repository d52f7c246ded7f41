"""Priors over linear regression tasks, y = w·x + ε."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

PRIORS = ("poster", "gaussian", "mixed")


class Tasks(NamedTuple):
    x: Tensor  # [tasks, rows, d]
    y: Tensor  # [tasks, rows]
    signal: Tensor  # [tasks, rows]: y without its noise
    noise: Tensor  # [tasks]: σ


@dataclass(frozen=True)
class Prior:
    """w ~ N(0, γ²I) and ε ~ N(0, σ²), with γ = `weight_scale` and a = `input_scale`.

    - "poster": x ~ U(−a, a) and σ = `noise`.
    - "gaussian": x ~ N(0, a²I) and σ ~ U(0, `noise`), as in Vladymyrov et al. 2024.
    - "mixed": as "gaussian", but each task's inputs are correlated, from not at all to nearly
      collinear.
    """

    name: str = "poster"
    input_scale: float = 1.0
    weight_scale: float = 1.0
    noise: float = 0.5

    def __post_init__(self) -> None:
        if self.name not in PRIORS:
            raise ValueError(f"prior must be one of {', '.join(PRIORS)}, not {self.name!r}")
        for name in ("input_scale", "weight_scale"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {getattr(self, name)}")
        if not 0 <= self.noise < math.inf:
            raise ValueError(f"noise must be finite and at least 0, not {self.noise}")

    def scales(self, d: int) -> tuple[float, float]:
        """The root mean square of an input and of a label, over all tasks."""
        if self.name == "poster":
            input_variance, noise_variance = self.input_scale**2 / 3, self.noise**2
        else:
            input_variance, noise_variance = self.input_scale**2, self.noise**2 / 3
        label_variance = d * input_variance * self.weight_scale**2 + noise_variance
        return math.sqrt(input_variance), math.sqrt(label_variance)

    def sample(self, tasks: int, rows: int, d: int, generator: torch.Generator) -> Tasks:
        """float32 tasks on the generator's device. The rows of a task are independent."""

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, device=generator.device)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, device=generator.device)

        if self.name == "poster":
            x = 2 * uniform(tasks, rows, d) - 1
            noise = x.new_full((tasks,), self.noise)
        else:
            x = normal(tasks, rows, d)
            noise = self.noise * uniform(tasks)
        if self.name == "mixed":
            # Every input shares in one common factor, with a random sign, and keeps variance 1.
            share = uniform(tasks, 1, 1)
            common = normal(tasks, rows, 1) * normal(tasks, 1, d).sign()
            x = (1 - share).sqrt() * x + share.sqrt() * common
        x = self.input_scale * x
        signal = (x @ (self.weight_scale * normal(tasks, d, 1)))[..., 0]
        return Tasks(x, signal + noise[:, None] * normal(tasks, rows), signal, noise)


def seeded(*key: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator whose stream is unrelated to that of any other key."""
    seed = np.random.SeedSequence(key[0], spawn_key=key[1:]).generate_state(1, np.uint64)[0]
    return torch.Generator(device).manual_seed(int(seed))


def numpy_generator(generator: torch.Generator) -> np.random.Generator:
    """A NumPy stream seeded by the next draw of a PyTorch one."""
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    return np.random.default_rng(int(seed))
