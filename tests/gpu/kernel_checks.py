"""Tests that launch the kernel. test_backend.py runs them interpreted, and on a GPU if any."""

import functools
import math
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from icl_cp_kernels import gpu, lsa_ranks, lsa_sets, reference
from icl_cp_kernels.gpu import launch, layout, wide
from icl_cp_kernels.gpu.settings import NODES, PART, SEGMENT, get_device_settings
from icl_cp_kernels.parity import assert_parity
from icl_cp_kernels.problem import TENSOR_NAMES, check_options, make_problem
from icl_cp_kernels.triton_launch import INTERPRETED

from .inputs import random_inputs
from .launches import poison_allocations, record_launches

DEVICE = "cpu" if INTERPRETED else "cuda"
# The interpreter computes in NumPy, which warns of the overflows that some of these tests seek.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
each_standardize = pytest.mark.parametrize("standardize", [False, True, "labels"])


def to_problem(tensors, readout="probe", standardize=False):
    return make_problem(tuple(t.to(DEVICE) for t in tensors), check_options(readout, standardize))


def check(tensors, launch_settings=None, **options):
    """Hold the kernel to the reference, writing between poisoned guards. Return the ranks."""
    problem = to_problem(tensors, **options)
    buffer = torch.full((problem.z.numel() + 2,), -7, dtype=torch.int32, device=DEVICE)
    launch.compute_ranks(problem, settings=launch_settings, out=buffer[1:-1].view(problem.z.shape))
    assert buffer[0] == buffer[-1] == -7
    ranks = buffer[1:-1].view(*tensors[2].shape[:-1], -1).cpu()
    assert_parity(ranks, *tensors, **options)
    return ranks


@pytest.fixture(autouse=True)
def _poison_buffers(monkeypatch):
    poison_allocations(monkeypatch)


@pytest.fixture
def recorded_sources(monkeypatch):
    """A list that receives the SOURCE of each part of the first segment."""
    found, run = [], launch.Launch.run

    def run_and_record(self):
        run(self)
        if self.kernel is launch.interpolation_kernel:
            size = self.arguments["size"]
            records = self.arguments["segments_ptr"][0, layout.PREAMBLE_ROWS.value * size :]
            records = records.view(-1, layout.SLOPES.value + NODES * size)
            found.extend(records[:, layout.SOURCE.value].tolist())

    monkeypatch.setattr(launch.Launch, "run", run_and_record)
    return found


@settings(max_examples=20)
@given(
    shape=st.tuples(*map(st.sampled_from, [(1, 2, 33, 130), (1, 2, 7, 15, 16, 17), (1, 2)])),
    g=st.sampled_from([1, 15, 16, 17, 65, 130]),
    depth=st.tuples(st.integers(1, 3), st.integers(1, 2)),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    readout=st.sampled_from(["probe", "token"]),
    standardize=st.sampled_from([False, True, "labels"]),
    seed=st.integers(0, 999),
)
def test_matches_the_reference(shape, g, depth, dtype, readout, standardize, seed):
    tensors = random_inputs(*shape, g, *depth, dtype=dtype, seed=seed)
    check(tensors, readout=readout, standardize=standardize)


@pytest.mark.parametrize("d", [1, 15, 16, 17, 32, 33, 64, 65])
@pytest.mark.oldest_triton
def test_every_width_through_the_public_function(d):
    tensors = [t.to(DEVICE) for t in random_inputs(d=d, g=20)]
    options = {"readout": "token" if d % 2 else "probe", "standardize": d % 3 == 0}
    assert_parity(lsa_ranks(*tensors, backend="triton", **options), *tensors, **options)


@pytest.mark.parametrize("d", [15, 16, 31, 32, 63, 64])
def test_the_tiles_that_a_gpu_runs(d):
    check(random_inputs(n=21, d=d, g=150, gain=0.1), get_device_settings(d, torch.float32))


@pytest.mark.oldest_triton
def test_tasks_strides_and_unsorted_grids_over_several_launches(monkeypatch):
    monkeypatch.setattr(launch, "_SEGMENT_ELEMENTS", 1600)  # three segments
    monkeypatch.setattr(launch, "_CONTEXT_ELEMENTS", 6000)  # two tasks
    tensors = random_inputs(m=2, tasks=(3,))
    tensors[3] = torch.randn(3, 2, 40, generator=torch.Generator().manual_seed(0))
    strided = [torch.stack([t.mT, t.mT], -1)[..., 1].mT for t in tensors]
    check(strided, standardize=True)


