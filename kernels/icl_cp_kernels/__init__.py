"""Fused kernels for full conformal prediction, with linear self-attention or gated heads."""

from .gated import gated_ranks, gated_sets
from .ranks import lsa_ranks
from .sets import Sets, lsa_sets

__all__ = ["Sets", "gated_ranks", "gated_sets", "lsa_ranks", "lsa_sets"]
