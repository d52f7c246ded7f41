"""The ICL estimator against the float64 reference, and with one's own checkpoint."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from icl_cp import ICLConformalRegressor, checkpoint, conformal
from icl_cp.learners import Count, GenericRoute
from icl_cp.model import build_model
from icl_cp.settings import TrainSettings

from .common import each_of, every_learner, rotation, table


def reference_ranks(model, x, y, query, z):
    """One query's ranks from the network on its tokens."""
    tensors = (torch.tensor(array) for array in (x, y, query[None], z[None]))
    return 1 + GenericRoute(model.learner_).mass_below(*tensors, Count())[0].numpy()


def assert_matches_brute_force(model, x, y, new, grid_size=400):
    """The interval holds every kept candidate, and a kept one is within 0.1% of each end."""
    n = model.fit(x, y).n_scores_
    for query, (lower, upper) in zip(new, model.predict_interval(new), strict=True):
        width = upper - lower
        near = width * np.linspace(-1e-3, 1e-3, 40)
        whole_line = (lower + upper) / 2 + width * np.tan(np.linspace(-1.57, 1.57, grid_size))
        z = np.concatenate([whole_line, lower + near, upper + near])
        ranks = reference_ranks(model, x, y, query, z)
        kept = z[ranks <= conformal.max_rank(0.9, n)]
        assert 0 <= kept.min() - lower < 1e-3 * width
        assert 0 <= upper - kept.max() < 1e-3 * width
        assert_array_equal(model.p_values(query[None], z)[0], conformal.p_values(ranks, n))


@each_of("linear", "smooth")
@pytest.mark.parametrize(("n", "d"), [(19, 1), (29, 4), (99, 2)])
def test_ends_and_p_values_match_a_brute_force(make, n, d):
    x, y, new = table(n, d, m=2)
    assert_matches_brute_force(make(), x, np.exp(y / 2), new)


@every_learner
def test_results_ignore_the_columns_units(make):
    x, y, new = table(40)
    units = [1e-9, 1, 1e12]
    scaled = make().fit(units * x, y).predict_interval(units * new)
    assert_allclose(scaled, make().fit(x, y).predict_interval(new), atol=1e-6)


def test_smooth_features_narrow_the_intervals_on_a_curve():
    x, noise, new = table(150, d=1, m=20)
    y = 3 * np.sin(2 * x[:, 0]) + 0.2 * noise
    linear, smooth = (
        np.median(np.diff(ICLConformalRegressor(features=name).fit(x, y).predict_interval(new)))
        for name in ("linear", "smooth")
    )
    assert smooth < linear / 2


def save_checkpoint(folder, gain=1.0, **settings):
    """Gradient descent for three columns, with its step multiplied by `gain`."""
    settings = TrainSettings(d=3, **settings)
    model = build_model(settings)
    model.unit_pv.data *= gain
    checkpoint.save(folder / "own.safetensors", model, settings)
    return folder / "own.safetensors"


def test_an_own_checkpoint_gives_exact_coverage(tmp_path):
    path, (x, y, new) = save_checkpoint(tmp_path), table(20)
    assert rotation(lambda: ICLConformalRegressor(str(path)), x, y) == (18, 18)
    assert_matches_brute_force(ICLConformalRegressor(path), x, y, new[:2])


def test_a_fit_needs_neither_the_checkpoints_file_nor_its_model(tmp_path):
    path, (x, y, new) = save_checkpoint(tmp_path), table(20)
    network = checkpoint.load(path)[0].double()
    from_path, from_model = (ICLConformalRegressor(model).fit(x, y) for model in (path, network))
    expected, pickled = from_path.predict_interval(new), pickle.dumps(from_path)
    path.unlink()
    network.unit_pv.data.zero_()
    assert_array_equal(pickle.loads(pickled).predict_interval(new), expected)
    assert_array_equal(from_model.predict_interval(new), expected)


def test_a_checkpoint_brings_its_own_features():
    x, y, new = table(20)
    own = ICLConformalRegressor(checkpoint.shipped_path("smooth")).fit(x, y)
    named = ICLConformalRegressor(features="smooth").fit(x, y)
    assert_array_equal(own.predict_interval(new), named.predict_interval(new))


def test_a_checkpoint_for_other_columns_says_so(tmp_path):
    with pytest.raises(ValueError, match="trained on 3 input columns, but the table has 4"):
        ICLConformalRegressor(save_checkpoint(tmp_path)).fit(*table(20, d=4)[:2])


@pytest.mark.parametrize("method", ["predict", "predict_interval", "p_values"])
def test_a_checkpoint_that_overflows_says_so(tmp_path, method):
    x, y, new = table(20)
    model = ICLConformalRegressor(save_checkpoint(tmp_path, gain=1e30, layers=6)).fit(x, y)
    with pytest.raises(OverflowError, match="overflows"):
        getattr(model, method)(new, *([[0.0]] if method == "p_values" else []))


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"model": "absent.safetensors"}, FileNotFoundError, "absent.safetensors"),
        ({"model": 3}, TypeError, "model must be"),
        (
            {"model": checkpoint.shipped_path("smooth"), "features": "linear"},
            ValueError,
            "trained with features='smooth'",
        ),
        ({"features": "cubic"}, ValueError, "features must be"),
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"device": "cuda:99"}, ValueError, "CUDA devices"),
    ],
)
def test_a_bad_parameter_is_named(parameters, error, message):
    with pytest.raises(error, match=message):
        ICLConformalRegressor(**parameters).fit(*table(20)[:2])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each_of("linear", "smooth")
def test_cuda_matches_the_cpu(make):
    x, y, new = table(50)
    cpu, cuda = (make().set_params(device=name).fit(x, y) for name in ("cpu", "cuda"))
    assert_allclose(cuda.predict_interval(new), cpu.predict_interval(new), atol=1e-3)
    assert_array_equal(cuda.p_values(new, y), cpu.p_values(new, y))
