"""Groups and weights: which training rows a query is ranked against, and how much each counts.

Both are one weighted count, p(z) = Σ w_i·1[R_i ≥ R_N] / Σ w_i over the N tokens. For groups, w_i is
1 in the query's group and 0 elsewhere. For a shift it is the likelihood ratio. Both multiply.
"""

import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from .. import conformal
from .inputs import check_groups, check_weights

_NAMED_GROUPS = 5  # in a message
_HEAVIEST = 1e300  # times the largest training weight: keeps the sums finite


class TooFewRowsWarning(UserWarning):
    """The sets hold every label, because the rows that count cannot support the level."""


class Peers:
    """The groups and weights of the n training rows, either of which may be None."""

    def __init__(self, n: int, groups: Any = None, weights: Any = None) -> None:
        self.n, self.codes, self.weights, self.unit = n, None, None, 1.0
        if groups is not None:
            self.names, self.codes = check_groups(groups, n)
        if weights is not None:
            given = check_weights(weights, n)
            if not given.any():
                raise ValueError("the training rows' weights are all 0")
            # Equal weights become exactly 1, and so give exactly the plain sets.
            self.unit = given.max()
            self.weights = given / self.unit


class Standing:
    """Where each of m queries stands among the training rows.

    Attributes:
        codes: [m], its group among the training rows', or −1.
        rows: [m], how many training rows are in its group.
        total: [m], their weight.
        own: [m], its own weight.
    """

    def __init__(self, peers: Peers, m: int, groups: Any = None, weights: Any = None) -> None:
        _check_paired("groups", peers.codes, groups)
        _check_paired("weights", peers.weights, weights)
        self.peers, self.codes = peers, np.broadcast_to(0, m)
        self.rows, self.own = np.broadcast_to(peers.n, m), np.broadcast_to(1.0, m)
        self.total = self.rows if peers.weights is None else np.full(m, peers.weights.sum())
        if peers.codes is not None:
            names, codes = check_groups(groups, m)
            self._names = names[codes]
            self.codes = pd.Index(peers.names).get_indexer(names)[codes]  # −1 if unseen
            slots = len(peers.names) + 1  # the last stays empty
            self.rows = np.bincount(peers.codes, minlength=slots)[self.codes]
            self.total = np.bincount(peers.codes, peers.weights, slots)[self.codes]
        if weights is not None:
            with np.errstate(over="ignore"):
                self.own = np.minimum(check_weights(weights, m) / peers.unit, _HEAVIEST)
            self.own[self.own + self.total == 0] = 1  # a row with no peers has all the weight

    def budgets(self, levels: Sequence[Fraction], tails: int) -> np.ndarray:
        """[m, levels]: a set holds the candidates with less than this weight of scores below."""
        if self.peers.weights is not None:
            numerators, denominators = np.array([x.as_integer_ratio() for x in levels], float).T
            with np.errstate(over="ignore"):
                return (self.total + self.own)[:, None] * numerators / denominators
        sizes, size_of = np.unique(self.rows, return_inverse=True)
        ranks = [[conformal.max_rank(level, int(n), tails) for level in levels] for n in sizes]
        return np.array(ranks, float).reshape(-1, len(levels))[size_of]

    def p_values(self, rows: np.ndarray, mass_below: np.ndarray, own: float = 1) -> np.ndarray:
        """The share of the weight that is not below these queries' scores, [rows, g].

        `own` is how much of a query's own weight counts toward it.
        """
        total, weight = self.total[rows, None], self.own[rows, None]
        return (np.maximum(total - mass_below, 0) + own * weight) / (total + weight)

    def warn_of_unseen_groups(self) -> None:
        if self.peers.codes is not None and (unseen := self.rows == 0).any():
            message = "nothing is known of a row whose group has no training rows, and "
            warnings.warn(message + self._group_sizes(unseen), TooFewRowsWarning, stacklevel=3)

    def warn_of_infinite(
        self, what: str, budgets: np.ndarray, level: Fraction, needed: int
    ) -> None:
        """Say why some of the budgets [m] keep everything. The level needs this many rows."""
        if (infinite := budgets > self.total).any():
            which = "the" if infinite.all() else f"{infinite.sum():,} of {len(infinite):,}"
            message = f"{which} {what}: {self._lack(infinite, level, needed)}"
            warnings.warn(message, TooFewRowsWarning, stacklevel=5)

    def _lack(self, infinite: np.ndarray, level: Fraction, needed: int) -> str:
        few, causes = infinite & (self.rows < needed), []
        in_group = "" if self.peers.codes is None else " in a row's group"
        if few.any():
            sizes = f", but {self._group_sizes(few)}" if in_group else ""
            causes.append(f"at least {needed} training rows{in_group}{sizes}")
        if (heavy := infinite & ~few).any():
            row = int(heavy.argmax())
            causes.append(
                f"training rows{in_group} that weigh at least {float(level / (1 - level)):.3g}"
                f" times as much as the row, but row {row} has the weight"
                f" {self.own[row] * self.peers.unit:.3g} against their"
                f" {self.total[row] * self.peers.unit:.3g}"
            )
        return f"confidence_level={float(level)} needs " + "; and ".join(causes)

    def _group_sizes(self, chosen: np.ndarray) -> str:
        """The sizes of the groups of these queries, bool [m], in words."""
        sizes = dict(zip(self._names[chosen], self.rows[chosen], strict=True))
        words = [f"{name!r} has {size or 'none'}" for name, size in sizes.items()]
        more = f" and {len(words) - _NAMED_GROUPS} more lack rows" * (len(words) > _NAMED_GROUPS)
        return ", ".join(words[:_NAMED_GROUPS]) + more


def _check_paired(name: str, fitted: np.ndarray | None, given: Any) -> None:
    if fitted is not None and given is None:
        raise ValueError(f"fit was given {name}, so this call needs the new rows' {name} too")
    if fitted is None and given is not None:
        raise ValueError(
            f"this call was given {name}, but fit was not:"
            f" use ICLConformalRegressor.fit(X, y, {name}=...), or the classifier's"
        )
