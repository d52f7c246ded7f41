import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from icl_cp import checkpoint
from icl_cp.model import build_model
from icl_cp.settings import TrainSettings

# One step of gradient descent with step size 0.5, for two inputs. Never regenerate this file.
VERSION_1 = Path(__file__).with_name("version-1.safetensors")


def with_header(path, **changes):
    with safetensors.safe_open(VERSION_1, framework="pt") as file:
        header = json.loads(file.metadata()["icl-cp"]) | changes
    tensors = safetensors.torch.load_file(VERSION_1)
    safetensors.torch.save_file(tensors, path, {"icl-cp": json.dumps(header)})
    return path


def test_a_stored_version_1_file_still_opens():
    model, settings = checkpoint.load(VERSION_1)
    assert (settings.d, settings.layers, model.readout) == (2, 1, "probe")
    x, y = torch.tensor([[1.0, 2.0], [3.0, -1.0]]), torch.tensor([2.0, 4.0])
    torch.testing.assert_close(model(x, y), 0.5 * x @ x.T @ y / 2)


@pytest.mark.parametrize(
    "settings",
    [TrainSettings(recipe="poster", heads=2, noise=2.0), TrainSettings("any-size", "smooth")],
)
def test_a_model_comes_back_as_it_was_saved(settings, tmp_path):
    model = build_model(settings)
    with torch.no_grad():
        next(model.parameters()).add_(0.125)
    checkpoint.save(tmp_path / "model", model, settings)
    loaded, loaded_settings = checkpoint.load(str(tmp_path / "model"))
    assert loaded_settings == settings
    assert (loaded.readout, loaded.features) == (model.readout, model.features)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged, or is not a safetensors file"),
        (lambda data: b"x,y\n1,2\n3,4\n", "damaged, or is not a safetensors file"),
        (lambda data: data[:-5], "damaged, or is not a safetensors file"),
        (lambda data: data[:-1] + b"\x01", "do not match their checksum"),
        (lambda data: safetensors.torch.save({"w": torch.ones(1)}), "not an icl-cp checkpoint"),
    ],
)
def test_foreign_and_damaged_files_are_refused(damage, message, tmp_path):
    (tmp_path / "model").write_bytes(damage(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match=message):
        checkpoint.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "format version 2.*upgrade"),
        ({"format_version": None}, "format version cannot be read"),
        ({"settings": {"d": 3, "layers": 1}}, "settings do not fit"),
        ({"settings": {"colour": "red"}}, "settings do not fit"),
    ],
)
def test_a_newer_or_wrong_header_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        checkpoint.load(with_header(tmp_path / "model", **changes))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        checkpoint.load(tmp_path / "absent")
