"""The learner that runs a network on smooth features of the columns."""

from torch import Tensor

from ..learners.limits import SMOOTH
from ..learners.lsa import LSALearner
from .features import smooth_feature_count, smooth_features

_CHUNK_ELEMENTS = 2**22  # the features of a chunk of queries


class SmoothLearner(LSALearner):
    """The features depend on all N rows, so each query is a task of its own."""

    limits = SMOOTH
    standardize = "labels"

    def chunk_queries(self, n: int, d: int) -> int:
        return max(1, _CHUNK_ELEMENTS // ((n + 1) * smooth_feature_count(d)))

    def _inputs(self, x: Tensor) -> Tensor:
        return smooth_features(x[:-1], x[-1:])[0].T

    def _tasks(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = smooth_features(x, x_query)
        return tokens[:, :-1], y.expand(len(tokens), -1), tokens[:, -1:]
