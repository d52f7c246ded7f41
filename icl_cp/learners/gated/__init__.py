"""The default learner: closed-form attention heads under a softmax gate. See docs/gated.md."""

from .learner import GatedLearner
from .model import GatedModel

__all__ = ["GatedLearner", "GatedModel"]