def test_a_grid_longer_than_one_segment():
    check(random_inputs(m=2, g=SEGMENT + 20, layers=1))


@pytest.mark.parametrize(("d", "g", "standardize"), [(3, 5, False), (3, 40, True), (17, 40, True)])
@pytest.mark.oldest_triton
def test_several_programs_share_a_long_context(d, g, standardize):
    check(random_inputs(n=1100, d=d, m=2, g=g, layers=1), standardize=standardize)


@each_dtype
def test_a_smooth_segment_is_one_subinterval(recorded_sources, dtype):
    check(random_inputs(n=100, d=10, g=1024, dtype=dtype))
    assert recorded_sources == [0, 0, 0, 0]


def test_the_whole_line_is_split_and_mostly_interpolated(recorded_sources):
    tensors = random_inputs(g=1024, layers=4, heads=2, dtype=torch.float64)
    tensors[3] = 4 * torch.linspace(-1, 1, 1024, dtype=torch.float64).mul(math.pi / 2).tan()
    check(tensors, standardize=True)
    assert sum(source == part for part, source in enumerate(recorded_sources)) >= 3


def test_only_the_steep_part_is_evaluated_directly(recorded_sources):
    tensors = random_inputs(g=PART + 20, layers=4)
    tensors[3][:PART] /= 4
    tensors[3][-1] = 20
    check(tensors)
    assert recorded_sources == [0, layout.COUNTED.value]


@each_dtype
def test_a_steep_network_is_not_interpolated_across(dtype):
    tensors = random_inputs(g=100, layers=4, dtype=dtype)
    tensors[3][0], tensors[3][-1] = -20, 20  # c is huge there, and would swamp the middle
    check(tensors)


@pytest.mark.oldest_triton
def test_overflow_keeps_its_candidate_and_spares_the_others():
    tensors = random_inputs(g=70, layers=4)
    expected = check(tensors)
    tensors[3][5], expected[0, 5] = 1e30, 1
    assert torch.equal(launch.compute_ranks(to_problem(tensors))[0].cpu(), expected)


@pytest.mark.parametrize(
    ("n", "d", "g", "options", "expected"),
    [
        (12, 3, 40, {}, 3),
        (12, 3, 5, {"standardize": True}, 2),
        (12, 64, 20, {"standardize": "labels", "readout": "token"}, 3),
        (1100, 3, 40, {"standardize": True}, 5),
    ],
)
def test_launch_and_synchronization_counts(n, d, g, options, expected):
    tensors = [t.to(DEVICE) for t in random_inputs(n=n, d=d, g=g, layers=1, tasks=(2,))]
    tensors[0] = tensors[0].mT.contiguous().mT
    counts = record_launches(lambda: lsa_ranks(*tensors, backend="triton", **options), DEVICE)
    assert counts.launches == expected
    assert counts.synchronizations == (DEVICE == "cuda")


@pytest.mark.parametrize("g", [5, 40])
@pytest.mark.parametrize("widest", [torch.float32, torch.float64])
def test_mixed_types_need_no_conversion_launch(widest, g):
    dtypes = [torch.float16, widest, torch.bfloat16, torch.float16, torch.bfloat16, torch.float32]
    tensors = [t.to(DEVICE, dtype) for t, dtype in zip(random_inputs(g=g), dtypes, strict=True)]
    call = functools.partial(lsa_ranks, standardize=True, backend="triton")
    assert torch.equal(call(*tensors), call(*(t.to(widest) for t in tensors)))
    assert record_launches(lambda: call(*tensors), DEVICE).launches <= 3


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
@pytest.mark.parametrize("name", TENSOR_NAMES)
def test_nonfinite_input_raises_and_the_next_call_works(name, bad):
    tensors = [t.to(DEVICE) for t in random_inputs(m=2, g=3, layers=1)]
    corrupted = [t.clone() for t in tensors]
    target = corrupted[TENSOR_NAMES.index(name)]
    target.view(-1)[-1] = bad
    index = re.escape(str([size - 1 for size in target.shape]))
    with pytest.raises(ValueError, match=f"{name} must be finite, but {name}{index} is {bad}"):
        lsa_ranks(*corrupted, standardize=math.isinf(bad), backend="triton")
    assert_parity(lsa_ranks(*tensors, backend="triton"), *tensors)


