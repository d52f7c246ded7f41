"""Many runs through joblib, each saved as it finishes, so that a stopped sweep resumes."""

import contextlib
import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

import icl_cp_kernels

from .. import conformal, estimators, model, ridge, tasks, training
from ..files import atomic_path
from ..progress import track
from .runs import Run, measure

Result = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """Runs on `jobs` local processes, or on the Dask cluster at `scheduler`."""

    folder: Path
    jobs: int = 1
    scheduler: str | None = None

    def table(
        self, runs: Sequence[Run], function: Callable[[Run], Result] = measure
    ) -> pd.DataFrame:
        """A row for each run, in order: its settings, then what `function` returned."""
        self.folder.mkdir(parents=True, exist_ok=True)
        code = _code_digest(function)
        keys = {run: {"code": code, "settings": run.columns()} for run in runs}
        results = {run: self._saved(key) for run, key in keys.items()}
        if missing := [run for run, result in results.items() if result is None]:
            with self._backend():
                parallel = joblib.Parallel(batch_size=1, return_as="generator_unordered")
                finished = parallel(joblib.delayed(_paired)(function, run) for run in missing)
                # Only this process writes, so the workers need no shared disk.
                for run, result in track(finished, "Runs", len(missing)):
                    with atomic_path(self._path(keys[run])) as temporary:
                        temporary.write_text(json.dumps({"key": keys[run], "result": result}))
                    results[run] = result
        table = pd.DataFrame([run.columns() | (results[run] or {}) for run in runs])
        if diverged := (table["status"] == "diverged").sum():
            print(f"{diverged} of {len(table)} runs diverged: see `status`.", file=sys.stderr)
        # Whole-number settings stay whole where a method has none, and no value means NaN.
        whole = {name for run in runs for name, v in run.columns().items() if type(v) is int}
        empty = table.columns[table.isna().all()]
        return table.astype(dict.fromkeys(whole, "Int64") | dict.fromkeys(empty, float))

    def _path(self, key: Result) -> Path:
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return self.folder / f"{digest[:32]}.json"

    def _saved(self, key: Result) -> Result | None:
        """A missing or damaged file is a run still to do."""
        try:
            saved = json.loads(self._path(key).read_text())
            return saved["result"] if saved["key"] == key else None
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None

    @contextlib.contextmanager
    def _backend(self) -> Iterator[None]:
        if self.scheduler is None:
            with joblib.parallel_config(n_jobs=self.jobs):
                yield
            return
        try:
            from distributed import Client
        except ImportError as error:
            raise ValueError("a cluster needs Dask: pip install 'icl-cp[cluster]'") from error
        with Client(self.scheduler) as client, joblib.parallel_config("dask", n_jobs=-1):
            # joblib would do the work in this process if it saw a cluster of one thread.
            backend, _ = joblib.parallel.get_active_backend()
            backend.effective_n_jobs = lambda _: max(2, sum(client.nthreads().values()))
            yield


def _paired(function: Callable[[Run], Result], run: Run) -> tuple[Run, Result]:
    return run, function(run)


def _code_digest(function: Callable[[Run], Result]) -> str:
    """Changes when the model, the priors, training, a method or the measurement is edited."""
    modules = (model, tasks, training, conformal, sys.modules[function.__module__])
    source = function.__qualname__ + "".join(map(inspect.getsource, modules))
    for package in (ridge, estimators, icl_cp_kernels):
        files = sorted(Path(package.__path__[0]).rglob("*.py"))
        source += "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(source.encode()).hexdigest()
