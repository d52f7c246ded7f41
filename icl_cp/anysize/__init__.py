"""The shipped networks: one set of parameters for tables of any size."""

from .features import smooth_feature_count, smooth_features
from .network import AnySizeLSA

__all__ = ["AnySizeLSA", "smooth_feature_count", "smooth_features"]
