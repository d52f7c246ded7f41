"""The CPU's set search on analytic margins. triton_checks.py gives the GPU's the same ones."""

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest

from icl_cp_kernels.cpu import lanes
from icl_cp_kernels.gated.cpu import search
from icl_cp_kernels.gated.tolerances import MAX_PIECES, MAX_POINTS

from .analytic_sets import CENTER, GRID, assert_ends, compute_point, each_analytic_set


@pytest.fixture
def python_search(monkeypatch):
    """A copy of the module that runs as Python, so that its evaluation can be replaced."""
    for name in ("device", "subroutine", "variable"):
        monkeypatch.setattr(lanes, name, lambda value: value)
    module = importlib.util.module_from_spec(search.__spec__)
    search.__spec__.loader.exec_module(module)
    module.is_lone = lambda task, z: False
    return module


@each_analytic_set
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_search_finds_analytic_sets(python_search, margin, pieces):
    def evaluate_point(task, query, work, budget, z, near, exact):
        residual, value = map(np.float64, compute_point(z, margin, exact))
        threshold = np.inf if value == -np.inf else 1.0
        return python_search.Point(z, residual, value, threshold, 0, margin.prediction, 0)

    python_search._judge = evaluate_point
    work, ends = SimpleNamespace(points=np.empty((MAX_POINTS, 8))), np.full((MAX_PIECES, 2), np.nan)
    python_search.find_set(SimpleNamespace(side=0), None, work, 1, GRID, CENTER, ends)
    assert_ends(ends, margin, pieces)
