"""A linear self-attention network with three scalars a layer, chosen from the table's size.

With C the inputs' covariance over the N tokens, g their covariance with the labels and s the
labels' mean square, a layer maps every token or probe (x, y) to

    x ← x − a C x,    y ← (1 + c s) y − b g·x.

That is a step of gradient descent (b), a better conditioned problem for the next step (a), and
a response to how much of the labels is still unexplained (c).
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ..learners import Learner
from ..tasks import numpy_generator
from .kinds import KINDS
from .prior import MAX_COLUMNS, MAX_ROWS, Spectra, draw_tasks

_HIDDEN = 32
# The largest a, over the largest eigenvalue. Near 1, large eigenvalues are sent close to 0 and
# later layers treat them erratically.
_MAX_A = 0.7
# With fewer rows than this, c fades out. One label then moves s so much that a network which
# responds to it widens the sets.
_ADAPTIVE_ROWS = 70
_RESIDUAL_FLOOR = 0.01  # makes interpolation costly: ranks of vanishing residuals are erratic
_MOVE = 3.0  # how far training moves one label, in standard deviations of the prediction error


class Steps(NamedTuple):
    """The scalars, each [layers, ...], for a first layer whose C has its spectrum in [0, 1]."""

    a: Tensor
    b: Tensor
    c: Tensor


class AnySizeLSA(nn.Module):
    """An LSA for standardised tables of any size, on their columns or on smooth features."""

    readout: Literal["probe"] = "probe"

    def __init__(self, layers: int, features: str = "linear") -> None:
        super().__init__()
        if features not in KINDS:
            raise ValueError(f"features must be one of {list(KINDS)}, not {features!r}")
        if layers < 1:
            raise ValueError(f"layers must be at least 1, not {layers}")
        self.layers, self.features = layers, features
        self.hidden = nn.Linear(2, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, 3 * layers)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def learner(self) -> Learner:
        """A copy of the network as it is now, ready to score tables."""
        return KINDS[self.features].learner(self)

    def steps(self, n: Tensor, d: Tensor) -> Steps:
        """The scalars for tables of n rows and d columns, in the dtype of n.

        Each layer's are bounded in units of the largest eigenvalue and the largest s that can
        reach it, so no parameters and no table make the network diverge.
        """
        size = torch.stack(
            [n.clamp(max=MAX_ROWS).log() / 2 - 2, d.clamp(max=MAX_COLUMNS).log() - 2], -1
        )
        raw = self.output(torch.tanh(self.hidden(size.to(self.hidden.weight)))).to(n)
        raw_a, raw_b, raw_c = raw.movedim(-1, 0).unflatten(0, (3, self.layers))
        # Raw values of 0 give plain, stable gradient descent, which is where training starts.
        a = _MAX_A * torch.sigmoid(raw_a)
        b = 0.5 + 2.5 * torch.tanh(raw_b / 2.5)
        c = (4 * torch.sigmoid(raw_c - 1.1) - 1) / (1 + (_ADAPTIVE_ROWS / n).square())
        one = torch.ones_like(a)
        eigenvalue_bound = _product_before(_peak(one, -a))
        label_bound = _product_before(torch.maximum(_peak(one, c), _peak(1 - b, c)))
        return Steps(a / eigenvalue_bound, b / eigenvalue_bound, c / label_bound)

    @torch.no_grad()
    def standardized_weights(self, n: int, d: int) -> tuple[Tensor, Tensor]:
        """Dense float64 w_pv and w_kq, [layers, 2, F+1, F+1], for n rows and d columns."""
        if n < 1 or d < 1:
            raise ValueError(f"a table needs at least one row and one column, not {n} and {d}")
        a, b, c = self.steps(*torch.tensor([n, d], dtype=torch.float64))
        kind = KINDS[self.features]
        width, trace = kind.count(d), kind.variance(d)
        pv, kq = torch.zeros(2, self.layers, 2, width + 1, dtype=torch.float64)
        pv[:, 0, :-1], pv[:, 0, -1], kq[:, 0, :-1] = -a[:, None] / trace, -b / trace, 1
        pv[:, 1, -1], kq[:, 1, -1] = c, 1
        return torch.diag_embed(pv), torch.diag_embed(kq)

    @torch.no_grad()
    def residuals(self, features: Tensor, labels: Tensor, d: int) -> Tensor:
        """y − ŷ, [g, N], from the features [F, N] of d columns and standardised labels [g, N]."""
        tokens = labels.shape[1]
        steps = self.steps(*torch.tensor([tokens - 1, d], dtype=torch.float64))
        basis, singular, _ = torch.linalg.svd(features.T, full_matrices=False)
        along = labels @ basis
        outside = labels - along @ basis.T  # the band of eigenvalue 0
        eigenvalues = singular.square() / (tokens * KINDS[self.features].variance(d))
        energy = torch.cat([along.square(), outside.square().sum(1, keepdim=True)], 1) / tokens
        on_device = Steps(*(scalars.to(labels.device) for scalars in steps))
        kept = residual_filter(on_device, nn.functional.pad(eigenvalues, (0, 1)), energy)
        return (kept[:, :-1] * along) @ basis.T + kept[:, -1:] * outside

    def training_loss(self, batch_size: int, generator: torch.Generator) -> Tensor:
        """The mean log width of the conformal sets on fresh synthetic tasks, up to a constant."""
        rng, like = numpy_generator(generator), self.hidden.weight
        tasks = Spectra(*(field.to(like) for field in draw_tasks(self.features, batch_size, rng)))
        signs = torch.from_numpy(2 * rng.integers(2, size=tasks.energy.shape) - 1).to(like)
        return _log_width(self.steps(tasks.n, tasks.d), tasks, signs).mean()


def residual_filter(steps: Steps, eigenvalues: Tensor, energy: Tensor) -> Tensor:
    """The share of the labels left in the residuals along each eigenvector of C, [..., bands].

    This is the whole network, at a cost linear in the bands. `energy` is the labels' variance in
    each band. It sums to 1, so it includes a band of eigenvalue 0 for what no input explains.
    """
    kept, scale = torch.ones_like(energy), torch.ones_like(energy[..., :1])
    for a, b, c in zip(*(scalars[..., None] for scalars in steps), strict=True):
        gain = 1 + c * (energy * kept.square()).sum(-1, keepdim=True)
        kept, scale = kept * (gain - b * eigenvalues), scale * gain
        eigenvalues = eigenvalues * (1 - a * eigenvalues).square()
    # A probe (x, 0) differs from its token (x, y) by y, which the layers only scale.
    return 1 - scale + kept


def _log_width(steps: Steps, tasks: Spectra, signs: Tensor) -> Tensor:
    """The log width of each task's sets, up to a constant: generalised cross-validation.

    A set ends where the candidate's residual reaches the others', so its width is about the
    residuals' size over the rate at which a residual follows its own label. The rate is measured
    by moving one label in a random direction, so a network gains nothing by chasing the labels.
    """
    n, energy = tasks.n[:, None], tasks.energy
    spread = tasks.directions / n  # one label's share in each band
    overlap = signs * (energy / n).sqrt()  # of its direction with the labels

    def width(kept: Tensor, rate: Tensor) -> Tensor:
        size = (energy * kept.square()).sum(-1, keepdim=True) + _RESIDUAL_FLOOR**2
        rate = nn.functional.softplus(rate.sum(-1, keepdim=True), beta=300)  # kept positive
        return size.sqrt() / rate.clamp(min=1e-12)

    before = residual_filter(steps, tasks.eigenvalues, energy)
    move = _MOVE * width(before, before * spread).detach().clamp(max=1) / (n + 1).sqrt()
    moved = energy + 2 * move * overlap + move.square() * spread
    after = residual_filter(steps, tasks.eigenvalues, moved / moved.sum(-1, keepdim=True))
    return width(after, after * spread + (after - before) * overlap / move).log()


def _peak(offset: Tensor, slope: Tensor) -> Tensor:
    """The maximum of u (offset + slope u)² over u in [0, 1]."""
    turn = (-offset / (3 * slope)).detach().nan_to_num().clamp(0, 1)
    return torch.maximum(turn * (offset + slope * turn).square(), (offset + slope).square())


def _product_before(factors: Tensor) -> Tensor:
    """For each layer, the product of the earlier layers' factors."""
    return torch.cat([torch.ones_like(factors[:1]), factors[:-1].cumprod(0)])
