"""The gated learner's few numbers, as a module that can be pretrained and stored."""

import numpy as np
import torch
from torch import Tensor, nn

from icl_cp_kernels.gated import Parameters, reference

from ...tasks import numpy_generator
from .learner import GatedLearner
from .tasks import draw_table


class GatedModel(nn.Module):
    """Holds the logarithm of each of `Parameters`, which starts at its default."""

    features = "gated"

    def __init__(self) -> None:
        super().__init__()
        starts = torch.tensor(Parameters(), dtype=torch.float64).log()
        self.logs = nn.ParameterDict(zip(Parameters._fields, starts, strict=True))

    def values(self) -> Parameters:
        """As tensors that carry a gradient."""
        return Parameters(**{name: value.exp() for name, value in self.logs.items()})

    def learner(self) -> GatedLearner:
        """The values as they are now, ready to score tables."""
        return GatedLearner(Parameters._make(value.item() for value in self.values()))

    def training_loss(self, batch_size: int, generator: torch.Generator) -> Tensor:
        """The mean log loss on fresh synthetic tables, up to a constant."""
        parameters, rng = self.values(), numpy_generator(generator)
        tables = (draw_table(rng) for _ in range(batch_size))
        return torch.stack([log_loss(x, y, parameters) for x, y in tables]).mean()


def log_loss(x: np.ndarray, y: np.ndarray, parameters: Parameters) -> Tensor:
    """Minus the mean log density of each label given the others, up to a constant.

    The gate that scores a token sees its label, so here each token gets a gate made without it.
    The tilt and the noise head shape a score but no density, so they get no gradient.
    """
    like, count = parameters.sharpness, len(y)
    makers, bias = reference.residual_makers(like.new_tensor(x), parameters)
    warped, log_slope, allowed = (part[0] for part in reference.warps(like.new_tensor(y[None])))
    warped, log_slope, bias = warped[allowed], log_slope[allowed, None], bias[allowed, :, None]
    residuals = torch.einsum("hij,wj->whi", makers, warped)
    diagonal = makers.diagonal(dim1=1, dim2=2)
    energy = (residuals * warped[:, None]).sum(-1, keepdim=True)
    without = (energy - residuals**2 / diagonal).maximum(1e-9 * energy)
    other_slopes = (log_slope.sum(-1, keepdim=True) - log_slope) / (count - 1)
    evidence = bias - diagonal.log() / 2 - (count - 2) * (without.log() / 2 - other_slopes)
    gates = (parameters.sharpness_at(count) * evidence).flatten(0, 1).log_softmax(0)
    student = (diagonal / without).log() / 2 - (count - 1) / 2 * (energy / without).log()
    return -(gates + (student + log_slope).flatten(0, 1)).logsumexp(0).mean()
