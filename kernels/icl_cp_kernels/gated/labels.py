"""The training labels under each warp, and the way back."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..transfers import copy_to_device
from . import heads

LOG_LIMIT = 150.0  # on log(label/top), which keeps every square finite
FARTHEST = 1e50  # spans: a candidate beyond this has the scores of one there


class Labels(NamedTuple):
    """A warp is top/span·((y/top)^power − 1)/power, whose slope at `top` is 1/span."""

    warped: Tensor  # [warps, n], centred; zeros for a warp that no candidate would allow
    means: Tensor  # [warps], which were taken off
    logs: Tensor  # [n]: log(y/top), or zeros if only the identity is allowed
    top: float
    span: float
    # Of the positive labels' logs: the lower median, and its bounds once one more joins them.
    middle: tuple[float, float, float]
    negatives: int
    zeros: int
    lone: int  # the row of the only negative label, or −1

    @property
    def usable(self) -> int:
        """How many warps the training labels allow on their own."""
        if self.negatives or len(self.logs) - self.zeros < 2:
            return 1
        return heads.WARPS_WITH_ZEROS if self.zeros else len(heads.POWERS)

    @property
    def log_floor(self) -> float:
        """Where the slopes are held, for the training labels on their own."""
        return math.log(heads.FLOOR_WITH_ZEROS if self.zeros else heads.FLOOR) + self.middle[0]

    def mean_log_slopes(self) -> Tensor:
        """[warps], over the training labels on their own."""
        held = self.logs.clamp(min=self.log_floor)
        return (copy_to_device(heads.POWERS, held.device) - 1) * held.mean()

    def unwarp(self, warped: Tensor, warp: Tensor) -> Tensor:
        """y/span, for centred values and the index of each one's warp."""
        warped, ratio = warped + self.means[warp], self.top / self.span
        powers, bent = copy_to_device(heads.POWERS, warped.device)[warp], warped / ratio
        logs = torch.where(powers == 0, bent, (powers * bent).clamp(min=-1).log1p() / powers)
        return torch.where(warp == 0, ratio + warped, ratio * logs.clamp(max=LOG_LIMIT).exp())


def warp_labels(y: Tensor) -> Labels:
    """For float64 labels [n]."""
    top, least = y.max().item(), y.min().item()
    span = top - least or abs(top) or 1.0
    if span == torch.inf:
        raise ValueError("the labels' range overflows float64")
    negatives, zeros = int((y < 0).sum()), int((y == 0).sum())
    warped, logs = y.new_zeros(len(heads.POWERS), len(y)), torch.zeros_like(y)
    middle = (0.0, 0.0, 0.0)
    warped[0] = (y - top) / span
    if top > 0 and not negatives:
        shares = y / top
        logs = torch.where(shares > 0.5, ((y - top) / top).log1p(), shares.log())
        logs = logs.clamp(min=-LOG_LIMIT)
        middle = _middle(logs[y > 0])
        for index, power in enumerate(heads.POWERS[: heads.WARPS_WITH_ZEROS if zeros else None]):
            if index:
                warped[index] = top / span * ((power * logs).expm1() / power if power else logs)
    means, lone = warped.mean(1), int(y.argmin()) if negatives == 1 else -1
    return Labels(warped - means[:, None], means, logs, top, span, middle, negatives, zeros, lone)


def _middle(logs: Tensor) -> tuple[float, float, float]:
    ordered, count = np.append(-LOG_LIMIT, np.sort(logs.numpy(force=True))), len(logs)
    return ordered[(count + 1) // 2], ordered[count // 2], ordered[count // 2 + 1]
