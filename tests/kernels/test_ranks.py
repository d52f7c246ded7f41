import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from icl_cp_kernels import cpu, lsa_ranks, reference
from icl_cp_kernels.gram import readout_vector
from icl_cp_kernels.parity import assert_parity

from .helpers import last_bit_column, make_inputs, rotations

DTYPES = [torch.float32, torch.float64]
BACKENDS = ["cpu", "reference"]


def check(inputs, weights="dense", **options):
    ranks = lsa_ranks(*inputs, isotropic=weights == "isotropic", **options)
    assert_parity(ranks, *inputs, **options)
    return ranks


@settings(max_examples=150)
@given(
    n=st.sampled_from([1, 2, 3, 7, 18, 65]),
    d=st.sampled_from([1, 2, 5, 15, 16, 17]),
    g=st.sampled_from([1, 15, 33, 65, 150]),
    layers=st.integers(1, 4),
    heads=st.integers(1, 3),
    tasks=st.sampled_from([(), (2,), (1, 2)]),
    weights=st.sampled_from(["dense", "isotropic"]),
    seed=st.integers(0, 1000),
    dtype=st.sampled_from(DTYPES),
    readout=st.sampled_from(["probe", "token"]),
    standardize=st.sampled_from([False, True, "labels"]),
)
def test_cpu_matches_the_reference(dtype, readout, standardize, **shape):
    inputs = [t.to(dtype) for t in make_inputs(**shape)]
    check(inputs, shape["weights"], readout=readout, standardize=standardize)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("standardize", "reach"), [(False, 20), (True, 20), (True, 1e30)])
def test_wide_unsorted_repeated_grids(dtype, standardize, reach):
    inputs = make_inputs(30, 4, layers=3, reach=reach, g=300)
    grid = torch.cat([inputs[3], torch.linspace(-2, 2, 4000), torch.full((100,), 0.25)])
    generator = torch.Generator().manual_seed(0)
    inputs[3] = torch.stack([grid[torch.randperm(len(grid), generator=generator)] for _ in "ab"])
    check([t.to(dtype) for t in inputs], standardize=standardize)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("standardize", [False, True])
