"""A linear self-attention network as a learner, with the fused kernels as its fast route."""

import copy
import functools
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import torch
from torch import Tensor

from icl_cp_kernels import Sets, lsa_sets, reference
from icl_cp_kernels.ranks import lsa_masses

from .limits import STANDARD, Limits, dense_limits
from .protocol import Count

if TYPE_CHECKING:
    from ..anysize import AnySizeLSA
    from ..model import LSA

_CHUNK_COST = 2**30  # in passes over one number: a second or so between updates of the bar
_TOKEN_ELEMENTS = 2**18  # candidates × tokens × columns in one pass of a dense network


class LSALearner:
    """Absolute residuals of the network, on columns and labels standardised over the N tokens."""

    limits: Limits = STANDARD
    standardize: Literal[True, "labels"] = True
    isotropic = True

    def __init__(self, network: "LSA | AnySizeLSA") -> None:
        # A copy on the CPU, so that a pickle needs neither the checkpoint's file nor a GPU to load.
        self.network = copy.deepcopy(network).cpu()

    def scores(self, x: Tensor, labels: Tensor) -> Tensor:
        return self.signed_scores(x, labels).abs()

    def signed_scores(self, x: Tensor, labels: Tensor) -> Tensor:
        network = cast("AnySizeLSA", self.network)
        return network.residuals(self._inputs(x), reference.standardize(labels), x.shape[1])

    def mass_below(self, x: Tensor, y: Tensor, x_query: Tensor, z: Tensor, count: Count) -> Tensor:
        context, labels, queries = self._tasks(x, y, x_query)
        shape = queries.shape[:-1]
        tensors = context, labels, queries, z.reshape(*shape, z.shape[1]), *self._weights(x)
        return lsa_masses(*tensors, count=count.reshape(*shape), **self._options()).view(z.shape)

    def sets_within(
        self, x: Tensor, y: Tensor, x_query: Tensor, budgets: np.ndarray, count: Count
    ) -> Sets:
        context, labels, queries = self._tasks(x, y, x_query)
        shape = queries.shape[:-1]
        tensors, budgets = (context, labels, queries), budgets.reshape(*shape, budgets.shape[1])
        options = self._options() | count.reshape(*shape)._asdict()
        sets = lsa_sets(*tensors, *self._weights(x), budgets, **options)
        return sets._replace(prediction=sets.prediction.ravel())

    def chunk_queries(self, n: int, d: int) -> int:
        # Each call sorts the context again, at about the cost of a query for each 100 rows.
        return max(64, n // 16, _CHUNK_COST // ((1000 + d * min(n, d)) * (d + 16)))

    def _options(self) -> dict[str, Any]:
        readout = self.network.readout
        return {"readout": readout, "standardize": self.standardize, "isotropic": self.isotropic}

    def _inputs(self, x: Tensor) -> Tensor:
        """What the network reads of the N tokens' columns, [features, N]."""
        return reference.standardize(x.T)

    def _tasks(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The kernels' x, y and x_query."""
        return x, y, x_query

    def _weights(self, x: Tensor) -> tuple[Tensor, Tensor]:
        w_pv, w_kq = _weights(self.network, *x.shape)
        return w_pv.to(x.device), w_kq.to(x.device)


class DenseLearner(LSALearner):
    """A network with dense weights, which take one number of columns and can overflow.

    Columns that the frame has dropped are made up with zeros.
    """

    isotropic = False

    def __init__(self, network: "LSA") -> None:
        super().__init__(network)
        self.limits, self._columns = dense_limits(network.d), network.d

    def signed_scores(self, x: Tensor, labels: Tensor) -> Tensor:
        x = self._pad(x)
        inputs, weights, parts = self._inputs(x), self._weights(x[:-1]), []
        for block in reference.standardize(labels).split(max(1, _TOKEN_ELEMENTS // x.numel())):
            tokens = torch.cat([inputs.expand(len(block), -1, -1), block[:, None]], dim=1)
            parts.append(reference.residuals(tokens, *weights, self.network.readout == "probe"))
        return torch.cat(parts)

    def mass_below(self, x: Tensor, y: Tensor, x_query: Tensor, z: Tensor, count: Count) -> Tensor:
        # This raises on overflow, which masses would hide as p-values of 1.
        self.sets_within(x, y, x_query, np.empty((len(x_query), 0)), Count())
        return super().mass_below(self._pad(x), y, self._pad(x_query), z, count)

    def sets_within(
        self, x: Tensor, y: Tensor, x_query: Tensor, budgets: np.ndarray, count: Count
    ) -> Sets:
        try:
            return super().sets_within(self._pad(x), y, self._pad(x_query), budgets, count)
        except OverflowError as error:
            raise OverflowError(
                f"the model overflows on these rows ({error}). Pretrain it on inputs like them,"
                " or use the shipped model, which cannot overflow"
            ) from error

    def _pad(self, x: Tensor) -> Tensor:
        return torch.nn.functional.pad(x, (0, max(0, self._columns - x.shape[1])))


@functools.lru_cache(maxsize=1)  # the chunks of a job share them
def _weights(network: "LSA | AnySizeLSA", n: int, d: int) -> tuple[Tensor, Tensor]:
    return network.standardized_weights(n, d)
