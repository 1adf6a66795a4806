"""A service that loads a release and then forks, as gunicorn --preload does. The worker loads the release again."""

import gc
import os
import signal
import sys

from benchmarks.synthetic import click_log
from fieldwise import Scorer

if __name__ == "__main__":
    rows = click_log(50, numeric=3, categorical=1)
    scorer = Scorer.current(sys.argv[1], threads=2)
    expected = scorer.predict(rows).tolist()
    if worker := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    signal.alarm(60)  # a worker that hangs must not outlive the test
    assert scorer.predict(rows).tolist() == expected
    scorer = Scorer.current(sys.argv[1], threads=2)
    gc.collect()
    assert scorer.predict(rows).tolist() == expected
