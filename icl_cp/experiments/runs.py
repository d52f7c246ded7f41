"""One run: a method, trained if it needs to be, and measured on fresh tasks."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icl_cp_kernels import lsa_ranks

from .. import conformal
from ..estimators.ridge import RidgeConformalRegressor, SplitRidgeConformalRegressor
from ..model import LSA
from ..settings import TrainSettings
from ..tasks import Prior, Tasks, seeded
from ..training import DivergenceError, train

METHODS = ("icl-probe", "icl-poster", "ridge-full", "ridge-split")
METRICS = (
    *("coverage", "coverage_error", "coverage_spread"),
    *("width", "width_ratio", "overlap", "near_overlap", "reaches_grid_end"),
)
_GRID_HALF_WIDTH = 6.0  # in root mean squares of the label

# Several runs can evaluate one model. The result depends only on the arguments.
trained = functools.lru_cache(maxsize=8)(train)


@dataclass(frozen=True)
class Evaluation:
    """Fresh tasks, and what is asked of them. Every method sees the same tasks."""

    prior: str = "poster"
    input_scale: float = 1.0
    weight_scale: float = 1.0
    noise: float = 0.5
    n: int = 50
    d: int = 5
    confidence: float = 0.9
    contexts: int = 400
    queries: int = 200  # per context, for coverage
    set_queries: int = 5  # how many of those have their whole set computed
    candidates: int = 1024
    seed: int = 0

    def __post_init__(self) -> None:
        least = {"n": 2, "d": 1, "contexts": 2, "queries": 2, "set_queries": 1, "candidates": 2}
        for name, value in least.items():
            if getattr(self, name) < value:
                raise ValueError(f"{name} must be at least {value}, not {getattr(self, name)}")
        conformal.exact_level(self.confidence)
        self.task_prior()

    def task_prior(self) -> Prior:
        return Prior(self.prior, self.input_scale, self.weight_scale, self.noise)

    def tasks(self) -> Tasks:
        """n context rows, then the queries. No training key has three parts."""
        rows, generator = self.n + self.queries, seeded(self.seed, 0, 0)
        return self.task_prior().sample(self.contexts, rows, self.d, generator)

    def grid(self) -> Tensor:
        end = _GRID_HALF_WIDTH * self.task_prior().scales(self.d)[1]
        return torch.linspace(-end, end, self.candidates)


@dataclass(frozen=True)
class Run:
    method: str
    evaluation: Evaluation
    training: TrainSettings | None = None
    device: str = "cpu"
    standardize: bool = False

    def columns(self) -> dict[str, Any]:
        """Every setting, flat, as a table has them."""
        training = dataclasses.asdict(self.training) if self.training else {}
        return (
            {"method": self.method, "standardize": self.standardize, "device": self.device}
            | dataclasses.asdict(self.evaluation)
            | {f"train_{name}": value for name, value in training.items()}
        )


def measure(run: Run) -> dict[str, Any]:
    """The METRICS of a run. Coverage is taken at the true labels, and the rest on the grid."""
    oracle_covered, oracle = _ridge_sets("ridge-full", run.evaluation)
    try:
        if run.method == "ridge-full":
            covered, kept = oracle_covered, oracle
        elif run.method == "ridge-split":
            covered, kept = _ridge_sets(run.method, run.evaluation)
        else:
            covered, kept = _icl_sets(run)
    except DivergenceError:
        return {"status": "diverged"} | dict.fromkeys(METRICS)
    by_context = covered.mean(-1)
    # Part of the variance across contexts comes only from having finitely many queries.
    sampling = (by_context * (1 - by_context)).mean() / (covered.shape[-1] - 1)
    grid, sizes = run.evaluation.grid(), kept.sum(-1)
    metrics = {
        "coverage": by_context.mean(),
        "coverage_error": by_context.std(ddof=1) / np.sqrt(len(by_context)),
        "coverage_spread": np.sqrt(max(by_context.var(ddof=1) - sampling, 0.0)),
        "width": np.median(sizes) * float(grid[1] - grid[0]),
        "width_ratio": np.median(sizes / oracle.sum(-1).clip(min=1)),
        "overlap": _overlap(kept, oracle),
        "near_overlap": _overlap(kept & _near(oracle), oracle),
        "reaches_grid_end": (kept[..., 0] | kept[..., -1]).mean(),
    }
    return {"status": "ok"} | {name: float(value) for name, value in metrics.items()}


def p_value_curve(run: Run) -> dict[str, Any]:
    """The p-value of every candidate on the grid, for the first query of the first context."""
    tasks, n, grid = run.evaluation.tasks(), run.evaluation.n, run.evaluation.grid()
    x, y, x_query = tasks.x[0, :n], tasks.y[0, :n], tasks.x[0, n : n + 1]
    curve = {"status": "ok", "label": float(tasks.y[0, n]), "z": grid.tolist()}
    try:
        if run.training is None:
            ridge = ridge_regressor(run.method, float(tasks.noise[0]), run.evaluation)
            p = ridge.fit(x.numpy(), y.numpy()).p_values(x_query.numpy(), grid.numpy())
        else:
            p = conformal.p_values(icl_ranks(run, x, y, x_query, grid), n)
    except DivergenceError:
        return curve | {"status": "diverged", "p_value": [None] * len(grid)}
    return curve | {"p_value": p[0].tolist()}


def icl_ranks(run: Run, *tensors: Tensor, backend: Any = "auto") -> Tensor:
    """`lsa_ranks` of (x, y, x_query, z) with the run's model, on its device."""
    model = trained(run.training, device=run.device, progress=False)
    assert isinstance(model, LSA)
    weights = model.w_pv, model.w_kq
    if run.standardize:
        weights = model.standardized_weights(run.evaluation.n, run.evaluation.d)
    arguments = (tensor.to(run.device, torch.float32) for tensor in (*tensors, *weights))
    return lsa_ranks(
        *arguments, readout=model.readout, standardize=run.standardize, backend=backend
    ).cpu()


