"""The fused kernel against the reference, which factorises all N tokens for each query."""

import numba
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from icl_cp_kernels import gated_ranks, gated_sets
from icl_cp_kernels.cpu.lanes import load, store
from icl_cp_kernels.gated import Parameters, batch, gated_masses, heads, reference
from icl_cp_kernels.gated.cpu.elementary import exp, log

from .tables import LABELS, candidates, far_out, mass_bounds, table, with_suspects


def assert_parity(x, y, n, side="both", weights=None, checked=None, z=None):
    z = candidates(y[:n]) if z is None else z
    masses = gated_ranks(x[:n], y[:n], x[n:], z, side=side, weights=weights) - 1
    for row in checked or range(len(x) - n):
        least, most = mass_bounds(x[:n], y[:n], x[n + row], z, side, weights)
        assert ((least - 1e-9 <= masses[row]) & (masses[row] <= most + 1e-9)).all()


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("kind", LABELS)
def test_each_kind_of_label(kind, side):
    assert_parity(*table(35, 5, kind), 29, side)


@pytest.mark.parametrize(
    ("n", "d"), [(2, 1), (3, 4), (16, 2), (17, 40), (9, 70), (20, 130), (70, 1)]
)
def test_each_shape(n, d):
    assert_parity(*table(n + 2, d, "skewed"), n)


@pytest.mark.parametrize("cells", [2**10, 2**24], ids=["few waves", "more waves than rows"])
def test_the_long_form(monkeypatch, cells):
    monkeypatch.setattr(heads, "EXACT_TOKENS", 20)
    monkeypatch.setattr(heads, "_MAX_WAVE_CELLS", cells)
    assert_parity(*table(83, 3, "skewed"), 80)


def test_repeated_rows_and_an_exact_fit():
    x, _ = table(12, 3, "signed")
    x = x[np.random.default_rng(0).integers(12, size=34)]
    assert_parity(x, 3 + x[:, 1], 29)


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("row", [0, 39], ids=["in training", "as the query"])
def test_a_largest_label_that_only_a_warp_explains(row, side):
    x, y = far_out(row)
    y[0] *= 1 if row else 3
    assert_parity(x, y, 39, side, z=torch.linspace(1, 80, 200).double())


@pytest.mark.parametrize("side", ["both", "lower"])
@pytest.mark.parametrize("offset", [0, -10], ids=["positive", "signed"])
def test_several_suspects(offset, side):
    x, y, z = with_suspects(offset)
    assert_parity(x, y, 39, side, z=z)


def test_a_suspect_in_training_is_gathered_anew_for_each_query():
    x, y, z = with_suspects(0)
    assert_parity(x, y, 30, z=z[::2] / 4)
    # Only a fine grid shows a suspect that is slightly wrong. Here there is just the one.
    x, y = far_out(0, rows=60)
    x[0], y[0] = x.new_tensor([0.5, 0.5, 0.5, -2]), 1.2
    z = y[39:, None] + torch.linspace(-0.1, 0.1, 1000)
    alone = [gated_ranks(x[:39], y[:39], x[39 + row][None], z[row]) for row in range(len(z))]
    assert torch.equal(gated_ranks(x[:39], y[:39], x[39:], z), torch.cat(alone))


def test_weights():
    weights = torch.tensor(np.random.default_rng(0).exponential(size=29))
    assert_parity(*table(33, 4, "zeros"), 29, weights=weights)


def test_many_queries_in_many_frames_and_parts(monkeypatch):
    monkeypatch.setitem(batch._ELEMENTS, "cpu", 2**17)
    assert_parity(*table(320, 5, "skewed"), 20, checked=range(0, 300, 13))


def test_groups_that_take_turns_among_the_queries():
    x, y = table(160, 2, "skewed")
    groups, z, arguments = torch.arange(160) % 3, candidates(y), (x[:120], y[:120], x[120:])
    found = gated_masses(*arguments, z, Parameters(), "both", None, (groups[:120], groups[120:]))
    for group in range(3):
        alone = gated_masses(*arguments, z, Parameters(), "both", (groups[:120] == group).double())
        assert torch.equal(found[groups[120:] == group], alone[groups[120:] == group])


def test_the_dense_weights_give_the_heads_means():
    x, y = table(32, 3, "signed")
    targets = (y[:29] - y[:29].mean())[None]
    for _, _, fit, border in batch.border_queries(x[:29], targets, x[29:], Parameters(), True):
        assert_allclose(
            fit.weights(border)[:, :, :-1] @ targets[0], border.mean[:, :, 0], atol=1e-6
        )


@pytest.mark.parametrize("kind", LABELS)
def test_reordering_the_tokens_reorders_the_references_scores(kind):
    x, y = table(25, 5, kind)
    order = torch.tensor(np.random.default_rng(0).permutation(25))
    scores = reference.scores(x, y[None], Parameters())
    assert_allclose(
        reference.scores(x[order], y[None, order], Parameters()), scores[:, order], 1e-6
    )


def test_exp_and_log_on_lanes():
    @numba.njit
    def apply(values, out):
        for j in range(0, values.shape[1], 16):
            store(out, 0, j, exp(load(values, 0, j)))
            store(out, 1, j, log(load(values, 1, j)))

    values = np.stack([np.linspace(-700, 700, 1600), np.geomspace(1e-305, 1e305, 1600)])
    out = np.empty_like(values)
    apply(values, out)
    assert_allclose(out, [np.exp(values[0]), np.log(values[1])], rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.zeros(5)}, r"must be \[n, d\], \[n\] and \[m, d\]"),
        ({"x_query": torch.full((2, 3), torch.nan)}, "x_query holds a NaN"),
        ({"side": "left"}, "side must be one of"),
        ({"weights": -torch.ones(10)}, "none of them negative"),
        ({"groups": (torch.zeros(1), torch.zeros(2))}, r"groups must be a pair, \[10\]"),
        ({"max_ranks": [0]}, "max_ranks must be positive"),
    ],
)
def test_bad_input_is_named(change, message):
    x, y = table(12, 3, "signed")
    with pytest.raises(ValueError, match=message):
        gated_sets(**{"x": x[:10], "y": y[:10], "x_query": x[10:], "max_ranks": [9]} | change)
