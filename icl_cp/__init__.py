"""Full conformal prediction at the price of a forward pass."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .estimators import (
        ICLConformalClassifier,
        ICLConformalRegressor,
        RidgeConformalRegressor,
        SplitRidgeConformalRegressor,
    )

__all__ = [
    "ICLConformalClassifier",
    "ICLConformalRegressor",
    "RidgeConformalRegressor",
    "SplitRidgeConformalRegressor",
]


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, which `icl-cp --help` should not wait for.
    if name in __all__:
        return getattr(importlib.import_module(".estimators", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
