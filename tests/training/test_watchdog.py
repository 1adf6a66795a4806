"""A stall ends a process that Fieldwise has claimed, and raises an error in any other."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fieldwise.errors import FieldwiseError
from tests.helpers import ROOT
from training.loop.watchdog import INTERRUPT_SIGNAL, Watchdog


def test_a_stall_raises_in_the_callers_process_and_leaves_no_handler_or_thread():
    handler = signal.getsignal(INTERRUPT_SIGNAL)

    with pytest.raises(FieldwiseError, match=r"0\.1 seconds.*train\.stall_seconds") as failure, Watchdog(0.1):
        time.sleep(60)

    assert failure.value.exit_code == 1
    assert signal.getsignal(INTERRUPT_SIGNAL) == handler
    assert not [thread for thread in threading.enumerate() if "watchdog" in thread.name]


def test_a_stall_in_another_thread_raises_at_its_next_step():
    def train():
        with Watchdog(0.1) as watchdog:
            for _ in range(100):
                time.sleep(0.3)
                watchdog.feed()

    with ThreadPoolExecutor(1) as pool, pytest.raises(FieldwiseError, match="stall_seconds"):
        pool.submit(train).result()


def test_steady_progress_may_take_longer_than_the_limit():
    with Watchdog(1.0) as watchdog:
        for _ in range(60):
            time.sleep(0.02)
            watchdog.feed()


def test_a_stall_ends_a_claimed_process_with_exit_code_1():
    script = """
import time
from fieldwise.host import claim_process
from training.loop.watchdog import Watchdog

claim_process()
with Watchdog(0.1):
    time.sleep(60)
"""

    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 1
    assert done.stderr.startswith("Timeout")
