import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icl_cp_kernels import lsa_ranks, lsa_sets, reference
from icl_cp_kernels import sets as sets_module

from .helpers import last_bit_column, make_inputs, rotations


def assert_sets_match_ranks(
    x, y, x_query, w_pv, w_kq, max_ranks, backend="reference", isotropic=False, **options
):
    """Every candidate in a set is in a piece, and every other one in a piece is near its end."""
    options = {"standardize": True} | options
    sets = lsa_sets(x, y, x_query, w_pv, w_kq, max_ranks, isotropic=isotropic, **options)
    for query, centre in enumerate(sets.prediction):
        ends = np.concatenate([sets.lower[sets.row == query], sets.upper[sets.row == query]])
        ends = ends[np.isfinite(ends)]
        near_ends = centre + np.outer(ends - centre, [0.999, 1 - 1e-9, 1 + 1e-9, 1.001]).ravel()
        z = np.concatenate([3 * np.tan(np.linspace(-1.57, 1.57, 400)), near_ends])
        tensors = (x, y, x_query[query, None], torch.from_numpy(z), w_pv, w_kq)
        ranks = lsa_ranks(*tensors, backend=backend, **options)[0].numpy()
        for level, max_rank in enumerate(max_ranks):
            mine = (sets.row == query) & (sets.level == level)
            lower, upper = sets.lower[mine, None], sets.upper[mine, None]
            inside = ((lower <= z) & (z <= upper)).any(0)
            slack = 9e-4 * np.abs(z - centre)
            well_inside = ((lower + slack < z) & (z < upper - slack)).any(0)
            assert inside[ranks <= max_rank].all()
            assert (ranks[well_inside] <= max_rank).all()
    return sets


@given(
    n=st.sampled_from([4, 9, 40, 200]),
    d=st.sampled_from([1, 3, 17]),
    weights=st.sampled_from(["dense", "isotropic"]),
    seed=st.integers(0, 1000),
    far=st.sampled_from([1, 10]),
    readout=st.sampled_from(["probe", "token"]),
)
def test_sets_are_those_of_the_reference(n, readout, far, **shape):
    x, y, x_query, _, *weights = make_inputs(n, layers=3, heads=2, **shape)
    options = {"readout": readout, "isotropic": shape["weights"] == "isotropic"}
    assert_sets_match_ranks(x, y, far * x_query, *weights, [n // 2, n, n + 1], **options)


@pytest.mark.parametrize("standardize", [True, "labels"])
@pytest.mark.parametrize("far", [1, 30])
def test_long_tables(standardize, far):
    x, y, x_query, _, *weights = make_inputs(3000, 4, m=5, layers=3, heads=2, weights="isotropic")
    y[:3], x[3] = 15, 8
    tensors = (x, y, far * x_query, *weights)
    assert_sets_match_ranks(*tensors, [1, 1500, 2701, 3000], "cpu", True, standardize=standardize)


def test_a_set_can_have_many_pieces():
    most = 0
    for seed in range(6):
        x, y, x_query, _, w_pv, w_kq = make_inputs(12, 3, m=4, layers=2, seed=seed)
        sets = assert_sets_match_ranks(x, y, 4 * x_query, 8 * w_pv, w_kq, [6, 11])
        most = max(most, np.bincount(2 * sets.row + sets.level).max())
    assert most >= 3


def test_the_prediction_has_no_residual():
    x, y, x_query, _, w_pv, w_kq = make_inputs(30, 3, m=1, layers=4, heads=2, weights="isotropic")
    z = torch.tensor(lsa_sets(x, y, x_query, w_pv, w_kq, [], isotropic=True).prediction[0])
    tokens = reference.standardize(reference.tokenize(x, y, x_query[0], z))
    assert abs(reference.residuals(tokens, w_pv, w_kq, probe=True)[-1]) < 1e-6


def test_tasks_are_independent_and_constant_labels_give_a_point():
    x, y, x_query, _, *weights = make_inputs(30, 3, tasks=(3,), heads=2, weights="isotropic")
    y[1] = 0.1
    together = lsa_sets(x, y, x_query, *weights, [28], isotropic=True)
    apart = [lsa_sets(x[t], y[t], x_query[t], *weights, [28], isotropic=True) for t in range(3)]
    for field in ("prediction", "lower", "upper"):
        joined = np.concatenate([getattr(sets, field) for sets in apart])
        np.testing.assert_array_equal(getattr(together, field).ravel(), joined)
    assert [*apart[1].prediction, *apart[1].lower, *apart[1].upper] == [0.1] * 6


@pytest.mark.parametrize(("tasks", "m"), [(1, 11), (3, 7), (7, 2)])
def test_chunks_do_not_change_the_sets(monkeypatch, tasks, m):
    x, y, x_query, _, *weights = make_inputs(30, 3, m=m, tasks=(tasks,), weights="isotropic")
    y[1:2] = 0.1
    whole = lsa_sets(x, y, x_query, *weights, [20, 28])
    monkeypatch.setattr(sets_module, "_CHUNK_ELEMENTS", 2**9)  # four queries at a time
    for field, expected in zip(lsa_sets(x, y, x_query, *weights, [20, 28]), whole, strict=True):
        np.testing.assert_allclose(field, expected, rtol=1e-9)


@pytest.mark.parametrize("weights", ["dense", "isotropic"])
@pytest.mark.parametrize("readout", ["probe", "token"])
def test_the_reference_back_end_gives_the_same_sets(weights, readout):
    x, y, x_query, _, *network = make_inputs(25, 3, m=3, tasks=(2,), heads=2, weights=weights)
    y[1] = 0.1
    fused, plain = (
        lsa_sets(x, y, x_query, *network, [13, 24], readout=readout, **options)
        for options in ({"isotropic": weights == "isotropic"}, {"backend": "reference"})
    )
    for field, expected in zip(fused, plain, strict=True):
        np.testing.assert_allclose(field, expected, rtol=1e-9)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_rotation_with_a_column_that_differs_in_its_last_bits(backend):
    x, y, _, _, *weights = make_inputs(20, 3, layers=4, weights="isotropic")
    x[:, 1] = last_bit_column(20)
    sets = lsa_sets(*rotations(x, y)[:3], *weights, range(1, 20), isotropic=True, backend=backend)
    label = y.numpy()[sets.row]
    covered = np.bincount(sets.level[(sets.lower <= label) & (label <= sets.upper)])
    assert covered.tolist() == list(range(1, 20))


def test_two_tokens_tie_on_the_whole_line():
    x, y, x_query, _, w_pv, w_kq = make_inputs(1, 2, m=1, weights="isotropic")
    sets = lsa_sets(x, y, x_query, w_pv, w_kq, [1], isotropic=True)
    assert (sets.lower.tolist(), sets.upper.tolist()) == ([-np.inf], [np.inf])


def test_overflow_is_an_error():
    x, y, x_query, _, w_pv, w_kq = make_inputs(20, 3, layers=8)
    with pytest.raises(OverflowError, match="overflows"):
        lsa_sets(x, y, x_query, w_pv * 1e9, w_kq * 1e9, [19])


def test_no_queries():
    x, y, x_query, _, *weights = make_inputs(20, 3, m=0)
    assert [len(field) for field in lsa_sets(x, y, x_query, *weights, [19])] == [0] * 5
