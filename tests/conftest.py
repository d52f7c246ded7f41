from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from icl_cp_kernels import threads

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def pool_submissions(monkeypatch):
    """Split all kernel work evenly over two threads. Lists the ranges that the pool is given."""
    submissions, get_pool = [], threads._pool

    def get_recording_pool(process):
        def submit(work, start, stop):
            submissions.append((start, stop))
            return get_pool(process).submit(work, start, stop)

        return SimpleNamespace(submit=submit)

    monkeypatch.setattr(threads, "_pool", get_recording_pool)
    monkeypatch.setattr(threads, "_FLOPS_A_THREAD", 1)
    monkeypatch.setattr(threads, "_WAKING_FLOPS", 0)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield submissions
    torch.set_num_threads(thread_count)
