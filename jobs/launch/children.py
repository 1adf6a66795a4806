"""The processes that Fieldwise starts: what they inherit, and how their death is reported."""

import os
import sys


def child_environment(children: int) -> dict[str, str]:
    """For one of several processes that share this machine's cores, and import what this one can."""
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // children))}
    return threads | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def killed(who: str, exit_code: int) -> str:
    return f"{who} was killed by signal {-exit_code}. If that is 9, it may have run out of memory."
