"""What the gated learner's heads are: their kernels, penalties and priors.

Columns come in two views, both scaled: `plain`, and `even`, which has its skew removed. Every
kernel depends on differences of rows alone, up to terms that a head's intercept absorbs.
Checkpoints store `Parameters` only, so the constants here are part of their format.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

PENALTIES = tuple(10**power for power in (1.3, 0.7, 0.15, -0.4, -1, -1.7, -2.5, -3.4, -4.5, -5.7))
POWERS = (1.0, 2.0, 0.5, 0.25, 0.0)  # of the label's warps; 0 is the logarithm
WARPS_WITH_ZEROS = 4
FLOOR, FLOOR_WITH_ZEROS = 0.12, 0.3  # of the median positive label, below which a slope is held
CUT = 0.02  # taken off each head's weight, relative to the best one's, so that few are above 0
TIE = 1e-6  # scores within TIE·(1 + |R_N|) of R_N are ties
CLEAR = 4 * TIE  # takes the only negative label's score out of a tie with the others' largest

WATCH = 6  # the plain head that is all but least squares: its outliers are suspects
SUSPICION_RAMP = 0.3  # a suspect counts in full once it is this much further past the bar
LEEWAY = 1.5  # how far a suspect's residual may be from that under a gate without it
LEAST_LEFT = 1e-6  # of gᵀAg, once a token is taken out: below this, rounding would decide
TAIL = 1.5  # what a studentised residual has past this is its tail

PLAIN, LIGHT, SMOOTH, BASES = range(4)  # each has a head for each penalty, as has each column
PARENTS = PLAIN, SMOOTH  # a column's heads build on these in turn, from one penalty to the next
COLUMN_FEATURES = 6
EXACT_TOKENS = 750  # past this, the smooth kernel gives way to waves
_REPEATS_PENALTY = 0.03  # repeated rows are no evidence for a penalty below this
_MAX_COLUMNS = 128  # past this, no column has heads or steps of its own
_MAX_COLUMN_CELLS = 2**16
_BANDS = 64
_LEAST_WIDE_PENALTY = 0.01  # for the columns' heads
_MAX_WAVE_CELLS = 2**24

Scalar = Any  # a float, or in training a tensor with a gradient


class Parameters(NamedTuple):
    """The numbers that pretraining may move. docs/gated.md has the formulas."""

    smooth_weight: Scalar = 2.0
    smooth_rate: Scalar = 0.58
    steps_weight: Scalar = 0.5
    curve_weight: Scalar = 0.6
    column_weight: Scalar = 1.5
    column_line_weight: Scalar = 0.7
    penalty_centre: Scalar = 1.0
    penalty_spread: Scalar = 1.0
    plain_odds: Scalar = 4.0
    smooth_odds: Scalar = 1.0
    column_odds: Scalar = 6.0
    warp_odds: Scalar = 1.0
    sharpness: Scalar = 0.33
    tilt: Scalar = 0.14
    noise_gain: Scalar = 0.55
    noise_penalty: Scalar = 15.0
    noise_growth: Scalar = 0.15
    tail_gain: Scalar = 2.0

    def sharpness_at(self, tokens: int) -> Scalar:
        """No head is the truth, so each further token's evidence counts for less."""
        return self.sharpness * (1 + 25 / tokens)

    def of_scores(self, tokens: int) -> tuple[Scalar, ...]:
        """Those that act after the heads are fitted, in the order that the kernels take them."""
        noise = self.noise_gain, self.noise_growth, self.tail_gain
        return self.sharpness_at(tokens), self.tilt, *noise


def suspect_share(tokens: int) -> float:
    """The bar for a token's share of the watching head's squared residuals."""
    return 0.1 + 4 / tokens


def columns_with_heads(tokens: int, d: int) -> int:
    """All or none. Long tables need no such hint, and in wide ones it is spread too thin."""
    return d if 1 < d <= _MAX_COLUMNS and tokens * d <= _MAX_COLUMN_CELLS else 0


def has_steps(d: int) -> bool:
    """Whether the smooth kernel has its Laplace part."""
    return d <= _MAX_COLUMNS


def _is_wide(tokens: int, d: int) -> bool:
    return d > max(_BANDS, tokens / 2)


def log_prior(tokens: int, columns: int, parameters: Parameters, like: Tensor) -> Tensor:
    """[warps, heads], where heads run over the bases and then the columns, penalties innermost."""
    p, one = parameters, like.new_ones(())
    distance = (like.new_tensor(PENALTIES) / p.penalty_centre).log10() / p.penalty_spread
    of_penalty = -2 * (distance.square() / 3).log1p()  # Student's t, as low noise is no rarity
    of_column = (one * p.column_odds / max(columns, 1)).expand(columns)
    odds = torch.cat([torch.stack([one * p.plain_odds, one, one * p.smooth_odds]), of_column])
    of_warp = torch.cat([one[None], (one * p.warp_odds).expand(len(POWERS) - 1)]).log()
    of_head = odds.log()[:, None] + of_penalty
    if _is_wide(tokens, columns):  # such a head could fit any one label, and leave stray pieces
        of_head[BASES:, like.new_tensor(PENALTIES) < _LEAST_WIDE_PENALTY] = -torch.inf
    return of_warp[:, None] + of_head.flatten()


