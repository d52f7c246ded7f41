"""The table of kernel cases, and their seeded inputs on any device."""

import math
import os
import random
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

NOISE = 0.5


class Case(NamedTuple):
    """The shape of one `lsa_ranks` call. The defaults are the headline case."""

    n: int = 100  # context rows
    d: int = 10  # inputs a row
    m: int = 64  # queries
    g: int = 1024  # candidates a query
    layers: int = 4
    heads: int = 1
    weights: Literal["descent", "shipped", "untrained"] = "descent"
    shuffled: bool = False  # the order of the candidates

    @property
    def name(self) -> str:
        """What sets this case apart from the headline, such as "n=10,d=1"."""
        changed = [f"{k}={v}" for k, v in self._asdict().items() if v != self._field_defaults[k]]
        return ",".join(changed) or "headline"

    @property
    def standardize(self) -> bool:
        """The `standardize` argument that this case's weights expect."""
        return self.weights == "shipped"

    @property
    def isotropic(self) -> bool:
        """The `isotropic` argument that this case's weights allow."""
        return self.weights == "shipped"


HEADLINE = Case()

# Each sweep moves one field away from the headline.
SWEEPS = {
    "n": (10, 100, 1_000, 10_000, 100_000),
    "d": (1, 4, 10, 32, 64, 128),
    "g": (1, 16, 128, 1024, 8192),
    "m": (1, 8, 64, 640),
    "layers": (1, 4, 12),
    "heads": (1, 4),
    "weights": ("descent", "shipped", "untrained"),
}
_CORNERS = (
    Case(n=10, d=1, g=512, layers=1),
    Case(n=10, d=1, g=512),
    Case(n=10, d=32, g=512),
    Case(n=10_000, d=1, g=512),
    Case(n=10_000, d=32, g=512),
    Case(d=32, g=512, layers=8, heads=2),
    Case(n=1_000, d=128, g=16),
    Case(n=10_000, g=1),
    Case(n=10_000, m=8, g=1),
    Case(n=10_000, d=3, m=1, g=1, layers=1),
    Case(n=10, d=1, m=1, g=1, layers=1),
    *(Case(n=n, d=3, g=512, layers=layers) for n in (30, 100) for layers in (1, 2)),
    Case(d=3, shuffled=True),
    Case(n=37, d=7, g=600, layers=3, heads=3),
)
_SWEPT = (HEADLINE._replace(**{k: v}) for k, values in SWEEPS.items() for v in values)
CASES = {case.name: case for case in (HEADLINE, *_SWEPT, *_CORNERS)}


def drawn_cases(count: int = 16, seed: int = 2027) -> list[Case]:
    """Shapes that no code is tuned on. Tune on another seed.

    n, d and g are log-uniform, with one draw in each of `count` equal parts of their ranges.
    """
    draw = random.Random(seed).random  # the one method whose stream Python keeps across versions

    def log_uniform(low: int, high: int) -> list[int]:
        values = [round(low * (high / low) ** ((k + draw()) / count)) for k in range(count)]
        return sorted(values, key=lambda _: draw())

    sizes = zip(log_uniform(30, 10_000), log_uniform(3, 32), log_uniform(512, 2048), strict=True)
    return [
        Case(n=n, d=d, g=g, layers=2 + int(5 * draw()), heads=1 + int(2 * draw()))
        for n, d, g in sizes
    ]


# `lsa_sets` has no grid, so g plays no part. The estimators call it with the shipped weights.
_SETS = Case(m=1_000, weights="shipped")
SET_CASES = {
    case.name: case
    for case in (
        _SETS,
        *(_SETS._replace(n=n) for n in (1_000, 10_000)),
        *(_SETS._replace(d=d) for d in (33, 100)),
        _SETS._replace(weights="descent"),
    )
}

# Large along one axis at a time, for peak memory.
LARGE = {
    case.name: case
    for case in (Case(n=100_000, d=32), Case(m=20_000), Case(g=262_144), Case(n=10_000, d=128))
}


