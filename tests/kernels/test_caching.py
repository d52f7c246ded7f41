"""Each call to `load` stands for a new process: it imports a small kernel afresh."""

import importlib.util
import shutil
import sys

import pytest
from numba.core import caching

from icl_cp_kernels.cpu import lanes

SOURCE = """
from icl_cp_kernels.cpu.lanes import kernel

@kernel
def double(number):
    return 2 * number
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "small.py").write_text(SOURCE)

    def load():
        lanes._checksum.cache_clear()
        spec = importlib.util.spec_from_file_location("small", tmp_path / "small.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "small", module)
        spec.loader.exec_module(module)
        return module.double

    return load


def compiles(double):
    assert double(21) == 42
    return not double.stats.cache_hits


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2]])
def test_a_file_cut_short_is_compiled_again_and_replaced(load, tmp_path, suffix, damage):
    assert compiles(load())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert compiles(load())
    assert not compiles(load())


def test_no_writable_folder(load, tmp_path, monkeypatch):
    # Files where the folders should be stop root as well, which permissions do not.
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert compiles(load())
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_folder_that_stops_being_writable(load, tmp_path):
    double = load()
    (tmp_path / "cache").rename(tmp_path / "gone")
    (tmp_path / "cache").touch()
    assert compiles(double)


def test_an_edit_to_a_neighbouring_file_is_seen(load, tmp_path):
    assert compiles(load())
    assert not compiles(load())
    (tmp_path / "callee.py").write_text("# new\n")
    assert compiles(load())


@pytest.mark.parametrize("name", ["callees.py", "cpu/lanes.py", "gated/cpu/elementary.py"])
def test_an_edit_anywhere_in_the_package_is_seen(load, tmp_path, monkeypatch, name):
    package = tmp_path / "package"
    shutil.copytree(lanes._PACKAGE_DIRECTORY, package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(lanes, "_PACKAGE_DIRECTORY", package)
    assert compiles(load())
    assert not compiles(load())
    assert (package / name).is_file()
    (package / name).write_text("# new\n")
    assert compiles(load())
