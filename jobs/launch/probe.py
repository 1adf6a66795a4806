"""Run a test kernel on each GPU that training will use, before any Spark stage has cost time.

A process of its own does that, because a CUDA context keeps its memory, and in some set-ups the whole card, for good.
"""

import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fieldwise.errors import InputError
from jobs.launch.children import child_environment
from jobs.launch.spark_gpus import assigned_gpus

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def probe_this_host(device: str, ranks: int) -> None:
    """Refuse a driver or a card that does not work. A host without GPUs passes."""
    from training.engines.devices import count_gpus

    gpus = min(count_gpus(device), ranks)
    if gpus and (problem := _ask_child(gpus, {})):
        raise InputError(problem)


def probe_executors(spark: "SparkSession", tasks: int) -> None:
    """The same, in as many Spark tasks, each on the GPU that Spark assigns it."""
    problems = spark.sparkContext.parallelize(range(tasks), tasks).map(_probe_in_task).collect()
    if problem := next(filter(None, problems), None):
        raise InputError(f"On a Spark executor: {problem}")


def _probe_in_task(_: int) -> str | None:
    try:
        gpus = assigned_gpus()
    except InputError as refusal:
        return str(refusal)
    return _ask_child(len(gpus), {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}) if gpus else None


def _ask_child(gpus: int, variables: Mapping[str, str]) -> str | None:
    """What is wrong with the first `gpus` visible GPUs, if anything."""
    command = [sys.executable, "-P", "-m", __name__, str(gpus)]
    child = subprocess.run(command, capture_output=True, text=True, env=child_environment(1) | dict(variables))
    if child.returncode == 0:
        return None
    last_line = child.stderr.strip().rpartition("\n")[2]
    return last_line or f"A test kernel ended its process with code {child.returncode}. Check the GPU with nvidia-smi."


def _open_gpus(count: int) -> None:
    import torch

    from training.engines.devices import open_device

    try:
        for index in range(count):
            open_device(torch.device("cuda", index))
    except InputError as refusal:
        sys.exit(str(refusal))


if __name__ == "__main__":
    _open_gpus(int(sys.argv[1]))
