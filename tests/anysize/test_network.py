import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icl_cp import checkpoint
from icl_cp.anysize import AnySizeLSA, smooth_features
from icl_cp.anysize.prior import draw_tasks
from icl_cp.training import TrainSettings, train
from icl_cp_kernels import lsa_ranks, reference
from icl_cp_kernels.parity import assert_parity

KINDS = ["linear", "smooth"]
SHAPES = [(1, 1), (9, 1), (29, 6), (12, 40), (150, 3)]


def shipped(features):
    return checkpoint.load(checkpoint.shipped_path(features))[0]


def randomized(features, layers, spread, seed):
    model, generator = AnySizeLSA(layers, features), torch.Generator().manual_seed(seed)
    for weights in model.parameters():
        weights.data = spread * torch.randn(weights.shape, generator=generator)
    return model


def table(rows, d, seed=0, noise=0.3):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, d + 1, generator=generator, dtype=torch.float64)
    x = x[:, 1:] + x[:, :1]
    return x, x[:, 0] + noise * torch.randn(rows, generator=generator)


def tokens_of(model, x, y):
    inputs = reference.standardize(x.T)
    if model.features == "smooth":
        inputs = smooth_features(x[:-1], x[-1:])[0].T
    return torch.cat([inputs, reference.standardize(y[None])])


def residuals_of(model, x, y):
    weights = model.standardized_weights(len(x) - 1, x.shape[1])
    return reference.residuals(tokens_of(model, x, y), *weights, probe=True)


def kernel_arguments(model, x, y, z):
    """What the kernels take to rank the candidates z of the last row."""
    weights = model.standardized_weights(len(x) - 1, x.shape[1])
    smooth = model.features == "smooth"
    inputs = smooth_features(x[:-1], x[-1:])[0] if smooth else x
    return (inputs[:-1], y[:-1], inputs[-1:], z, *weights), "labels" if smooth else True


@pytest.mark.parametrize("features", KINDS)
@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_dense_weights_are_the_network_that_was_trained(features, n, d):
    x, y = table(n + 1, d)
    for model in (shipped(features), randomized(features, 5, 0.1, seed=1)):
        scores = model.learner().signed_scores(x, y[None].double())[0]
        torch.testing.assert_close(scores, residuals_of(model, x, y))


@given(
    seed=st.integers(0, 1000),
    spread=st.sampled_from([0.1, 1.0, 100.0]),
    n=st.integers(1, 40),
    d=st.integers(1, 12),
    copies=st.booleans(),
)
def test_no_parameters_and_no_table_make_the_tokens_diverge(seed, spread, n, d, copies):
    model = randomized("linear", 6, spread, seed)
    x, y = table(n + 1, d, seed, noise=seed % 2)
    x = x[:, :1].expand(-1, d) if copies else x**5  # the largest spectrum possible, or outliers
    tokens = tokens_of(model, x, y)
    for w_pv, w_kq in zip(*model.standardized_weights(n, d), strict=True):
        after, _ = reference.forward(tokens, tokens[:, :0], w_pv[None], w_kq[None])
        # The inputs never grow, and the labels' factor 1 + cs − bλ is at most 1 + 3 + 2.
        assert after[:-1].norm() <= tokens[:-1].norm() * (1 + 1e-9)
        assert after[-1].norm() <= 6 * tokens[-1].norm() * (1 + 1e-9)
        tokens = after


@pytest.mark.parametrize("features", KINDS)
@pytest.mark.parametrize(("n", "d"), [(6, 2), (19, 5), (29, 40)])
def test_rotation_covers_exactly_the_promised_count(features, n, d):
    model, (x, y) = shipped(features), table(n + 1, d)
    ranks = []
    for shift in range(n + 1):
        x_turned, y_turned = x.roll(shift, 0), y.roll(shift)
        arguments, standardize = kernel_arguments(model, x_turned, y_turned, y_turned[-1:])
        ranks.append(int(lsa_ranks(*arguments, standardize=standardize)))
    assert sorted(ranks) == list(range(1, n + 2))  # so the count is exact at every level


@pytest.mark.parametrize("features", KINDS)
@pytest.mark.parametrize(("n", "d"), SHAPES[1:])
def test_fused_kernel_matches_the_reference(features, n, d):
    z = torch.linspace(-6, 6, 25, dtype=torch.float64)
    arguments, standardize = kernel_arguments(shipped(features), *table(n + 1, d), z)
    ranks = lsa_ranks(*arguments, standardize=standardize, isotropic=True, backend="cpu")
    assert_parity(ranks, *arguments, standardize=standardize)


@pytest.mark.parametrize("features", KINDS)
@pytest.mark.parametrize(("n", "d"), [(300, 1), (1000, 10), (3000, 60)])
def test_shipped_models_reach_the_noise_on_long_tables(features, n, d):
    x, y = table(n + 1, d)
    noise = 0.3 / y.std()
    assert 0.8 * noise < residuals_of(shipped(features), x, y).std() < 1.1 * noise


def test_only_the_smooth_model_fits_curves_and_interactions():
    x, y = table(400, 3, noise=0.1)
    y = y + 2 * x[:, 1].abs() + x[:, 0] * x[:, 2] / 2
    linear, smooth = (residuals_of(shipped(features), x, y).std() for features in KINDS)
    assert smooth < 0.3 * linear


@pytest.mark.parametrize("features", KINDS)
def test_tasks_are_standardised_and_within_the_spectrum_bound(features):
    tasks = draw_tasks(features, 24, np.random.default_rng(0))
    torch.testing.assert_close(tasks.energy.sum(1), torch.ones(24))
    torch.testing.assert_close(tasks.directions.sum(1), tasks.n)
    assert (tasks.directions >= 0).all()
    assert (tasks.eigenvalues >= 0).all()
    assert ((tasks.eigenvalues * tasks.directions).sum(1) <= 1 + 1e-5).all()


def test_training_narrows_the_sets_and_the_shipped_model_is_narrower_still():
    trained = train(TrainSettings("any-size", layers=3, steps=30, batch_size=4), progress=False)
    untrained, brief, full = (
        model.training_loss(48, torch.Generator().manual_seed(1)).item()
        for model in (AnySizeLSA(3), trained, shipped("linear"))
    )
    assert full < brief < untrained < math.inf


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="features must be"):
        AnySizeLSA(2, "cubic")
    with pytest.raises(ValueError, match="layers must be"):
        AnySizeLSA(0)
    with pytest.raises(ValueError, match="at least one row"):
        AnySizeLSA(2).standardized_weights(0, 3)
