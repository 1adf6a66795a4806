"""Run a test kernel on each GPU that training will use, before any Spark stage has cost time.

A child process does that, because a CUDA context keeps its memory, and in some set-ups the whole card, until its
process ends.
"""

import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fieldwise.errors import InputError
from jobs.launch.children import VISIBLE_GPUS, child_environment, module_command
from jobs.launch.spark_gpus import assigned_gpus

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def probe_this_host(device: str, ranks: int) -> None:
    """Refuse a driver or a card that does not work. A host without GPUs passes."""
    from training.engines.devices import count_gpus

    gpus = min(count_gpus(device), ranks)
    if gpus == 0:
        return
    problem = _probe_in_child(gpus, child_environment(1))
    if problem:
        raise InputError(problem)


def probe_executors(spark: "SparkSession", tasks: int) -> None:
    """Probe in `tasks` Spark tasks, each on the GPUs that Spark assigns to it."""
    problems = spark.sparkContext.parallelize(range(tasks), tasks).map(_probe_in_task).collect()
    for problem in problems:
        if problem:
            raise InputError(f"On a Spark executor: {problem}")


def _probe_in_task(_: int) -> str | None:
    try:
        gpus = assigned_gpus()
    except InputError as error:
        return str(error)
    if not gpus:
        return None
    environment = child_environment(1)
    environment[VISIBLE_GPUS] = ",".join(gpus)
    return _probe_in_child(len(gpus), environment)


def _probe_in_child(gpus: int, environment: Mapping[str, str]) -> str | None:
    """Return what is wrong with the first `gpus` visible GPUs, or None if they work."""
    child = subprocess.run(module_command(__name__, str(gpus)), capture_output=True, text=True, env=environment)
    if child.returncode == 0:
        return None
    last_line = child.stderr.strip().rpartition("\n")[2]
    return last_line or f"A test kernel ended its process with code {child.returncode}. Check the GPU with nvidia-smi."


def main(gpus: int) -> None:
    """Run in the child. A problem becomes the last line of its standard error."""
    import torch

    from training.engines.devices import open_device

    try:
        for index in range(gpus):
            open_device(torch.device("cuda", index))
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(int(sys.argv[1]))