class Table(NamedTuple):
    """The shape of one estimator job: fit on n rows of d columns, then give m intervals."""

    n: int = 100
    d: int = 10
    m: int = 1_000

    @property
    def name(self) -> str:
        return f"n={self.n},d={self.d},m={self.m}"


LINEAR_TABLES = (
    Table(),
    *(Table(n=n) for n in (30, 1_000, 10_000)),
    *(Table(d=d) for d in (1, 33, 100)),
    Table(n=1_000, d=100),
    Table(n=10_000, d=100),
)
SMOOTH_TABLES = (Table(m=100), Table(n=30, m=100), Table(n=1_000, m=100), Table(n=5_000, m=100))
GATED_TABLES = (
    Table(m=100),
    Table(),
    *(Table(n=n, m=m) for n in (30, 300, 700, 1_000, 5_000) for m in (100, 1_000)),
    *(Table(d=d, m=100) for d in (1, 33, 100, 5_000)),
)
# CV+ takes minutes on these, so only the report times them.
LONG_TABLES = (Table(n=20_000), Table(n=100_000))
QUESTION_TABLES = (Table(m=100), Table(n=1_000))
LSA_QUESTION_TABLES = (Table(m=100), Table(n=1_000, m=100))

Item = TypeVar("Item")


def size() -> str:
    """How much to run, from the environment: "smoke", "default" or "full"."""
    value = os.environ.get("ICL_CP_BENCHMARKS") or "default"
    if value not in ("smoke", "default", "full"):
        raise ValueError(f"ICL_CP_BENCHMARKS must be smoke, default or full, not {value!r}")
    return value


def selected(items: Iterable[Item]) -> list[Item]:
    """All of a table of cases, or its first one in a smoke run."""
    return list(items)[: 1 if size() == "smoke" else None]


def devices() -> list[str]:
    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def linear_task(rows: int, d: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """x ~ N(0, I) and y = w·x + NOISE·ε with w ~ N(0, I/d), so labels have a spread near 1."""
    x = torch.randn(rows, d, generator=generator)
    w = torch.randn(d, generator=generator) / math.sqrt(d)
    return x, x @ w + NOISE * torch.randn(rows, generator=generator)


def make_inputs(case: Case, device: str | torch.device = "cpu") -> tuple[Tensor, ...]:
    """float32 x, y, x_query, z, w_pv and w_kq. Pass `standardize=case.standardize` with them."""
    generator = torch.Generator().manual_seed(0)
    weights = _make_weights(case, generator)
    x, y = linear_task(case.n + case.m, case.d, generator)
    reach = 20.0 if case.weights == "untrained" else 4.0
    z = torch.linspace(-reach, reach, case.g)
    if case.shuffled:
        z = z[torch.randperm(case.g, generator=generator)]
    tensors = (x[: case.n], y[: case.n], x[case.n :], z)
    return tuple(t.to(device, torch.float32) for t in (*tensors, *weights))


def _make_weights(case: Case, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    if case.weights == "shipped":  # brings its own depth and head count
        from icl_cp.checkpoint import load, shipped_path

        return load(shipped_path("linear"))[0].standardized_weights(case.n, case.d)
    size = case.d + 1
    noise = torch.randn(2, case.layers, case.heads, size, size, generator=generator) / size**0.5
    if case.weights == "untrained":
        return 0.3 * noise[0] / case.heads, 0.3 * noise[1]
    # Preconditioned gradient descent (von Oswald et al. 2023), which is where training ends up,
    # made dense by noise. The step is one over the largest eigenvalue expected of the inputs.
    step = 1 / (1 + math.sqrt(case.d / case.n)) ** 2
    values = torch.diag(torch.tensor([-0.1] * case.d + [-1.0]))
    keys = torch.diag(torch.tensor([1.0] * case.d + [0.0]))
    return step / case.heads * (values + 0.05 * noise[0]), keys + 0.05 * noise[1]
