"""The gated learner on all N tokens at once, in plain PyTorch: slow, and the kernels' oracle."""

import torch
from torch import Tensor

from . import heads
from .heads import Parameters
from .scales import choose_scales, count_repeats, rebase


def scores(x: Tensor, labels: Tensor, parameters: Parameters, signed: bool = False) -> Tensor:
    """Each token's score [g, N], for columns x [N, d] and g sets of labels [g, N]."""
    count, sharpness = len(x), parameters.sharpness_at(len(x))
    makers, bias = residual_makers(x, parameters)
    warped, log_slope, allowed = warps(labels)
    residuals = torch.einsum("hij,gwj->gwhi", makers, warped)
    energy = torch.einsum("gwhi,gwi->gwh", residuals, warped) + 1e-300
    evidence = bias - (count - 1) * (energy.log() / 2 - log_slope.mean(-1, keepdim=True))
    gate = _gate(sharpness * evidence, allowed)

    spreads = makers.diagonal(dim1=1, dim2=2).rsqrt()  # [heads, N], in units of the noise
    studentised = residuals * spreads * ((count - 1) / energy[..., None]).sqrt()
    mixed = torch.einsum("gwh,gwhi->gi", gate, studentised)

    # An outlier could win the gate for a head that explains it, so a gate without it has a say.
    shares = studentised.square() / (count - 1)
    watched = shares[:, :, heads.WATCH] * allowed[..., None]
    watched = (watched / (watched.sum(-1, keepdim=True) + 1e-300)).amax(1)
    suspicion = ((watched / heads.suspect_share(count) - 1) / heads.SUSPICION_RAMP).clamp(0, 1)
    of, token = suspects = suspicion.nonzero(as_tuple=True)
    left = energy[of] * (1 - shares[of, :, :, token]).clamp(min=heads.LEAST_LEFT)
    slopes = (log_slope.sum(-1)[of] - log_slope[of, :, token])[..., None] / (count - 1)
    unseen = bias + spreads.log().T[token, None] - (count - 2) * (left.log() / 2 - slopes)
    fair = (_gate(sharpness * unseen, allowed[of]) * studentised[of, :, :, token]).sum((1, 2))
    held = mixed[suspects].clamp(fair - heads.LEEWAY, fair + heads.LEEWAY)
    mixed[suspects] = mixed[suspects].lerp(held, suspicion[suspects])

    log_labels = log_slope[:, heads.POWERS.index(2)]  # 0 unless the warps are allowed
    noise, shift = _noise_head(views(x), mixed, log_labels, parameters)
    log_spread = (gate.sum(1) @ spreads).log() - torch.einsum("gwh,gwi->gi", gate, log_slope)
    log_spread = log_spread - log_spread.mean(1, keepdim=True)
    score = (mixed + shift) * (parameters.tilt * log_spread - parameters.noise_gain * noise).exp()
    return -_raise_lone(-score, labels < 0) if signed else _raise_lone(score.abs(), labels < 0)


def views(x: Tensor, sparing: bool = False) -> Tensor:
    """The plain and the even view of the N tokens' columns, [2, N, d], centred."""
    columns = x.numpy(force=True)
    rows, last = rebase(columns, columns[-1:])
    both = x.new_tensor(choose_scales(rows[:-1], last, sparing).views(rows[None])[:, 0])
    return both - both.mean(1, keepdim=True)