@pytest.mark.parametrize(("d", "standardize"), [(3, False), (3, True), (65, False), (65, True)])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_graph_replayed_on_values_that_are_not_finite_drops_nothing(bad, d, standardize):
    """A replay skips the host's check. What a bad value touches gets rank 1, and nothing else."""
    tensors = random_inputs(d=d, m=2, g=3, layers=1, tasks=(3,))
    tensors[3] = torch.tensor([-9.0, 8.0, 9.0]).repeat(3, 2, 1)
    problem = to_problem(tensors, standardize=standardize)
    expected = reference.ranks(problem)
    assert (expected > 1).all()
    problem.x[0, 4, 1], problem.y[1, 4], expected[:2] = bad, -bad, 1
    problem.x_query[2, 0, 1], expected[2, 0] = -bad, 1
    problem.z[2, 1, 1], expected[2, 1, 1] = bad, 1
    assert torch.equal(gpu.ranks(problem), expected)
    no_layers = problem._replace(w_pv=problem.w_pv[:0], w_kq=problem.w_kq[:0])  # none spreads it
    assert (gpu.ranks(no_layers.tasks(0, 2)) == 1).all()
    problem.w_pv[0, 0, 0, 0] = bad  # no score reads this weight
    assert (gpu.ranks(problem.tasks(2, 3)) == 1).all()


@each_standardize
@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_a_candidate_that_is_not_finite_spares_the_rest_of_its_piece(bad, standardize):
    problem = to_problem(random_inputs(g=20, layers=1), standardize=standardize)
    expected = reference.ranks(problem)
    problem.z[..., 1], expected[..., 1] = bad, 1
    assert torch.equal(gpu.ranks(problem), expected)


@each_dtype
@each_standardize
def test_copies_of_the_query_tie_with_it(dtype, standardize):
    x, y, x_query, z, *weights = random_inputs(dtype=dtype)
    x[::2], y[::2] = x_query[0], z[20]
    tensors = (x, y, x_query, z, *weights)
    expected = reference.ranks(to_problem(tensors, standardize=standardize))
    assert check(tensors, standardize=standardize)[0, 20] == expected[0, 0, 20].cpu()


@pytest.mark.parametrize("readout", ["probe", "token"])
@pytest.mark.parametrize("standardize", [False, True])
def test_copies_of_the_query_tie_with_it_on_an_interpolated_grid(
    recorded_sources, standardize, readout
):
    """The two scores have a series each, so the margin for ties must cover their truncation."""
    x, y, x_query, z, *weights = random_inputs(n=120, d=8, g=200, layers=3, gain=0.5)
    x[::3], y[::3] = x_query[0], z[::5]
    tensors = (x, y, x_query, z, *weights)
    options = {"readout": readout, "standardize": standardize}
    exact = reference.ranks(to_problem([t.double() for t in tensors], **options))
    assert (check(tensors, **options)[0, ::5] <= exact[0, 0, ::5].cpu()).all()
    assert recorded_sources == [0]


@pytest.mark.parametrize("g", [1, 40])
@pytest.mark.parametrize("offset", [100, 1000])
def test_copies_of_the_query_tie_with_it_when_large_terms_cancel(offset, g):
    """Every training row is a copy, and c has alternating signs, which cancel the offset."""
    _, _, x_query, _, w_pv, w_kq = random_inputs(d=10, layers=1, tasks=(8,))
    x_query += offset
    x, y = x_query.expand(-1, 8, -1), torch.ones(8, 8)
    w_pv, w_kq = torch.zeros_like(w_pv), torch.zeros_like(w_kq)
    w_pv[..., -1, -1] = 1
    w_kq[..., -1, :-1] = torch.tensor([0.7, -0.7]).repeat(5)  # c is proportional to this
    z = torch.linspace(1, 1.5, g)
    ranks = launch.compute_ranks(to_problem((x, y, x_query, z, w_pv, w_kq)))
    assert (ranks[..., 0] == 1).all()


@each_standardize
def test_constant_labels_and_columns(standardize):
    x, y, x_query, z, w_pv, w_kq = random_inputs(g=21)
    x[:, :2], x_query[:, 0] = 0.1, 0.1
    y[:] = z[10] = 0.3 if standardize else 0.0
    w_pv[..., -1, :-1] = w_kq[..., :-1, -1] = 0  # labels of 0 then give scores of exactly 0
    assert check((x, y, x_query, z, w_pv, w_kq), standardize=standardize)[0, 10] == 1


