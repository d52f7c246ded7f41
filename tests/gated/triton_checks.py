"""Tests that launch the kernel. test_triton.py runs them interpreted, and on a GPU if any."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from icl_cp_kernels import gated_ranks, gated_sets
from icl_cp_kernels.gated import Parameters, _batches, fit, gpu, heads
from icl_cp_kernels.gated.gpu import launch
from icl_cp_kernels.gated.predictive import first_grid, predict
from icl_cp_kernels.triton_launch import INTERPRETED

from ..gpu.launches import poison_allocations, record_launches
from .analytic_kernel import find_analytic_set
from .analytic_sets import assert_ends, each_analytic_set
from .tables import LABELS, candidates, far_out, mass_bounds, table, with_suspects

DEVICE = "cpu" if INTERPRETED else "cuda"
# The interpreter computes in NumPy, which warns of values that the kernel goes on to mask.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def _poison_buffers(monkeypatch):
    poison_allocations(monkeypatch)


def on_triton(function, *arguments, **options):
    def move(value):
        if isinstance(value, tuple):
            return tuple(map(move, value))
        return value.to(DEVICE) if torch.is_tensor(value) else value

    options = {name: move(value) for name, value in options.items()}
    return function(*move(arguments), **options, backend="triton")


def assert_parity(x, y, n, side="both", weights=None, z=None):
    z = candidates(y[:n]) if z is None else z
    masses = on_triton(gated_ranks, x[:n], y[:n], x[n:], z, side=side, weights=weights).cpu() - 1
    for query, found in zip(x[n:], masses, strict=True):
        least, most = mass_bounds(x[:n], y[:n], query, z, side, weights)
        assert ((least - 1e-9 <= found) & (found <= most + 1e-9)).all()


def assert_same_sets(x, y, n, max_ranks, **options):
    arguments = x[:n], y[:n], x[n:], max_ranks
    found, expected = (
        on_triton(gated_sets, *arguments, **options),
        gated_sets(*arguments, **options),
    )
    assert_array_equal([found.row, found.level], [expected.row, expected.level])
    assert_allclose(found.prediction, expected.prediction, 1e-7)
    close = {"rtol": 0, "atol": 1e-6 * y.std().item()}
    assert_allclose([found.lower, found.upper], [expected.lower, expected.upper], **close)


def uneven_weights(n):
    return torch.tensor(np.random.default_rng(0).uniform(0.5, 2, size=n))


@pytest.mark.parametrize(
    ("kind", "side"),
    [
        ("signed", "both"),
        ("signed", "lower"),
        ("skewed", "both"),
        ("zeros", "upper"),
        ("counts", "lower"),
    ],
)
def test_each_kind_of_label(kind, side):
    assert_parity(*table(39, 2, kind), 37, side)


@pytest.mark.parametrize("side", ["both", "upper"])
def test_a_lone_negative_training_label(side):
    x, y = table(39, 2, "one negative")
    x[3] = x[y.argsort()[1]]  # so that its score has to be moved
    assert_parity(x, y, 37, side, z=torch.linspace(-1, 7, 129).double())


@pytest.mark.parametrize("row", [0, 39], ids=["in training", "as the query"])
def test_a_largest_label_that_only_a_warp_explains(row):
    x, y = far_out(row)
    y[0] *= 1 if row else 3
    assert_parity(x, y, 39, z=torch.linspace(1, 80, 64).double())


def test_several_suspects():
    x, y, z = with_suspects(0)
    assert_parity(x, y, 39, z=z)


def test_labels_that_differ_in_their_last_digits():
    x, y = table(20, 1, "signed")
    assert_parity(x, 1e15 + y, 19)


@pytest.mark.parametrize(("n", "d"), [(2, 1), (3, 4), (32, 2), (12, 130)])
def test_each_shape(n, d):
    assert_parity(*table(n + 2, d, "zeros"), n)


@pytest.mark.oldest_triton
def test_the_long_form_with_weights(monkeypatch):
    monkeypatch.setattr(heads, "EXACT_TOKENS", 20)
    monkeypatch.setattr(launch, "LONG", 20)
    assert_parity(*table(72, 2, "skewed"), 70, weights=uneven_weights(70))


def test_repeated_rows_and_an_exact_fit():
    x, _ = table(12, 3, "signed")
    x = x[np.random.default_rng(0).integers(12, size=32)]
    assert_parity(x, 3 + x[:, 1], 29)


def test_a_program_takes_several_turns_among_several_frames(monkeypatch):
    monkeypatch.setattr(launch, "_MAX_PROGRAMS", 2)
    if INTERPRETED:
        monkeypatch.setattr(launch, "choose_tile", lambda point_count, n: launch.Tile(64, 32, 1))
    x, y = table(25, 2, "signed")
    x[19:] *= x.new_tensor([1, 1, 1, 10, 100, 1000])[:, None]  # a far query has a frame of its own
    assert_parity(x, y, 19)


def test_infinite_candidates_one_row_and_no_candidates():
    x, y = table(12, 1, "skewed")
    for n, z in [(10, [-np.inf, np.inf]), (1, [-1, 0, 1]), (10, [])]:
        arguments = x[:n], y[:n], x[10:], torch.tensor(z)
        assert torch.equal(on_triton(gated_ranks, *arguments).cpu(), gated_ranks(*arguments))


def get_query_count(interpreted):
    """The interpreter takes seconds for each set."""
    return interpreted if INTERPRETED else 40


def test_sets_at_several_levels_and_past_the_total_weight():
    max_ranks = [10, 19.5] if INTERPRETED else [10, 18, 19, 19.5]
    assert_same_sets(*table(19 + get_query_count(1), 1, "zeros"), 19, max_ranks)


@pytest.mark.parametrize(
    ("side", "kind"),
    [pytest.param("upper", "one negative", marks=pytest.mark.oldest_triton), ("lower", "signed")],
)
def test_sets_on_one_side_with_weights(side, kind):
    max_ranks = np.resize([17.5, 12.0, 20.0], (get_query_count(1), 1))
    x, y = table(19 + len(max_ranks), 1, kind)
    assert_same_sets(x, y, 19, max_ranks, side=side, weights=uneven_weights(19))


def test_sets_of_groups_share_the_weights_and_one_program(monkeypatch):
    monkeypatch.setattr(launch, "_MAX_PROGRAMS", 1)
    borders, compute_weights = [], fit.Fit.weights

    def compute_and_record(self, border):
        borders.append(border)
        return compute_weights(self, border)

    monkeypatch.setattr(fit.Fit, "weights", compute_and_record)
    m = get_query_count(2)
    x, y = table(29 + m, 1, "signed")
    x[29:] = x[29]  # one batch
    assert_same_sets(x, y, 29, [12], groups=(torch.arange(29) % 2, (1 + torch.arange(m)) % 2))
    assert len(borders) == 1


@pytest.mark.skipif(INTERPRETED, reason="too many sets for the interpreter")
@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(("n", "d"), [(29, 3), (300, 10), (2100, 2)])
def test_sets_match_the_cpu_on_many_queries(n, d, kind):
    assert_same_sets(*table(n + 100, d, kind), n, [n // 2, int(0.9 * (n + 1))])


@pytest.mark.oldest_triton
@each_analytic_set
def test_search_finds_analytic_sets(margin, pieces):
    assert_ends(find_analytic_set(margin, DEVICE), margin, pieces)


def test_search_launch_and_synchronization_counts(monkeypatch):
    """The counts do not depend on the data. The interpreter skips the search itself."""
    if INTERPRETED:
        monkeypatch.setattr(launch.Launch, "run", lambda self: None)
    x, y = (tensor.to(DEVICE) for tensor in table(1300, 10, "skewed"))
    _, batch = next(_batches(x[:300], y[:300], x[300:], Parameters(), "both", None))
    predictive = predict(batch)
    grid = first_grid(predictive, batch)
    budgets = grid.new_full((len(grid), 1), 271)
    counts = record_launches(lambda: gpu.pieces(batch, grid, predictive.median, budgets), DEVICE)
    assert counts.launches <= (28 if INTERPRETED else 45)  # cuBLAS may add kernels of its own
    assert counts.synchronizations == 0
