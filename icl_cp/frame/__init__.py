"""The frame: raw columns to the numbers that a learner sees, with the guarantee intact.

Each query is framed with the n training rows by a symmetric function of those N = n + 1 tokens:
the same columns and fill values result whichever of them is the query. No other query has a say.
The rules are coarse on purpose, so that most queries share one training matrix.
"""

from .frame import Frame, Group

__all__ = ["Frame", "Group"]
