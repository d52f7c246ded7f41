import os
import threading
from dataclasses import replace

import pandas as pd
import pytest

from icl_cp.experiments.runs import Evaluation, Run
from icl_cp.experiments.sweep import Sweep
from icl_cp.settings import TrainSettings

EVALUATION = Evaluation(n=20, d=2, contexts=3, queries=5, candidates=64)
TRAINING = TrainSettings(n=20, d=2, layers=2, steps=5, batch_size=4)
RUNS = [Run("icl-probe", EVALUATION, replace(TRAINING, seed=seed)) for seed in range(4)]


def where(run):
    return {"status": "ok", "process": os.getpid(), "thread": threading.current_thread().name}


def test_a_stopped_sweep_neither_repeats_nor_loses_a_run(tmp_path):
    started = []

    def work(run):
        started.append(run.training.seed)
        if started == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"status": "ok", "value": 10 * run.training.seed}

    with pytest.raises(KeyboardInterrupt):
        Sweep(tmp_path).table(RUNS, work)
    assert Sweep(tmp_path).table(RUNS, work)["value"].tolist() == [0, 10, 20, 30]
    assert started == [0, 1, 2, 2, 3]


def test_only_a_whole_run_with_the_same_settings_is_reused(tmp_path):
    started = []

    def work(run):
        started.append(run)
        return {"status": "ok"}

    first = RUNS[0]
    others = [
        replace(first, standardize=True),
        replace(first, training=replace(TRAINING, learning_rate=0.02)),
        replace(first, evaluation=replace(EVALUATION, noise=0.6)),
    ]
    Sweep(tmp_path).table([first], work)
    (saved,) = tmp_path.iterdir()
    Sweep(tmp_path).table([first, *others], work)
    assert started == [first, *others]
    saved.write_text(saved.read_text()[:40])
    Sweep(tmp_path).table([first, *others], work)
    assert started == [first, *others, first]
    assert "process" in Sweep(tmp_path).table([first], where)


def test_a_diverged_run_is_reported_and_kept(tmp_path, capsys):
    wild = replace(RUNS[0], training=replace(TRAINING, layers=6, learning_rate=1e4))
    for _ in ("run", "resumed"):
        table = Sweep(tmp_path).table([RUNS[0], wild])
        assert table["status"].tolist() == ["ok", "diverged"]
        assert table["overlap"].isna().tolist() == [False, True]
        assert "1 of 2 runs diverged" in capsys.readouterr().err


def test_jobs_run_in_other_processes(tmp_path):
    assert os.getpid() not in set(Sweep(tmp_path, jobs=2).table(RUNS, where)["process"])


def test_a_dask_cluster_gives_the_same_table(tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        sweep = Sweep(tmp_path / "dask", scheduler=cluster.scheduler_address)
        table, places = sweep.table(RUNS), sweep.table(RUNS, where)
    assert places["thread"].str.contains("Dask").all()
    pd.testing.assert_frame_equal(table, Sweep(tmp_path / "local").table(RUNS))
