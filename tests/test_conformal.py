"""The rank rule, metrics, plots and the progress bar."""

import io
import sys

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest

from icl_cp import conformal, metrics, plots
from icl_cp.progress import track
from icl_cp_kernels import Sets

INF = np.inf


def test_max_rank_is_the_exact_ceiling():
    for percent in range(1, 100):
        for level in (percent / 100, 1 - (100 - percent) / 100, np.float32(percent / 100)):
            for n in (1, 9, 19, 24, 99, 10**6 - 1):
                assert conformal.max_rank(level, n) == -(-percent * (n + 1) // 100)
    assert conformal.max_rank(5 / 6, 5) == 5
    assert conformal.max_rank(0.900000001, 19) == 19


@pytest.mark.parametrize("tails", [1, 2])
@pytest.mark.parametrize("level", [0.5, 0.8, 0.9, 0.97, 1 - 1e-10])
def test_scores_needed_is_the_first_size_with_a_finite_rank(level, tails):
    n = conformal.scores_needed(level, tails)
    assert conformal.max_rank(level, n, tails) == n
    assert conformal.max_rank(level, n - 1, tails) == n


def test_p_values_run_from_one_to_one_over_n():
    assert_array_equal(conformal.p_values(torch.tensor([1, 9, 10]), 9), [1, 0.2, 0.1])


def test_grid_intervals_round_outward_and_never_stop_at_the_grids_end():
    ranks = np.array([[10, 10, 9, 10, 10], [10, 1, 10, 1, 10], [1, 1, 10, 10, 10], [10] * 5])
    z, expected = np.arange(5.0), [[1, 3], [0, 4], [-INF, 2], [np.nan, np.nan]]
    assert_array_equal(conformal.grid_intervals(ranks, z, 0.9, 9), expected)
    assert_array_equal(conformal.grid_intervals(ranks[:, ::-1], z[::-1], 0.9, 9), expected)


def test_hulls_and_pieces_with_interleaved_levels_and_an_empty_set():
    columns = [0, 0], [0, 0, 0, 1], [0, 1, 0, 1], [1, 0, 3, -INF], [2, 5, 4, 7]
    sets = Sets(*map(np.array, columns))
    hulls = [[[1, 0], [4, 5]], [[np.nan, -INF], [np.nan, 7]]]
    assert_array_equal(conformal.hulls(sets, 2), hulls)
    pieces = [[level.tolist() for level in row] for row in conformal.pieces(sets, 2)]
    assert pieces == [[[[1, 2], [3, 4]], [[0, 5]]], [[], [[-INF, 7]]]]


@pytest.mark.filterwarnings("error")
def test_metrics_of_infinite_closed_and_empty_intervals():
    intervals = [[-INF, INF], [1, 1], [0, 2], [np.nan, np.nan]]
    assert_array_equal(metrics.covered([1e300, 1, 3, 0], intervals), [True, True, False, False])
    assert_array_equal(metrics.widths(intervals), [INF, 0, 2, 0])


def test_coverage_has_the_clopper_pearson_interval_at_each_level():
    hits = [0, 17, 20]
    intervals = np.broadcast_to([[-1] * 3, np.subtract(hits, 1)], (20, 2, 3))
    expected = [(k / 20, *binomtest(k, 20).proportion_ci()) for k in hits]
    assert_allclose(np.transpose(metrics.coverage(range(20), intervals)), expected, atol=1e-9)
    assert_allclose(metrics.coverage(range(20), intervals[..., 1]), expected[1])


@pytest.mark.parametrize(
    ("y", "intervals", "message"),
    [
        ([1], [[0, 1]] * 2, "2 intervals"),
        ([np.nan], [[0, 1]], "row 0"),
        ([1], [0, 1], r"expected \(m, 2\)"),
        ([], np.empty((0, 2)), "at least one row"),
    ],
)
def test_coverage_refuses_bad_input(y, intervals, message):
    with pytest.raises(ValueError, match=message):
        metrics.coverage(y, intervals)


def test_the_interval_plot_marks_misses_and_draws_infinite_ends_to_the_edge():
    intervals = [[1, 3], [-INF, INF], [0, 2]]
    ax = plots.plot_intervals([2, 0, 1], intervals, [9, 0, 1], Figure().subplots())
    (missed,) = (line for line in ax.lines if line.get_label() == "missed")
    assert_array_equal(missed.get_xydata(), [[2, 9]])
    bars = [tuple(bar[:, 1]) for bar in ax.collections[0].get_segments()]
    assert bars == [(1, 3), ax.get_ylim(), (0, 2)]


def test_the_p_value_plot_shades_only_the_set():
    ax = plots.plot_p_values([3, 0, 1, 2], [0.1, 0.1, 0.5, 1.0], 0.9, Figure().subplots())
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert (shaded.min(), shaded.max()) == (1, 2)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_one_bar_and_only_on_a_terminal(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    assert [list(track(range(n), "inner")) for n in track([1, 2], "outer")] == [[0], [0, 1]]
    assert ("outer" in stream.getvalue()) == terminal
    assert "inner" not in stream.getvalue()
