"""What differs between the any-size networks, by the name of their features."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ..learners.lsa import LSALearner
from .features import expand, smooth_feature_count
from .smooth import SmoothLearner


class Kind(NamedTuple):
    features: Callable[[Tensor], Tensor]  # [F, N], from standardised columns [d, N]
    count: Callable[[int], int]  # F, from d
    variance: Callable[[int], int]  # the sum of the features' variances, from d
    learner: type[LSALearner]


KINDS = {
    "linear": Kind(lambda columns: columns, lambda d: d, lambda d: d, LSALearner),
    "smooth": Kind(expand, smooth_feature_count, lambda d: 1, SmoothLearner),
}