@each_dtype
@pytest.mark.parametrize("lowest", [-3.0, 0.0])
def test_labels_of_zero_tie_on_an_interpolated_grid(dtype, lowest):
    x, y, x_query, _, w_pv, w_kq = random_inputs(n=19, dtype=dtype)
    z = torch.linspace(lowest, 3, 300, dtype=dtype)
    z[zero := z.abs().argmin()] = 0
    w_pv[..., -1, :-1] = w_kq[..., :-1, -1] = 0
    assert check((x, 0 * y, x_query, z, w_pv, w_kq))[0, zero] == 1


@each_dtype
def test_rotation_with_a_column_that_differs_in_its_last_bits(dtype):
    x, y, _, _, *weights = random_inputs(n=10, dtype=dtype, gain=1)
    x[:, 0] = 1 + torch.finfo(dtype).eps * torch.tensor([0, 1, 0, 1, 1, 0, 0, 1, 1, 0], dtype=dtype)
    others = (torch.arange(10)[:, None] + torch.arange(1, 10)) % 10
    ranks = check((x[others], y[others], x[:, None], y[:, None, None], *weights), standardize=True)
    assert sorted(ranks.flatten().tolist()) == list(range(1, 11))


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-200, 0), (1e200, 0)])
def test_standardisation_at_any_scale(scale, shift):
    tensors = random_inputs(dtype=torch.float64)
    check([*(t * scale + shift for t in tensors[:4]), *tensors[4:]], standardize=True)


def test_candidates_that_differ_in_their_last_bit():
    """Their middle rounds to one of them, and the series must not be extrapolated to the other."""
    tensors = random_inputs(d=10, layers=4, gain=0.5)
    tensors[3] = 1 + torch.finfo(torch.float32).eps * (torch.arange(40) % 2)
    check(tensors)


def test_equal_candidates_and_no_layers():
    tensors = random_inputs(layers=0)
    tensors[3] = torch.full((40,), 0.5)
    check(tensors)


@each_standardize
@pytest.mark.parametrize("d", [3, 16, 65])
@pytest.mark.oldest_triton
def test_coefficients(d, standardize):
    tensors = random_inputs(d=d, m=2, g=17, heads=2, dtype=torch.float64)
    problem = to_problem(tensors, standardize=standardize)
    found = gpu.coefficients(problem)
    torch.testing.assert_close(found, reference.coefficients(problem), rtol=0, atol=1e-13)


@pytest.mark.parametrize(("readout", "standardize"), [("probe", True), ("token", "labels")])
def test_sets_are_those_of_the_reference(readout, standardize):
    x, y, x_query, _, *weights = (t.to(DEVICE) for t in random_inputs(m=2, tasks=(2,)))
    y[1] = 0.5  # constant labels take another route
    found, expected = (
        lsa_sets(
            x, y, x_query, *weights, [6, 12], readout=readout, standardize=standardize, backend=name
        )
        for name in ("triton", "reference")
    )
    assert len(expected.row) >= 8
    torch.testing.assert_close(found._asdict(), expected._asdict(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("readout", ["probe", "token"])
def test_wide_path_in_chunks(monkeypatch, readout):
    monkeypatch.setattr(wide, "_ELEMENTS", 60_000)
    tensors = random_inputs(d=65, m=2, g=7, tasks=(2,))
    ranks = gpu.ranks(to_problem(tensors, readout, standardize=True)).cpu()
    assert_parity(ranks, *tensors, readout=readout, standardize=True)


@pytest.mark.parametrize("backend", ["triton", "reference"])
def test_opcheck(backend):
    tensors = [t.to(DEVICE) for t in random_inputs(g=5, layers=1, tasks=(2,))]
    tensors[4].requires_grad_()
    arguments = (*tensors, True, True, True, backend)
    torch.library.opcheck(torch.ops.icl_cp.lsa_ranks.default, arguments)


def test_compiles_to_one_graph():
    def scaled_ranks(x, *others):
        return lsa_ranks(2 * x, *others, standardize="labels", backend="triton") - 1

    # Inductor would add a C++ build on the CPU, and sees the operator as the same opaque call.
    backend = "aot_eager" if INTERPRETED else "inductor"
    compiled = torch.compile(scaled_ranks, fullgraph=True, dynamic=True, backend=backend)
    for n, m, g in [(12, 2, 20), (7, 3, 9)]:
        tensors = [t.to(DEVICE) for t in random_inputs(n=n, m=m, g=g, layers=1)]
        assert torch.equal(compiled(*tensors), scaled_ranks(*tensors))
