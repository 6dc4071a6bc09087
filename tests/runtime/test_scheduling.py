import gc
import os
import queue
import sys

from kerbsight_runtime.base.metrics import ChannelStats
from kerbsight_runtime.loop.inference_worker import InferenceWorker
from kerbsight_runtime.loop.scheduling import short_pauses


def test_overlapping_loops_leave_the_interpreter_as_they_found_it():
    before, first, second = sys.getswitchinterval(), short_pauses(), short_pauses()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert sys.getswitchinterval() < before and gc.get_freeze_count()
    second.__exit__(None, None, None)
    assert sys.getswitchinterval() == before and not gc.get_freeze_count()


def test_a_job_runs_below_the_callers_priority():
    own, seen, worker = os.nice(0), queue.SimpleQueue(), InferenceWorker("model", ChannelStats())
    worker.submit(lambda: seen.put(os.nice(0)))
    assert seen.get(timeout=10) > min(own, 18) and os.nice(0) == own
    worker.close()