def residual_makers(x: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
    """Each head's map from labels to residuals [heads, N, N], and its log weight [warps, heads]."""
    count, d = x.shape
    plain, even = both = views(x)
    if count <= heads.EXACT_TOKENS:
        smooth = heads.smooth_kernel(even, even, parameters)
    else:
        smooth = _products(heads.wave_features(even, count, parameters))
    columns = heads.columns_with_heads(count, d)
    features = heads.linear_features(plain), heads.light_features(both, count, parameters)
    bases = torch.stack([*map(_products, features), smooth])
    penalties = even.new_tensor(heads.PENALTIES)[:, None, None]
    parents = bases[list(heads.PARENTS)].repeat(len(penalties) // len(heads.PARENTS), 1, 1)
    own = _products(heads.column_features(plain[:, :columns], even[:, :columns], parameters).mT)
    kernels = torch.cat([bases[:, None] / penalties, (parents + own[:, None]) / penalties])
    makers, log_det = _ridge(kernels.flatten(0, 1))
    rows = x.numpy(force=True)
    repeats = plain.new_tensor(count_repeats(rows[:-1], rows[-1:])[0])
    log_det = log_det + heads.repeats_charge(repeats, len(makers))
    return makers, heads.log_prior(count, columns, parameters, even) - log_det / 2


def warps(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The warped labels and the logs of the slopes, [g, warps, N], and which warps are allowed."""
    lowest, highest = labels.amin(1, keepdim=True), labels.amax(1, keepdim=True)
    span = torch.where(highest > lowest, highest - lowest, 1)
    bends = (lowest >= 0) & ((labels > 0).sum(1, keepdim=True) > 1)
    usable = torch.where(
        bends, torch.where(lowest > 0, len(heads.POWERS), heads.WARPS_WITH_ZEROS), 1
    )
    allowed = torch.arange(len(heads.POWERS), device=labels.device) < usable
    shares = torch.where(bends, labels / highest, 1)
    logs = torch.where(shares > 0.5, ((labels - highest) / highest).log1p(), shares.log())
    logs = torch.where(bends, logs.clamp(min=-150), 0)
    bent = [(power * logs).expm1() / power if power else logs for power in heads.POWERS[1:]]
    warped = torch.stack([labels - highest, *(highest * one for one in bent)], 1) / span[:, None]
    floor = torch.where(lowest > 0, shares.new_tensor(heads.FLOOR), heads.FLOOR_WITH_ZEROS)
    middle = logs.where(~bends | (labels > 0), torch.nan).nanmedian(1, keepdim=True).values
    held = torch.maximum(logs, floor.log() + middle)
    log_slope = (labels.new_tensor(heads.POWERS) - 1)[:, None] * held[:, None]
    return warped - warped.mean(-1, keepdim=True), log_slope, allowed


def _gate(logits: Tensor, allowed: Tensor) -> Tensor:
    logits = logits.masked_fill(~allowed[..., None], -torch.inf)
    gate = ((logits - logits.amax((1, 2), keepdim=True)).exp() - heads.CUT).clamp(min=0)
    return gate / gate.sum((1, 2), keepdim=True)


def _products(features: Tensor) -> Tensor:
    return features @ features.mT


def _ridge(kernels: Tensor) -> tuple[Tensor, Tensor]:
    """(I + K)⁻¹ on the space of centred labels, and the log determinant of I + K there."""
    count = kernels.shape[-1]
    identity = torch.eye(count, dtype=kernels.dtype, device=kernels.device)
    basis = torch.linalg.qr((identity - 1 / count)[:, 1:])[0]
    factor = torch.linalg.cholesky(basis.T @ (identity + kernels) @ basis)
    half = torch.linalg.solve_triangular(factor, basis.T, upper=False)
    return half.mT @ half, 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def _noise_head(
    both: Tensor, residuals: Tensor, log_labels: Tensor, parameters: Parameters
) -> tuple[Tensor, Tensor]:
    """From the other tokens near each one: their noise, within ±1, and their outliers' pull."""
    count = both.shape[1]
    kernel = _products(heads.light_features(both, count, parameters))
    smoother = (-_ridge(kernel / parameters.noise_penalty)[0] - 1 / count).fill_diagonal_(0)
    heights = log_labels / (log_labels.var(1, correction=0, keepdim=True) + 1e-300).sqrt()
    sizes = 6 * residuals**2 / (3 + residuals**2) + parameters.noise_growth * heights
    tails = residuals - residuals.clamp(-heads.TAIL, heads.TAIL)
    levels, pulls = ((part - part.mean(1, keepdim=True)) @ smoother for part in (sizes, tails))
    return levels / (1 + levels**2).sqrt(), parameters.tail_gain * pulls


def _raise_lone(score: Tensor, negative: Tensor) -> Tensor:
    """Put a token that holds the only negative label at least between the others' two largest."""
    lone = negative & (negative.sum(1, keepdim=True) == 1)
    first, second = score.masked_fill(lone, -torch.inf).topk(2).values.split(1, 1)
    between = (first + second) / 2 + heads.CLEAR * (1 + first.abs())
    return torch.where(lone, torch.maximum(score, between), score)
