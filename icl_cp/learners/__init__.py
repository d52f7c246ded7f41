"""Learners turn the N tokens into conformity scores. docs/learners.md says how to add one."""

from .generic import GenericRoute
from .limits import Limits
from .protocol import Count, CountingLearner, Learner

__all__ = ["Count", "CountingLearner", "GenericRoute", "Learner", "Limits"]
