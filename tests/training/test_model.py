import pytest
import torch

from icl_cp.model import LSA
from icl_cp.tasks import PRIORS, Prior, seeded
from icl_cp_kernels import reference


def random_model(readout, d=3, scales=(0.3, 7.0)):
    model = LSA(d, 3, 2, readout, scales).double()
    with torch.no_grad():
        for index, weights in enumerate(model.parameters()):
            weights.normal_(std=0.15, generator=seeded(index))
    return model


def sample(d=3, rows=12):
    x, y, _, _ = Prior(input_scale=0.5, weight_scale=12).sample(4, rows, d, seeded(0))
    return x.double(), y.double(), torch.cat([x.mT, y[:, None]], 1).double()


@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("heads", [1, 2])
def test_gradient_descent_weights_take_that_many_steps(steps, heads):
    x, y, _ = sample()
    model = LSA(3, steps, heads, scales=(0.3, 7.0)).double()
    model.set_gradient_descent(1.7)
    w = torch.zeros(4, 3, 1, dtype=torch.float64)
    for _ in range(steps):
        w -= 1.7 * x.mT @ (x @ w - y[..., None]) / 12
    x_new = sample(rows=5)[0]
    torch.testing.assert_close(model(x, y, x_new), (x_new @ w)[..., 0], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("readout", ["probe", "token"])
def test_the_module_equals_the_token_space_reference(readout):
    model, (x, y, tokens) = random_model(readout), sample()
    expected = reference.residuals(tokens, model.w_pv, model.w_kq, readout == "probe")
    torch.testing.assert_close(y - model(x, y), expected)


@pytest.mark.parametrize("readout", ["probe", "token"])
def test_standardized_weights_are_the_same_network_in_unit_scale(readout):
    model, (x, y, tokens) = random_model(readout), sample()
    weights = model.standardized_weights(11, 3)
    unit = reference.residuals(tokens / model.scales[:, None], *weights, readout == "probe")
    torch.testing.assert_close(unit * model.scales[-1], y - model(x, y))


def test_a_table_of_another_width_is_refused():
    with pytest.raises(ValueError, match="trained on 3 input columns, but the table has 4"):
        random_model("probe").standardized_weights(10, 4)


@pytest.mark.parametrize("name", PRIORS)
def test_a_prior_has_the_scales_it_states(name):
    prior = Prior(name, input_scale=2.0, weight_scale=0.5, noise=1.5)
    x, y, signal, noise = prior.sample(20_000, 8, 4, seeded(0))
    measured = x.square().mean().sqrt().item(), y.square().mean().sqrt().item()
    assert measured == pytest.approx(prior.scales(4), rel=0.02)
    assert ((y - signal) / noise[:, None].clamp(min=1e-4)).std() == pytest.approx(1, rel=0.02)


def test_the_mixed_prior_spans_independent_to_collinear_inputs():
    x = Prior("mixed").sample(200, 400, 2, seeded(0)).x
    correlations = torch.stack([task.T.corrcoef()[0, 1] for task in x])
    assert correlations.abs().min() < 0.05
    assert correlations.min() < -0.95 < 0.95 < correlations.max()