def repeats_charge(repeats: Tensor, heads: int) -> Tensor:
    """What repeated rows [...] add to each head's log determinant, [..., heads].

    A row that was entered twice would otherwise pass for strong evidence that there is no noise.
    """
    charge = (_REPEATS_PENALTY / repeats.new_tensor(PENALTIES)).clamp(min=1).log()
    return repeats[..., None] * charge.repeat(heads // len(PENALTIES))


def linear_features(x: Tensor) -> Tensor:
    """[..., rows, d]."""
    return x / math.sqrt(x.shape[-1])


def light_features(views: Tensor, tokens: int, parameters: Parameters) -> Tensor:
    """Of the light kernel, which the noise head shares, from both views [2, ..., rows, d].

    They are few: bands of a wide table, the columns of a long one, or else those and a wave each.
    """
    (plain, even), d = views, views.shape[-1]
    if _is_wide(tokens, d):
        return linear_features(plain) @ plain.new_tensor(_bands(d))
    if not columns_with_heads(tokens, d):
        return linear_features(even)
    size, angles = parameters.curve_weight**0.5, 1.3 * even
    return torch.cat([even, size * angles.cos(), size * angles.sin()], -1) / math.sqrt(d)


def _bands(d: int) -> np.ndarray:
    """Slow cosines across the columns, [d, bands]: in a spectrum, neighbours have like effects."""
    order = np.arange(_BANDS)
    cosines = np.cos(np.pi / d * (np.arange(d)[:, None] + 0.5) * order) * math.sqrt(2 / d)
    return cosines / (1 + (order / 8) ** 2)


def smooth_kernel(a: Tensor, b: Tensor, parameters: Parameters) -> Tensor:
    """Linear + Matérn 3/2 + Laplace, [..., rows of a, rows of b]."""
    d = a.shape[-1]
    inner = a @ b.mT
    squares = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * inner
    r = parameters.smooth_rate * (squares.clamp(min=0) / d).sqrt()
    kernel = inner / d + parameters.smooth_weight * (1 + r) * (-r).exp()
    if not has_steps(d):
        return kernel
    return kernel + parameters.steps_weight * (torch.cdist(a, b, p=1) / -d).exp()


def smooth_prior_variance(x: Tensor, parameters: Parameters) -> Tensor:
    """The diagonal of `smooth_kernel(x, x)`."""
    steps = parameters.steps_weight * has_steps(x.shape[-1])
    return x.square().mean(-1) + parameters.smooth_weight + steps


def wave_features(x: Tensor, tokens: int, parameters: Parameters) -> Tensor:
    """Fourier features whose products come close to `smooth_kernel`, [..., rows, features]."""
    d = x.shape[-1]
    count = max(8, min(360 + tokens // 32, 512, _MAX_WAVE_CELLS // tokens))
    directions, variances, steps, step_variances = map(x.new_tensor, _waves(d, count))
    angles = torch.cat([x @ directions * parameters.smooth_rate, x @ steps], -1)
    sizes = torch.cat(
        [variances * parameters.smooth_weight, step_variances * parameters.steps_weight]
    ).sqrt()
    return torch.cat([linear_features(x), sizes * angles.cos(), sizes * angles.sin()], -1)


@functools.lru_cache(4)
def _waves(d: int, count: int) -> tuple[np.ndarray, ...]:
    """Frequencies [d, waves] and their variances: across a few columns, then along each one."""
    order = np.arange(1, 1 + min(12, count // (4 * d)))
    along = 0.6 * order**1.4
    steps = np.kron(np.eye(d), along) if len(order) else np.empty((d, 0))
    step_variances = np.tile(2.8 / math.pi / (order * along), d) / d  # Cauchy's tail × their gaps
    # Matérn's spectrum is a mixture of Gaussians. Its tail gets more waves, and fainter ones.
    scales = np.geomspace(0.7, 5, count - steps.shape[1])
    variances = scales**-3 * np.exp(-0.5 / scales**2)
    stream = np.random.RandomState(0)  # NumPy never changes this one
    normal = stream.standard_normal((d, len(scales)))
    # Each wave runs across a few columns, since most interactions are among few.
    used = stream.rand(*normal.shape).argsort(0) < stream.randint(2, 5, len(scales))
    directions = normal * used * scales / np.sqrt(used.sum(0))
    return directions, variances / variances.sum(), steps, step_variances


def column_features(plain: Tensor, even: Tensor, parameters: Parameters) -> Tensor:
    """What a column's own heads add to their parents' kernels, [..., d, COLUMN_FEATURES, rows]."""
    x, line = even.mT, plain.mT * (parameters.column_line_weight / parameters.column_weight) ** 0.5
    slow, fast = 0.9 * x, 2.3 * x
    parts = [line, x, 0.9 * slow.cos(), 0.9 * slow.sin(), 0.15 * fast.cos(), 0.15 * fast.sin()]
    return parameters.column_weight**0.5 * torch.stack(parts, -2)
