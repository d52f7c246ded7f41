"""Pretraining the gated learner, and what is shipped."""

import numpy as np
import pytest
import torch

from icl_cp import checkpoint
from icl_cp.learners.gated.model import log_loss
from icl_cp.learners.gated.tasks import draw_table
from icl_cp.training import TrainSettings, train
from icl_cp_kernels.gated import Parameters


def test_the_shipped_values_are_the_kernels_defaults():
    model, _ = checkpoint.load(checkpoint.shipped_path("gated"))
    assert model.learner().parameters == pytest.approx(Parameters())


def test_training_moves_what_shapes_the_density_and_is_stored(tmp_path):
    settings = TrainSettings(architecture="gated", steps=3, batch_size=2)
    checkpoint.save(tmp_path / "model", train(settings, progress=False), settings)
    values = checkpoint.load(tmp_path / "model")[0].learner().parameters
    pairs = zip(Parameters._fields, values, Parameters(), strict=True)
    unmoved = {name for name, new, old in pairs if new == pytest.approx(old)}
    assert unmoved == {"tilt", "noise_gain", "noise_penalty", "noise_growth", "tail_gain"}


def test_no_gate_sees_the_label_that_it_is_scored_on():
    """On pure noise, a gate that saw the label would gain by choosing among heads sharply."""
    rng = np.random.default_rng(0)
    tables = [(rng.normal(size=(12, 6)), rng.normal(size=12)) for _ in range(30)]

    def loss(sharpness):
        parameters = Parameters(sharpness=torch.tensor(sharpness).double())
        return sum(log_loss(x, y, parameters) for x, y in tables)

    assert loss(20.0) > loss(1.0)


def test_the_tasks_have_each_kind_of_label():
    rng = np.random.default_rng(0)
    labels = [draw_table(rng)[1] for _ in range(60)]
    assert any(y.min() < 0 for y in labels)
    assert any(y.min() > 0 and y.max() < 1 for y in labels)
    assert any((y == y.round()).all() for y in labels)
    assert any((y == 0).sum() > 2 and (y != y.round()).any() for y in labels)


def test_settings_of_the_networks_are_refused():
    with pytest.raises(ValueError, match="layers cannot be set for the gated architecture"):
        TrainSettings(architecture="gated", layers=2)
