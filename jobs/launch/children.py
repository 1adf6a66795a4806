"""What the processes that Fieldwise starts have in common: their environment, and the report of their death."""

import os
import sys

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def child_environment(children: int) -> dict[str, str]:
    """Return the environment for one of `children` processes that share this machine's cores.

    The child can import whatever this process can, including a user's encoders and backbones.
    """
    environment = dict(os.environ)
    threads = max(1, (os.cpu_count() or 1) // children)
    environment.setdefault("OMP_NUM_THREADS", str(threads))
    environment["PYTHONPATH"] = os.pathsep.join(entry for entry in sys.path if entry)
    return environment


def module_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs one of our modules. With -P, no file in the working folder can hide a library."""
    return [sys.executable, "-P", "-m", module, *arguments]


def describe_kill(subject: str, exit_code: int) -> str:
    """Explain a negative exit code, which is the number of the signal that ended the process."""
    return f"{subject} was killed by signal {-exit_code}. If that is 9, it may have run out of memory."
