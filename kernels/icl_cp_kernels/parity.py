"""The rule that holds a kernel's ranks to the float64 reference, for tests and benchmarks."""

import torch
from torch import Tensor

from . import reference
from .problem import Readout, Standardize, check_finite, check_options, make_problem

# Two scores are "within rounding" if they differ by less than this share of the largest label or
# prediction among the N tokens.
ROUNDING = {torch.float32: 2e-5, torch.float64: 1e-10}


def assert_parity(
    ranks: Tensor,
    *tensors: Tensor,
    readout: Readout = "probe",
    standardize: Standardize = False,
    sample: int | None = None,
) -> None:
    """Raise unless `ranks` is right for `lsa_ranks(*tensors, ...)`.

    A rank must equal the float64 reference's. Where scores are within rounding of R_N it must lie
    between the counts without and with them. `sample` checks only that many seeded positions.
    """
    options = check_options(readout, standardize)
    rounding = min(ROUNDING.get(t.dtype, ROUNDING[torch.float32]) for t in tensors)
    check_finite(tensors)
    problem = make_problem(tuple(t.double() for t in tensors), options)
    expected_shape = (*tensors[2].shape[:-1], tensors[3].shape[-1])
    if ranks.dtype != torch.int32 or ranks.shape != expected_shape:
        raise AssertionError(f"expected int32 {expected_shape}, got {ranks.dtype} {ranks.shape}")
    total, positions = ranks.numel(), None
    if sample is not None and sample < total:
        positions = torch.randint(total, (sample,), generator=torch.Generator().manual_seed(0))
        positions[-1] = total - 1
    for pairs in reference.chunks(problem, positions):
        tokens = reference.input_tokens(problem, pairs)
        residuals = reference.residuals(tokens, problem.w_pv, problem.w_kq, problem.probe)
        labels, scores = tokens[:, -1], residuals.abs()
        size = torch.maximum(labels.abs(), (labels - residuals).abs()).amax(-1, keepdim=True)
        lead = scores[:, -1:] - scores[:, :-1]
        lowest = 1 + (lead > rounding * size).sum(-1)
        highest = 1 + (lead > -rounding * size).sum(-1)
        found = ranks.reshape(-1)[pairs]
        if len(wrong := ((found < lowest) | (found > highest)).nonzero()):
            first = wrong[0, 0]
            raise AssertionError(
                f"rank {found[first]} at flat position {pairs[first]} is outside the reference's"
                f" {lowest[first]} to {highest[first]} ({len(wrong)} of {len(pairs)} are wrong)"
            )
