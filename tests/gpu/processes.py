"""Triton reads its mode once, at import, so each version and mode gets a process of its own."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OLDEST = "3.6.0"
_OLDEST_FOLDER = ROOT / ".venv" / f"triton-{OLDEST}"

needs_triton = pytest.mark.skipif(
    sys.platform != "linux" and importlib.util.find_spec("triton") is None,
    reason="Triton is published only for Linux",
)
each_version = pytest.mark.parametrize(
    "version",
    [
        "installed",
        pytest.param(
            OLDEST,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="published only for Linux"),
        ),
    ],
)


def run_python(*arguments, version="installed", interpret=False):
    """The standard output of a Python process that must succeed."""
    paths = [ROOT, ROOT / "kernels"]
    if version == OLDEST:
        missing = f"`make setup` installs Triton {OLDEST} for this test"
        if not _OLDEST_FOLDER.is_dir():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
        paths.insert(0, _OLDEST_FOLDER)
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "TRITON_INTERPRET": str(int(interpret)),
    }
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
