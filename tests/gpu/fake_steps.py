"""Steps for test_job.py, in a module that a worker process can import."""

import os
import time


def crash_process(runner):
    os._exit(1)


def sleep_forever(runner):
    time.sleep(3600)


def raise_error(runner):
    raise RuntimeError("illegal address")


def report_process(runner):
    return {"process": os.getpid()}
