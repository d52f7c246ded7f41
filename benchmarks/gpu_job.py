"""The whole GPU job: parity, timings, profiles and a sweep of settings, to one JSON file.

`python benchmarks/gpu_job.py` needs no install and no network. See docs/gpu.md. Its parts are in
gpu/, which has no `__init__.py` so that asv, whose environment has no Triton, does not import them.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

_START_TIME = time.monotonic()

if __name__ == "__main__":
    _root = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(_root), str(_root / "kernels")]

import torch  # noqa: E402

from benchmarks.gpu.stages import PHASES, STAGES, plan_steps  # noqa: E402
from benchmarks.gpu.table import DEFAULT_RESULTS, compute_speedups  # noqa: E402
from benchmarks.gpu.workers import OUT_OF_TIME, Limits, choose_worker_count, run_steps  # noqa: E402
from benchmarks.tables import format_seconds  # noqa: E402
from benchmarks.timing import environment  # noqa: E402
from icl_cp.files import atomic_path  # noqa: E402

TIME_LIMIT = 470  # seconds
STEP_TIMEOUT = 120  # seconds, compilation included


def run_job(
    stages: list[str], output: Path, rehearsal: bool, worker_count: int, limits: Limits
) -> bool:
    """Rewrite `output` after every step, so that a crash loses nothing.

    Returns False if a step failed, or if one of the first phase did not finish.
    """
    device = "cpu" if rehearsal else "cuda"
    header = {"rehearsal": rehearsal, "environment": environment(device)}
    output.parent.mkdir(parents=True, exist_ok=True)
    records = {}
    for phase in PHASES:
        steps = plan_steps([name for name in phase if name in stages], rehearsal)
        for step, fields in run_steps(steps, device, worker_count, limits):
            if step not in records:  # a step's profile comes later, as more fields
                elapsed = round(time.monotonic() - _START_TIME, 1)
                records[step] = {"stage": step.stage, "name": step.name, "elapsed": elapsed}
                timing = format_seconds(fields["seconds"]["median"]) if "seconds" in fields else ""
                outcome = f"{fields['status']} {fields.get('error', timing)}"
                print(f"{elapsed:5.0f} s  {step.stage}: {step.name}: {outcome}", flush=True)
            records[step] |= fields
            entries = list(records.values())
            results = header | {"speedups": compute_speedups(entries), "steps": entries}
            with atomic_path(output) as path:
                path.write_text(json.dumps(results, indent=1) + "\n")
    return not any(
        record["status"] == "failed"
        or (record["status"] == OUT_OF_TIME and step.stage in PHASES[0])
        for step, record in records.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="interpret tiny cases on the CPU")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/gpu.json")
    parser.add_argument("--no-limit", action="store_true", help="let the job pass 8 minutes")
    parser.add_argument(
        "--workers", type=int, help="processes that compile; default: about one a core"
    )
    arguments = parser.parse_args()
    if arguments.rehearse and not arguments.output:
        parser.error("--rehearse needs --output, so that it cannot replace a GPU's results")
    if not arguments.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device. --rehearse runs without one.")
    if arguments.workers is not None and arguments.workers < 1:
        parser.error(f"--workers must be at least 1, not {arguments.workers}")
    os.environ["TRITON_INTERPRET"] = str(int(arguments.rehearse))
    os.environ["ICL_CP_BENCHMARKS"] = "full"  # compile every form, and interpolate on whole cases
    succeeded = run_job(
        stages=arguments.stages,
        output=arguments.output or DEFAULT_RESULTS,
        rehearsal=arguments.rehearse,
        worker_count=arguments.workers or choose_worker_count(),
        limits=Limits() if arguments.no_limit else Limits(_START_TIME + TIME_LIMIT, STEP_TIMEOUT),
    )
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
