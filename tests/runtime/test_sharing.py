import gc
import os
import queue
import sys

from kerbsight_runtime.loop.counters import Tally
from kerbsight_runtime.loop.sharing import short_pauses
from kerbsight_runtime.loop.worker import Worker


def test_overlapping_loops_leave_the_interpreter_as_they_found_it():
    before, first, second = sys.getswitchinterval(), short_pauses(), short_pauses()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert sys.getswitchinterval() < before and gc.get_freeze_count()
    second.__exit__(None, None, None)
    assert sys.getswitchinterval() == before and not gc.get_freeze_count()


def test_a_job_starts_at_its_release_and_below_the_callers_priority():
    own, seen, worker = os.nice(0), queue.SimpleQueue(), Worker("model", Tally(), wait=False)
    worker.take(lambda: seen.put(os.nice(0)))
    assert worker.busy and seen.empty()
    worker.release()
    assert seen.get(timeout=10) > min(own, 18) and os.nice(0) == own
    worker.close()
