"""The linear self-attention (LSA) network, with dense weights for one input dimension."""

import math

import torch
from torch import Tensor, nn

from icl_cp_kernels.gram import readout_vector
from icl_cp_kernels.problem import Readout

from .anysize import AnySizeLSA
from .learners import Learner
from .learners.gated import GatedModel
from .learners.limits import dense_limits
from .learners.lsa import DenseLearner
from .settings import TrainSettings
from .tasks import seeded


class LSA(nn.Module):
    """Layers of E ← E + (1/N) Σ_heads W_pv E Eᵀ W_kq E on tokens (x, y).

    `w_pv` and `w_kq` act on raw tokens, and are what `lsa_ranks` takes. The parameters `unit_pv`
    and `unit_kq` are the same network for tokens divided by `scales`, the typical size of an input
    and of a label. One learning rate then suits every prior.
    """

    features = "linear"
    scales: Tensor

    def __init__(
        self,
        d: int,
        layers: int,
        heads: int = 1,
        readout: Readout = "probe",
        scales: tuple[float, float] = (1.0, 1.0),
    ) -> None:
        super().__init__()
        self.d, self.readout = d, readout
        self.unit_pv = nn.Parameter(torch.zeros(layers, heads, d + 1, d + 1))
        self.unit_kq = nn.Parameter(torch.zeros(layers, heads, d + 1, d + 1))
        self.register_buffer("scales", torch.tensor([scales[0]] * d + [scales[1]]))  # T's diagonal

    @property
    def w_pv(self) -> Tensor:
        """T unit_pv T⁻¹, [layers, heads, d+1, d+1]."""
        return self.scales[:, None] * self.unit_pv / self.scales

    @property
    def w_kq(self) -> Tensor:
        """T⁻¹ unit_kq T⁻¹, [layers, heads, d+1, d+1]."""
        return self.unit_kq / self.scales[:, None] / self.scales

    @torch.no_grad()
    def set_gradient_descent(self, step_size: float) -> None:
        """Make each layer one step on ‖y − Xw‖²/2N, for the probe read-out (von Oswald et al.)."""
        d = self.d
        self.unit_pv.zero_()
        self.unit_kq.zero_()
        self.unit_pv[:, 0, d, d] = -step_size * self.scales[0] ** 2
        self.unit_kq[:, 0, :d, :d] = torch.eye(d)

    def learner(self) -> Learner:
        """A copy of the network as it is now, ready to score tables."""
        return DenseLearner(self)

    def standardized_weights(self, n: int, d: int) -> tuple[Tensor, Tensor]:
        """float64 (w_pv, w_kq) for standardised tokens of a table with n rows and d columns."""
        dense_limits(self.d).check_columns(d)
        return self.unit_pv.detach().double(), self.unit_kq.detach().double()

    def forward(self, x: Tensor, y: Tensor, x_probe: Tensor | None = None) -> Tensor:
        """ŷ for the tokens x [..., N, d], y [..., N], or for probes x_probe [..., m, d]."""
        if x_probe is not None and self.readout == "token":
            raise ValueError("a model with the token read-out predicts only for its own tokens")
        tokens = torch.cat([x, y[..., None]], dim=-1) / self.scales  # Eᵀ, [..., N, d+1]
        gram = tokens.mT @ tokens / tokens.shape[-2]
        c = readout_vector(gram, self.unit_pv, self.unit_kq)[..., None] * self.scales[-1]
        if self.readout == "token":
            return (tokens @ c)[..., 0]
        probes = x if x_probe is None else x_probe
        return -(probes @ c[..., :-1, :])[..., 0] / self.scales[0]


# What a checkpoint holds. Each has `features` and `learner()`.
Model = LSA | AnySizeLSA | GatedModel


def build_model(settings: TrainSettings) -> Model:
    """The untrained model. The same settings give the same weights."""
    if settings.architecture == "gated":
        return GatedModel()
    generator = seeded(settings.seed)
    if settings.architecture == "any-size":
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(generator.get_state())
            return AnySizeLSA(settings.layers, settings.features)

    n, d, scales = settings.n, settings.d, settings.task_prior().scales(settings.d)
    probe = settings.recipe == "probe"
    model = LSA(d, settings.layers, settings.heads, "probe" if probe else "token", scales)
    # Gradient descent is stable below 2 over the largest eigenvalue of the inputs' Gram matrix.
    largest = (1 + math.sqrt(d / n)) ** 2 * (d if settings.prior == "mixed" else 1)
    if not settings.cold_start:
        model.set_gradient_descent(0.5 / largest / scales[0] ** 2 if probe else 0.0)
    with torch.no_grad():
        for weights in model.parameters():
            # A head whose two matrices are both 0 gets no gradient.
            jitter = 0.02 / (d + 1) * torch.randn(weights.shape, generator=generator)
            weights.add_(isotropic_part(jitter) if settings.isotropic else jitter)
    return model


def isotropic_part(weights: Tensor) -> Tensor:
    """The nearest matrices of the form diag(a·I, b), which treat all inputs alike."""
    diagonal = weights.diagonal(dim1=-2, dim2=-1).clone()
    diagonal[..., :-1] = diagonal[..., :-1].mean(-1, keepdim=True)
    return torch.diag_embed(diagonal)
