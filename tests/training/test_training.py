import dataclasses
import itertools
import math

import pytest
import torch
from typer.testing import CliRunner

from icl_cp import checkpoint, training
from icl_cp.cli import app
from icl_cp.experiments.runs import Evaluation, Run, measure
from icl_cp.tasks import seeded
from icl_cp.training import DivergenceError, TrainSettings, train

TINY = TrainSettings(n=8, d=2, layers=2, steps=12, batch_size=4)
TINY_FLAGS = ["-n", "8", "-d", "2", "--layers", "2", "--steps", "12", "--batch-size", "4"]
VLADYMYROV = TrainSettings(prior="gaussian", noise=5.0, n=20, d=10)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def stop_at(monkeypatch, last_step):
    """Save at every step, and stop as Ctrl-C would. Returns the steps taken."""
    take_step, taken = training._take_step, []

    def stopping(model, optimizer, settings, step):
        taken.append(step)
        if taken == list(range(last_step + 1)):
            raise KeyboardInterrupt
        return take_step(model, optimizer, settings, step)

    monkeypatch.setattr(training, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "_take_step", stopping)
    return taken


def loss_above_ridge(settings, tasks=200_000):
    """Half the squared error on a new input, less that of ridge with the task's own σ."""
    model, n, total = train(settings), settings.n, 0.0
    for part in range(tasks // 10_000):
        x, y, _, noise = settings.task_prior().sample(10_000, n, settings.d, seeded(1, part, 0))
        identity = torch.eye(settings.d)
        ridge = torch.linalg.solve(
            x.mT @ x + noise[:, None, None] ** 2 * identity, x.mT @ y[..., None]
        )
        # Ridge is the posterior mean and x is standard normal, so the excess is ‖ŵ − w_ridge‖².
        with torch.no_grad():
            total += (model(x, y, identity) - ridge[..., 0]).square().sum().item() / 2
    return total / tasks


def test_sets_overlap_the_ridge_oracle():
    result = measure(Run("icl-probe", Evaluation(contexts=200, queries=5), TrainSettings()))
    assert result["overlap"] >= 0.98


@pytest.mark.parametrize(
    ("n", "d", "a", "gamma", "sigma"), [(50, 5, 1.0, 1.0, 0.5), (10, 4, 2.0, 0.5, 1.5)]
)
def test_one_layer_learns_the_best_step_size(n, d, a, gamma, sigma):
    prior = {"input_scale": a, "weight_scale": gamma, "noise": sigma}
    model = train(TrainSettings(n=n, d=d, layers=1, steps=600, cold_start=True, **prior))
    # One step from w = 0 predicts η·x·Xᵀy/n. Regress the model's predictions on that.
    x, y, _, _ = TrainSettings(**prior).task_prior().sample(2000, n + 1, d, seeded(1))
    step = (x[:, n:] @ x[:, :n].mT @ y[:, :n, None] / n).flatten()
    learned = model(x[:, :n], y[:, :n], x[:, n:]).flatten() @ step / (step @ step)
    best = 1 / (a**2 / 3 * (1 + (d - 0.2) / n) + sigma**2 / (n * gamma**2))
    assert learned.item() == pytest.approx(best, rel=0.02)


def test_one_layer_matches_vladymyrov_table_1():
    loss = loss_above_ridge(dataclasses.replace(VLADYMYROV, layers=1, steps=500))
    assert loss == pytest.approx(0.907, rel=0.02)


def test_four_layers_match_vladymyrov_table_1():
    changes = {"heads": 2, "isotropic": True, "learning_rate": 0.02}
    assert loss_above_ridge(dataclasses.replace(VLADYMYROV, **changes)) <= 0.07


@pytest.mark.parametrize("recipe", ["probe", "poster"])
def test_the_seed_alone_fixes_the_weights(recipe):
    settings, state = dataclasses.replace(TINY, recipe=recipe), torch.get_rng_state()
    assert_same_weights(train(settings), train(settings))
    other = train(dataclasses.replace(settings, seed=1))
    assert not torch.equal(other.w_pv, train(settings).w_pv)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "settings", [TINY, TrainSettings("any-size", layers=2, steps=12, batch_size=4)]
)
def test_a_resumed_run_ends_where_an_unbroken_one_does(settings, tmp_path, monkeypatch):
    unbroken, taken = train(settings), stop_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(settings, resume_path=tmp_path / "run")
    with pytest.raises(ValueError, match=r"other settings \(seed = 0\)"):
        train(dataclasses.replace(settings, seed=1), resume_path=tmp_path / "run")
    assert_same_weights(train(settings, resume_path=tmp_path / "run"), unbroken)
    assert taken == list(itertools.chain(range(6), range(5, 12)))


@pytest.mark.parametrize("steps", [2, 12, 100])
def test_divergence_is_an_error(steps):
    with pytest.raises(DivergenceError, match="lower the learning rate"):
        train(dataclasses.replace(TINY, layers=6, learning_rate=1e4, steps=steps))


@pytest.mark.parametrize(
    "change",
    [
        {"n": 0},
        {"steps": 1.5},
        {"seed": -1},
        {"recipe": "masked"},
        {"prior": "uniform"},
        {"noise": math.nan},
        {"input_scale": 0},
        {"learning_rate": math.inf},
        {"features": "smooth"},
        {"d": 3, "architecture": "any-size"},
    ],
)
def test_a_bad_setting_is_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        TrainSettings(**change)


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_missing_device_is_named(device):
    with pytest.raises(ValueError, match=f"cannot train on device '{device}'"):
        train(TINY, device=device)


def test_the_command_resumes_and_keeps_an_existing_file(tmp_path, monkeypatch):
    path, unbroken = tmp_path / "model.safetensors", train(TINY)
    stop_at(monkeypatch, 5)
    command = ["train", "-o", str(path), *TINY_FLAGS]
    assert CliRunner().invoke(app, command).exit_code != 0
    assert not path.exists()
    assert "Resuming" in CliRunner().invoke(app, command).output
    assert list(tmp_path.iterdir()) == [path]
    assert "--overwrite" in str(CliRunner().invoke(app, [*command, "--seed", "1"]).exception)
    model, settings = checkpoint.load(path)
    assert settings == TINY
    assert_same_weights(model, unbroken)
    assert CliRunner().invoke(app, [*command, "--seed", "1", "--overwrite"]).exit_code == 0
    assert checkpoint.load(path)[1].seed == 1