def test_a_copy_of_the_query_ties_with_it(dtype, standardize):
    x, y, _, z, w_pv, w_kq = (t.to(dtype) for t in make_inputs(12, 3))
    x, y = x[:1].repeat(12, 1) + 0.1, y[:1].repeat(12)
    x[0], y[0] = 1.0, 2.0
    ranks = check([x, y, x[1:2], torch.cat([y[1:2], z]), w_pv, w_kq], standardize=standardize)
    assert ranks[0, 0] <= 2


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("d", "weights"), [(2, "dense"), (20, "dense"), (4, "isotropic")])
def test_copies_tie_anywhere_on_a_long_grid(dtype, standardize, d, weights):
    x, y, _, z, *network = (t.to(dtype) for t in make_inputs(60, d, layers=3, weights=weights))
    options = {"standardize": standardize, "isotropic": weights == "isotropic"}
    ranks = lsa_ranks(x, y, x, torch.cat([y, z]), *network, **options)
    alone = lsa_ranks(x, y, x, y[:, None], *network, **options)
    assert torch.equal(ranks.diagonal(), alone[:, 0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(4))
def test_a_context_of_one_copy_ties(dtype, seed):
    x, y, _, z, *weights = make_inputs(1, 3, tasks=(50,), seed=seed, g=65)
    grids = torch.cat([y[:, None], z.expand(50, 1, -1)], -1)
    assert (lsa_ranks(*(t.to(dtype) for t in (x, y, x, grids, *weights)))[..., 0] == 1).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("g", [3, 40, 600])  # a band for each candidate, or for a block of them
def test_sorted_tokens_with_outliers_among_rows_and_queries(dtype, standardize, g):
    x, y, x_query, z, *weights = make_inputs(400, 2, m=3200 // (g + 7), g=g, layers=3, reach=6)
    x[::40], y[::55], x_query[::2] = 5 * x[::40], 4 * y[::55], 8 * x_query[::2]
    check([t.to(dtype) for t in (x, y, x_query, z, *weights)], standardize=standardize)


def test_a_score_that_turns_back_between_neighbouring_candidates():
    # The weights give r_N = z + x·z²/N, and leave the other residuals close to their labels.
    x, y, x_query, z, *_ = make_inputs(400, 2, m=100, g=80)
    x[:, 1], x_query[:, 0], x_query[:, 1] = 1, torch.linspace(80, 400, 100), 1
    w_pv, w_kq = torch.zeros(2, 1, 2, 3, 3, dtype=torch.float64)
    w_pv[0, 0, 2, 2] = w_kq[0, 0, 2, 0] = w_pv[0, 1, 2, 1] = 1
    w_kq[0, 1, 1, 0] = -y.square().sum() / 401
    check([x, y, x_query, z, w_pv, w_kq])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("layers", "heads"), [(1, 1), (3, 1), (6, 2)])
def test_a_pair_that_runs_alone(dtype, layers, heads):
    inputs = make_inputs(50, 37, m=1, g=2, layers=layers, heads=heads, tasks=(2,), reach=1)
    check([t.to(dtype) for t in inputs], standardize=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("far", "strength"), [(1, 1), (30, 1), (8, 4)])
def test_long_contexts_whose_scores_cross_once_or_often(dtype, standardize, far, strength):
    x, y, x_query, z, w_pv, w_kq = make_inputs(700, 3, m=3, g=200, reach=12)
    x[::2] *= 3
    inputs = (x, y, far * x_query, z, strength * w_pv / 5, w_kq)
    check([t.to(dtype) for t in inputs], standardize=standardize)


@pytest.mark.parametrize("n", [20, 130])
@pytest.mark.parametrize("own", [False, True])
def test_the_order_of_a_grid_changes_nothing(n, own):
    *data, z, w_pv, w_kq = make_inputs(n, 4, m=5, g=300, tasks=(2,))
    order = torch.rand((2, 5, 300) if own else 300, generator=torch.Generator().manual_seed(0))
    order = order.argsort()
    expected = check([*data, z, w_pv, w_kq]).gather(-1, order.expand(2, 5, -1))
    assert torch.equal(lsa_ranks(*data, z[order], w_pv, w_kq), expected)


@pytest.mark.parametrize("d", [3, 20])  # a token in one set of lanes, or in two
@pytest.mark.parametrize("g", [1, 100])
def test_sorted_tasks_in_different_units_share_a_shuffled_grid(d, g):
    x, y, x_query, z, *weights = make_inputs(1500, d, m=50, g=g, tasks=(2,))
    x[1, ::50, -1], y[1] = 20 * x[1, ::50, -1], 3 * y[1] + 1
    z = z[torch.randperm(g, generator=torch.Generator().manual_seed(0))]
    inputs = [t.float() for t in (x, y, x_query, z, *weights)]
    assert_parity(lsa_ranks(*inputs, standardize=True), *inputs, standardize=True, sample=600)


@pytest.mark.parametrize("strength", [0.02, 2])  # eight nodes are enough, and are not
def test_queries_that_share_a_pass_do_not_affect_each_other(strength):
    x, y, x_query, z, w_pv, w_kq = (t.float() for t in make_inputs(30, 6, m=5, tasks=(2,)))
    together = check([x, y, x_query, z, strength * w_pv, w_kq])
    assert torch.equal(together[:, 1:], lsa_ranks(x, y, x_query[:, 1:], z, strength * w_pv, w_kq))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("columns", ["orthogonal", "copies", "graded", "wide"])
def test_isotropic_weights_on_awkward_spectra(columns, standardize):
    d = 70 if columns == "wide" else 35
    x, y, x_query, *rest = make_inputs(40, d, m=19, g=5, layers=5, heads=2, weights="isotropic")
    if columns == "orthogonal":
        x = 6 * torch.linalg.qr(x - x.mean(0))[0]
    elif columns == "copies":
        x, x_query = x[:, torch.arange(d) % 2], x_query[:, torch.arange(d) % 2]
    elif columns == "graded":
        x, x_query = (rows * torch.logspace(0, -40, d, dtype=x.dtype) for rows in (x, x_query))
    x_query[0] = 0
    check([x, y, x_query, *rest], "isotropic", standardize=standardize)


def test_a_query_that_overflows_leaves_the_others_alone():
    inputs = make_inputs(30, 5, m=40, g=5, layers=3, weights="isotropic")
    expected = check(inputs, "isotropic")
    inputs[2][3], expected[3] = 1e200, 1
    assert torch.equal(lsa_ranks(*inputs, isotropic=True), expected)


@pytest.mark.parametrize("weights", ["dense", "isotropic"])
def test_constant_and_duplicate_columns_and_labels(weights):
    inputs = make_inputs(20, 4, m=3, weights=weights, heads=2)
    x, y, x_query, z = inputs[:4]
    x[:, 0], x[:, 1], x_query[0, 0], x_query[1, 0] = 0.1, x[:, 2], 0.1, 0.1 + 1e-12
    check(inputs, weights, standardize=True)
    y[:], z[0], z[1] = 0.3, 0.3, 0.3 + 1e-12
    check(inputs, weights, standardize=True)


@pytest.mark.parametrize("g", [1, 3, 8])
@pytest.mark.parametrize("standardize", [False, True])
def test_queries_with_short_grids_of_their_own(g, standardize):
    inputs = make_inputs(30, 5, m=19, tasks=(2,), layers=3, heads=2)
    inputs[3] = torch.randn(2, 19, g, generator=torch.Generator().manual_seed(0))
    check(inputs, standardize=standardize)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(("n", "m"), [(30, 37), (1500, 300)])  # too few to sort, and enough
def test_one_tasks_short_grids_share_the_lanes(monkeypatch, n, m, own):
    monkeypatch.setattr(cpu, "_CHUNK_ELEMENTS", 7000)  # so that later chunks start mid-table
    inputs = [t.float() for t in make_inputs(n, 3, m=m)]
    inputs[3] = torch.randn((m, 5) if own else 5, generator=torch.Generator().manual_seed(0))
    check(inputs, standardize=True)


def test_standardized_ranks_ignore_units():
    x, y, x_query, z, *weights = make_inputs(20, 3)
    plain = lsa_ranks(x, y, x_query, z, *weights, standardize=True)
    moved = (x * 1e200, y * 1e-200, x_query * 1e200, z * 1e-200)
    assert torch.equal(check([*moved, *weights], standardize=True), plain)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("standardize", [False, True])
def test_rotation(backend, standardize):
    x, y, _, _, *weights = make_inputs(20, 3)
    ranks = lsa_ranks(*rotations(x, y), *weights, standardize=standardize, backend=backend)
    assert sorted(ranks.flatten().tolist()) == list(range(1, 21))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("weights", ["dense", "isotropic"])
@pytest.mark.parametrize("in_labels", [False, True])
def test_rotation_with_a_row_that_differs_in_its_last_bits(dtype, weights, in_labels):
    x, y, _, _, *network = (t.to(dtype) for t in make_inputs(20, 3, layers=4, weights=weights))
    (y if in_labels else x[:, 1]).copy_(last_bit_column(20, dtype))
    ranks = check([*rotations(x, y), *network], weights, standardize=True)
    assert sorted(ranks.flatten().tolist()) == list(range(1, 21))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("size", [0, 1e-30, 1e-14, 1e-6])
@pytest.mark.parametrize("path", ["dense", "isotropic"])
def test_labels_far_smaller_than_the_grid(dtype, standardize, size, path):
    x, y, x_query, z, *weights = make_inputs(16, 3, g=300, layers=3, weights="isotropic")
    z[150], z[151:160] = 0, size * z[200:290:10]
    inputs = [t.to(dtype) for t in (x, size * y, x_query, z, *weights)]
    ranks = check(inputs, path, standardize=standardize)
    if size == 0:
        assert (ranks[:, 150] == 1).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_overflow_keeps_every_candidate(backend):
    *data, w_pv, w_kq = (t.float() for t in make_inputs(20, 3, layers=5))
    assert (lsa_ranks(*data, w_pv * 1e9, w_kq * 1e9, backend=backend) == 1).all()


def test_strides_half_types_and_gradients():
    inputs = [t.half() for t in make_inputs(9, 3, tasks=(2,))]
    strided = [torch.stack([t, t], -1)[..., 0].requires_grad_() for t in inputs]
    ranks = lsa_ranks(*strided)
    assert torch.equal(ranks, check([t.float() for t in inputs]))
    assert torch.equal(ranks, lsa_ranks(*(torch.stack([t, t], -1).float()[..., 0] for t in inputs)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("tasks", "m", "g"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty_batches(backend, tasks, m, g):
    ranks = lsa_ranks(*make_inputs(5, 2, m=m, g=g, tasks=(tasks,)), backend=backend)
    assert (ranks.shape, ranks.dtype) == ((tasks, m, g), torch.int32)


def test_the_operator_compiles_on_the_cpu():
    inputs = make_inputs(9, 2, g=5, tasks=(2,))
    inputs[4].requires_grad_()
    torch.library.opcheck(torch.ops.icl_cp.lsa_ranks.default, (*inputs, True, True, True, "auto"))
    compiled = torch.compile(lsa_ranks, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*inputs), lsa_ranks(*inputs))


def test_no_layers_rank_the_labels():
    check(make_inputs(9, 2, layers=0))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("index", range(6))
def test_errors_name_the_argument(index, backend):
    name = ("x", "y", "x_query", "z", "w_pv", "w_kq")[index]
    good = make_inputs(5, 2)

    def call(tensor):
        lsa_ranks(*good[:index], tensor, *good[index + 1 :], backend=backend)

    with pytest.raises(ValueError, match=f"^{name} must be finite"):
        call(good[index] * torch.inf)
    with pytest.raises(ValueError, match=f"^{name} has shape"):
        call(torch.tensor(1.0))
    with pytest.raises(TypeError, match=f"^{name} must be a torch.Tensor"):
        call(good[index].numpy())
    with pytest.raises(ValueError, match=f"{name} is on meta"):
        call(good[index].to("meta"))


@pytest.mark.parametrize("option", ["readout", "standardize", "backend"])
def test_unknown_options(option):
    with pytest.raises(ValueError, match=f"^{option} must be"):
        lsa_ranks(*make_inputs(5, 2), **{option: "other"})


@pytest.mark.parametrize(
    ("weights", "entry", "message"),
    [
        (4, (0, 1), "w_pv has a matrix"),
        (5, (0, 0), "w_kq has a matrix"),
        (5, (2, 2), "reads the labels"),
    ],
)
def test_weights_that_are_not_isotropic_as_claimed(weights, entry, message):
    inputs = make_inputs(5, 2, weights="isotropic")
    inputs[weights][1, 0][entry] += 1e-9
    with pytest.raises(ValueError, match=message):
        lsa_ranks(*inputs, isotropic=True)


def test_parity_rejects_one_wrong_rank():
    inputs = make_inputs(20, 3)
    ranks = lsa_ranks(*inputs)
    ranks[1, 7] += 1
    with pytest.raises(AssertionError, match="position 107"):
        assert_parity(ranks, *inputs)


def test_gram_space_equals_token_space():
    x, y, _, _, w_pv, w_kq = make_inputs(20, 3, layers=3, heads=2)
    tokens = torch.cat([x.T, y[None]])
    c = readout_vector(tokens @ tokens.T / 20, w_pv, w_kq)
    torch.testing.assert_close(c @ tokens, reference.forward(tokens, tokens, w_pv, w_kq)[0][-1])


def test_threads_and_concurrent_callers_agree(pool_submissions):
    inputs = make_inputs(100, 10, m=9, g=5000, tasks=(3,))
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: lsa_ranks(*inputs), range(4)))
    assert torch.get_num_threads() == 2
    assert pool_submissions
    torch.set_num_threads(1)
    alone = lsa_ranks(*inputs)
    assert all(torch.equal(result, alone) for result in results)
    assert_parity(alone, *inputs, sample=500)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_threads(pool_submissions):
    inputs = make_inputs(100, 10, m=32, g=1024)
    expected = lsa_ranks(*inputs).numpy()
    assert pool_submissions  # so the child inherits a pool without its threads
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((lsa_ranks(*inputs).numpy() != expected).any())), daemon=True
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_the_cpu_path_needs_no_triton():
    script = """
import sys
sys.modules["triton"] = None
import torch
from icl_cp_kernels import lsa_ranks
inputs = [torch.rand(s) for s in [(5, 2), 5, (1, 2), 3, (1, 1, 3, 3), (1, 1, 3, 3)]]
print(lsa_ranks(*inputs).shape)
lsa_ranks(*inputs, backend="triton")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "[1, 3]" in done.stdout
    assert "backend 'triton' needs Triton" in done.stderr
