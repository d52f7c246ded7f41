"""Sides, weights and groups, on tables that are counted token by token and through sorted bands."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icl_cp_kernels import lsa_sets, problem, reference, threads
from icl_cp_kernels.problem import SIDES, Count, make_problem
from icl_cp_kernels.ranks import lsa_masses

from .helpers import make_inputs


def make_count(n, m, side, weighted, grouped, tasks=()):
    """Group 2 weighs next to nothing, and group 3 has no training rows."""
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(3, (n,), generator=generator)
    weights = torch.randint(4, (n,), generator=generator).double() / 2
    weights[codes == 2] *= 2.0**-80 if grouped else 1
    of_queries = torch.arange(np.prod([*tasks, m])).view(*tasks, m) % 4
    return Count(side, weights if weighted else None, (codes, of_queries) if grouped else None)


def reference_masses(x, y, query, z, w_pv, w_kq, count, probe):
    tensors = (x, y, query[None], z, w_pv, w_kq)
    tokens = reference.input_tokens(
        make_problem(tensors, (probe, True, True)), torch.arange(len(z))
    )
    residuals = reference.residuals(tokens, w_pv, w_kq, probe)
    scores = residuals.abs() if count.side == "both" else residuals * SIDES[count.side]
    weights = torch.ones_like(y) if count.weights is None else count.weights
    weights = weights if count.groups is None else weights * torch.eq(*count.groups)
    return (scores[:, :-1] < scores[:, -1:]).double() @ weights


COUNTS = {
    "shape": st.sampled_from([(12, 3, 4), (60, 40, 4), (3000, 3, 60)]),
    "side": st.sampled_from(list(SIDES)),
    "weighted": st.booleans(),
    "grouped": st.booleans(),
    "network": st.sampled_from(["dense", "isotropic"]),
    "readout": st.sampled_from(["probe", "token"]),
    "seed": st.integers(0, 1000),
}


@given(g=st.sampled_from([1, 20, 90]), **COUNTS)
def test_masses_are_those_of_the_reference(g, shape, network, readout, seed, **how):
    n, d, m = shape
    x, y, x_query, z, *weights = make_inputs(n, d, m, g, 3, 2, (2,), seed, network)
    x_query[:, 1] *= 10
    count = make_count(n, m, **how, tasks=(2,))
    options = {"readout": readout, "standardize": True, "isotropic": network == "isotropic"}
    found = lsa_masses(x, y, x_query, z.flip(0), *weights, count=count, **options).flip(-1)
    for query in range(4):
        own = count.of_queries((1, query))
        tensors = x[1], y[1], x_query[1, query], z, *weights
        assert torch.equal(found[1, query], reference_masses(*tensors, own, readout == "probe"))
    # The queries of a task that is alone can share lanes.
    tensors, own = (x[1], y[1], x_query[1], z, *weights), count.of_queries(1)
    assert torch.equal(lsa_masses(*tensors, count=own, **options), found[1])


@given(**COUNTS)
def test_sets_hold_the_candidates_within_their_budgets(shape, network, readout, seed, **how):
    n, d, m = shape
    x, y, x_query, _, *weights = make_inputs(n, d, m, 1, 3, 2, (), seed, network)
    x_query[1] *= 10
    count = make_count(n, m, **how)
    totals = torch.ones(m, n).double() if count.weights is None else count.weights.expand(m, n)
    totals = (
        totals if count.groups is None else totals * (count.groups[0] == count.groups[1][:, None])
    )
    budgets = (totals.sum(1, keepdim=True).numpy() + 1e-40) * [0.31, 0.9, 1.1]
    options = {"readout": readout, "isotropic": network == "isotropic", **count._asdict()}
    sets = lsa_sets(x, y, x_query, *weights, budgets, **options)
    for query, centre in enumerate(sets.prediction[:4]):
        ends = np.concatenate([sets.lower[sets.row == query], sets.upper[sets.row == query]])
        near_ends = np.outer(ends[np.isfinite(ends)] - centre, [0.999, 1 + 1e-9]).ravel()
        z = np.concatenate([3 * np.tan(np.linspace(-1.57, 1.57, 40)), centre + near_ends])
        tensors = x, y, x_query[query], torch.from_numpy(z), *weights
        masses = reference_masses(*tensors, count.of_queries(query), readout == "probe").numpy()
        for level, budget in enumerate(budgets[query]):
            mine = (sets.row == query) & (sets.level == level)
            lower, upper = sets.lower[mine, None], sets.upper[mine, None]
            slack = 9e-4 * np.abs(z - centre)
            assert ((lower <= z) & (z <= upper)).any(0)[masses < budget].all()
            assert (masses[((lower + slack < z) & (z < upper - slack)).any(0)] < budget).all()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_parts_and_threads_keep_each_query_with_its_group_and_budget(monkeypatch, backend):
    x, y, x_query, z, *weights = make_inputs(40, 3, m=5, g=9, tasks=(3,))
    count, budgets = (
        make_count(40, 5, "lower", False, True, (3,)),
        np.arange(1, 16).reshape(3, 5, 1),
    )

    def answers():
        sets = lsa_sets(x, y, x_query, *weights, budgets, **count._asdict(), backend=backend)
        return *sets, lsa_masses(x, y, x_query, z, *weights, count=count).numpy()

    whole = answers()
    monkeypatch.setattr(problem, "_PART_ELEMENTS", 500)  # two tasks at a time
    monkeypatch.setattr(threads, "_FLOPS_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for field, expected in zip(answers(), whole, strict=True):
        np.testing.assert_allclose(field, expected, rtol=1e-9)


def test_a_bound_on_constant_labels_ends_at_them():
    x, y, x_query, _, *weights = make_inputs(30, 3, m=1, heads=2, weights="isotropic")
    upper, lower = (
        lsa_sets(x, 0 * y + 0.1, x_query, *weights, [28], side=side) for side in ("upper", "lower")
    )
    assert [*upper.lower, *upper.upper, *lower.lower, *lower.upper] == [-np.inf, 0.1, 0.1, np.inf]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("side", "left"),
        ("weights", torch.ones(4)),
        ("weights", -torch.ones(5)),
        ("weights", torch.full((5,), torch.inf)),
        ("groups", (torch.zeros(5), torch.zeros(3))),
        ("max_ranks", np.ones((3, 1))),
        ("max_ranks", [np.nan]),
    ],
)
def test_a_malformed_count_is_named(option, value):
    x, y, x_query, _, *weights = make_inputs(5, 2)
    with pytest.raises(ValueError, match=f"^{option} must be"):
        lsa_sets(x, y, x_query, *weights, **{"max_ranks": [5], option: value})


@pytest.mark.parametrize("count", [{"weights": np.ones(5)}, {"groups": ([0] * 5, [0] * 2)}])
def test_a_count_that_is_not_of_tensors_is_named(count):
    x, y, x_query, _, *weights = make_inputs(5, 2)
    with pytest.raises(TypeError, match=f"^{next(iter(count))} must be .* torch.Tensor"):
        lsa_sets(x, y, x_query, *weights, [5], **count)
