"""Run the job's steps in worker processes: compile them side by side, then time one at a time.

A step is timed in the process that compiled it. A process is replaced after a failure, since its
CUDA context may be unusable.
"""

import multiprocessing
import os
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple

import torch

from benchmarks.gpu.profiling import profile_call
from benchmarks.methods import Skipped
from benchmarks.timing import measure

Record = dict[str, Any]

OUT_OF_TIME = "out of time"
_BYTES_PER_WORKER = 4 * 2**30  # of device memory
_TIMING_SECONDS = 0.2


class Runner(NamedTuple):
    """What a step's function is given.

    Attributes:
        device: "cuda", or "cpu" in a rehearsal.
        purpose: what `measure_call` does. To "compile", it runs the call once.
    """

    device: str
    purpose: Literal["compile", "time", "profile"]

    def measure_call(
        self, call: Callable[[], object], scale: float = 1, profile: bool = False
    ) -> Record:
        """The wall time of `call` times `scale`. `profile` asks for a later run to profile it."""
        if self.purpose == "profile":
            return {"profile": profile_call(call)._asdict()}
        is_timed = self.purpose == "time"
        seconds = _TIMING_SECONDS if is_timed else 0
        timing = measure(call, device=self.device, seconds=seconds, min_runs=1, warm_up=is_timed)
        return {"seconds": timing.scaled(scale)._asdict(), "profiled": profile and is_timed}


class Step(NamedTuple):
    """One entry of the results.

    Attributes:
        stage, name: its labels.
        function: picklable. It returns the entry's fields, or raises.
        mode: a "check" measures nothing, and runs beside other steps. A "compile" step first runs
            beside others untimed, and then by itself. An "exclusive" step runs only by itself.
    """

    stage: str
    name: str
    function: Callable[[Runner], Record]
    mode: Literal["check", "compile", "exclusive"]


class Limits(NamedTuple):
    deadline: float = float("inf")  # of the job, on `time.monotonic`
    step_timeout: float = float("inf")  # seconds


class _Worker:
    """A process that runs one step at a time. It starts on first use."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._process = None

    def run_step(self, step: Step, runner: Runner) -> Record:
        remaining = self._limits.deadline - time.monotonic()
        if remaining <= 0:
            return {"status": OUT_OF_TIME}
        timeout = min(remaining, self._limits.step_timeout)
        try:
            if self._process is None:
                self._start()
            self._connection.send((step.function, runner))
            if self._connection.poll(None if timeout == float("inf") else timeout):
                record = self._connection.recv()
            elif timeout == remaining:
                record = {"status": OUT_OF_TIME}
            else:
                record = {"status": "failed", "error": f"no result after {timeout} s"}
        except (EOFError, ConnectionError):
            record = {"status": "failed", "error": "the worker process crashed"}
        if record["status"] in ("failed", OUT_OF_TIME):
            self.stop()
        return record

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # a forked child cannot use CUDA
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_steps, args=(child_connection,))
        self._process.start()
        child_connection.close()


def choose_worker_count() -> int:
    """One for each core, as far as the device's memory allows."""
    core_count = len(os.sched_getaffinity(0))
    if not torch.cuda.is_available():
        return min(core_count, 2)
    memory = torch.cuda.get_device_properties(0).total_memory
    return max(1, min(core_count, memory // _BYTES_PER_WORKER))


def run_steps(
    steps: list[Step], device: str, worker_count: int, limits: Limits
) -> Iterator[tuple[Step, Record]]:
    """Yield every step with its record, and then the profiled ones again with more fields.

    The profiler can slow a process's later launches, so it runs last, and the processes then end.
    """
    workers = [_Worker(limits) for _ in range(worker_count)]
    try:
        worker_of = dict.fromkeys(steps, workers[0])  # of the steps that are still to be timed
        concurrent = [step for step in steps if step.mode != "exclusive"]
        for step, worker, record in _compile_steps(concurrent, workers, device):
            if step.mode == "check" or device == "cpu" or record["status"] != "ok":
                del worker_of[step]
                yield step, record
            else:
                worker_of[step] = worker
        profiled = []
        for step, worker in worker_of.items():
            record = worker.run_step(step, Runner(device, "compile" if device == "cpu" else "time"))
            profiled += [step] if record.get("profiled") else []
            yield step, record
        for step in profiled:
            record = worker_of[step].run_step(step, Runner(device, "profile"))
            reason = record.get("error", record["status"])
            yield step, record.get("profile", {"profile_error": reason})
    finally:
        for worker in workers:
            worker.stop()


def _compile_steps(
    steps: list[Step], workers: list[_Worker], device: str
) -> Iterator[tuple[Step, _Worker, Record]]:
    """Run each step once on the next idle worker, and yield them as they finish."""
    idle_workers: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def compile_step(step: Step) -> tuple[Step, _Worker, Record]:
        worker = idle_workers.get()
        try:
            return step, worker, worker.run_step(step, Runner(device, "compile"))
        finally:
            idle_workers.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed([threads.submit(compile_step, step) for step in steps]):
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _serve_steps(connection: Connection) -> None:
    """The main loop of a worker process, which its parent ends."""
    torch.set_num_threads(1)
    while True:
        function, runner = connection.recv()
        try:
            record = {"status": "ok"} | function(runner)
            if runner.device == "cuda":
                torch.cuda.synchronize()  # so that a fault is reported for the step that caused it
                torch.cuda.empty_cache()
        except Skipped as reason:
            record = {"status": "skipped", "error": str(reason)}
        except Exception as error:  # GPU time is scarce: record it and go on to the other steps
            record = {"status": "failed", "error": f"{type(error).__name__}: {error}"}
        connection.send(record)
