"""The gated kernels behind the learner protocol."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from icl_cp_kernels import Sets, gated_sets
from icl_cp_kernels.gated import Parameters, gated_masses, reference

from ..limits import GATED, Limits
from ..protocol import Count


@dataclass(frozen=True)
class GatedLearner:
    """Its `scores` are plain PyTorch, and every answer comes from the fused kernels."""

    parameters: Parameters
    limits: Limits = GATED

    def scores(self, x: Tensor, labels: Tensor) -> Tensor:
        return reference.scores(x, labels, self.parameters)

    def signed_scores(self, x: Tensor, labels: Tensor) -> Tensor:
        return reference.scores(x, labels, self.parameters, signed=True)

    def mass_below(self, x: Tensor, y: Tensor, x_query: Tensor, z: Tensor, count: Count) -> Tensor:
        return gated_masses(x, y, x_query, z, self.parameters, *count)

    def sets_within(
        self, x: Tensor, y: Tensor, x_query: Tensor, budgets: np.ndarray, count: Count
    ) -> Sets:
        return gated_sets(x, y, x_query, budgets, self.parameters, **count._asdict())

    def chunk_queries(self, n: int, d: int) -> int:
        # Each call factorises again, which costs about as much as 100 queries on a long table.
        return max(1024, 2**21 // (n + 200)) if d < n else 64
