import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from icl_cp_kernels.backends import choose_backend, choose_fused_backend

ROOT = Path(__file__).parents[1]


def test_the_readme_runs_from_a_wheel_outside_the_checkout_without_triton(tmp_path):
    def run(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    site = tmp_path / "site"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "-t", site, wheel)
    (site / "sitecustomize.py").write_text("import sys; sys.modules['triton'] = None")
    (metadata,) = site.glob("*.dist-info/METADATA")
    assert not re.search("Requires-Dist: triton(?!.*extra)", metadata.read_text("utf-8"))
    installed = os.environ | {"PYTHONPATH": str(site)}

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    where = "import icl_cp, icl_cp_kernels; print(icl_cp.__file__, icl_cp_kernels.__file__)"
    output = run(sys.executable, "-c", "\n".join([*examples, where]), env=installed)
    assert "[64, 1024]" in output
    assert output.count(str(site)) == 2

    command, shown = re.search(r"\$ icl-cp (.*?)\n(.*?)```", readme, re.DOTALL).groups()
    arguments = [ROOT / word if "/" in word else word for word in command.split()]
    printed = run(sys.executable, "-m", "icl_cp.cli", *arguments, env=installed)
    found, expected = (
        np.loadtxt(text.splitlines(), str, delimiter=",") for text in (printed, shown)
    )
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_array_equal(found[:, :-3], expected[:, :-3])
    # Another processor may round the last printed digit the other way.
    found, expected = found[1:, -3:].astype(float), expected[1:, -3:].astype(float)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.ptp(expected, axis=1).min())


@pytest.mark.parametrize("triton", [None, SimpleNamespace(__version__="3.2.0")])
def test_a_missing_or_old_triton_names_the_extra(triton, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", triton)
    choose_fused_backend.cache_clear()
    with pytest.raises(RuntimeError, match=r"Triton 3\.6 or later.*\[gpu\]"):
        choose_backend("auto", torch.device("cuda"))