def ridge_regressor(method: str, noise: float, evaluation: Evaluation) -> Any:
    """Ridge at the Bayes penalty σ²/γ² of a task whose noise is σ, and with no intercept."""
    kind = {"ridge-full": RidgeConformalRegressor, "ridge-split": SplitRidgeConformalRegressor}
    return kind[method](penalty=(noise / evaluation.weight_scale) ** 2, fit_intercept=False)


def _overlap(kept: np.ndarray, oracle: np.ndarray) -> float:
    """The mean intersection over union. Two empty sets agree."""
    both, either = (kept & oracle).sum(-1), (kept | oracle).sum(-1)
    return np.where(either > 0, both / either.clip(min=1), 1.0).mean()


def _near(oracle: np.ndarray) -> np.ndarray:
    """The oracle's interval, with its own width added on each side."""
    position = np.arange(oracle.shape[-1])
    first = oracle.argmax(-1, keepdims=True)
    last = position[-1] - oracle[..., ::-1].argmax(-1, keepdims=True)
    return abs(position - (first + last) / 2) <= 1.5 * (last - first + 1)


def _icl_sets(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Which labels are covered, [contexts, queries], and the sets, [contexts, set_queries, g]."""
    evaluation, n = run.evaluation, run.evaluation.n
    x, y, _, _ = evaluation.tasks()
    at_labels = icl_ranks(run, x[:, :n], y[:, :n], x[:, n:], y[:, n:, None])[..., 0]
    queries = x[:, n : n + evaluation.set_queries]
    on_grid = icl_ranks(run, x[:, :n], y[:, :n], queries, evaluation.grid())
    limit = conformal.max_rank(evaluation.confidence, n)
    return (at_labels <= limit).numpy(), (on_grid <= limit).numpy()


@functools.lru_cache(maxsize=8)
def _ridge_sets(method: str, evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """As `_icl_sets`."""
    n, grid = evaluation.n, evaluation.grid().numpy()
    alpha = float(1 - conformal.exact_level(evaluation.confidence))
    covered, kept = [], []
    for x, y, _, noise in zip(*(tensor.numpy() for tensor in evaluation.tasks()), strict=True):
        ridge = ridge_regressor(method, float(noise), evaluation).fit(x[:n], y[:n])
        covered.append(ridge.p_values(x[n:], y[n:, None])[:, 0] > alpha)
        kept.append(ridge.p_values(x[n : n + evaluation.set_queries], grid) > alpha)
    return np.array(covered), np.array(kept)
