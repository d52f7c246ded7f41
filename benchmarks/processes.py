"""Measurements that need a new process: the first call, and peak memory."""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from icl_cp_kernels import lsa_ranks

from .cases import HEADLINE, LARGE, SMOOTH_TABLES, Table, make_inputs
from .timing import ROOT

_LARGE_TABLES = {
    f"{method}:{table.name}": table
    for method, table in (
        ("smooth", SMOOTH_TABLES[-1]),
        ("linear", Table(n=2_000, m=20_000)),
        ("gated", Table(m=20_000)),
        ("gated", Table(n=100_000, m=16)),
    )
}
MEMORY_JOBS = (*LARGE, *_LARGE_TABLES)

_STATUS = Path("/proc/self/status")


def first_calls(device: str = "cpu") -> dict[str, dict[str, float]]:
    """Seconds of the headline call with empty compiler caches, and then in a later process."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
        return {when: in_new_process(_first_call, device, **caches) for when in ("ever", "later")}


def extra_memory(job: str) -> float:
    """Peak resident bytes of one of MEMORY_JOBS, beyond its inputs and output."""
    from .methods import Skipped

    if not _STATUS.exists():
        raise Skipped("peak memory is read from Linux's /proc")
    return in_new_process(_memory, job)


def in_new_process(function: Callable[..., Any], *arguments: str, **variables: str) -> Any:
    """What a function of this package returns, through JSON, with more environment variables."""
    # The checkout goes last on the path, so that asv measures the commit that it installed.
    module, name = Path(function.__code__.co_filename).stem, function.__name__
    code = (
        f"import json, sys; sys.path.append({str(ROOT)!r});"
        f" from {__package__}.{module} import {name};"
        f" print(json.dumps({name}(*sys.argv[1:])))"
    )
    output = subprocess.check_output(
        [sys.executable, "-P", "-c", code, *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | variables,
    )
    return json.loads(output)


def _first_call(device: str) -> dict[str, float]:
    tensors = make_inputs(HEADLINE, device)
    start = time.perf_counter()
    # The package puts this import off until the first call, so it is shown apart.
    importlib.import_module("numba" if device == "cpu" else "triton")
    imported = time.perf_counter()
    lsa_ranks(*tensors).cpu()
    return {"compiler_import": imported - start, "call": time.perf_counter() - imported}


def _memory(job: str) -> int:
    if job in LARGE:
        x, y, x_query, z, *weights = make_inputs(LARGE[job])
        lsa_ranks(x[:100], y[:100], x_query[:1], z[:1024], *weights)  # load the code first

        def call() -> Any:
            return lsa_ranks(x, y, x_query, z, *weights)
    else:
        from .workloads import estimator_workload

        method = job.partition(":")[0]
        call = estimator_workload(_LARGE_TABLES[job], method).call
    Path("/proc/self/clear_refs").write_text("5")  # start the peak again from the present size
    before = _resident("VmRSS")
    output = call()
    return max(0, _resident("VmHWM") - before - output.nbytes)


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", _STATUS.read_text())[0])
