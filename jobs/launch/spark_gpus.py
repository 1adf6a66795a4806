"""Keep a Spark task to the GPUs that Spark has assigned it."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from fieldwise.errors import InputError

VISIBLE = "CUDA_VISIBLE_DEVICES"

Task = Callable[[Iterator[Any]], Iterator[Any]]


def assigned_gpus() -> list[str]:
    """The running task's GPUs, as `CUDA_VISIBLE_DEVICES` names them.

    As in PySpark, an address counts among the executor's visible GPUs. Those are read from the environment that this
    process started with, because an earlier task of a reused worker may have changed the variable since.
    """
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    resource = context.resources().get("gpu")
    addresses = resource.addresses if resource else []
    visible = psutil.Process().environ().get(VISIBLE)
    if visible is None:
        return addresses
    by_address = {str(index): gpu for index, gpu in enumerate(visible.split(",")) if gpu}
    if not by_address.keys() >= set(addresses):
        raise InputError(
            f"Spark assigned GPU {', '.join(addresses)}, but the executor started with {VISIBLE}={visible}, which "
            "has no such entry (the first is 0). Unset that variable for the executors."
        )
    return [by_address[address] for address in addresses]


def on_assigned_gpus(task: Task) -> Task:
    """`task`, with only its own GPUs visible to the processes that it starts."""

    def confined(rows: Iterator[Any]) -> Iterator[Any]:
        before = os.environ.get(VISIBLE)
        os.environ[VISIBLE] = ",".join(assigned_gpus())
        try:
            yield from task(rows)
        finally:
            del os.environ[VISIBLE]
            if before is not None:
                os.environ[VISIBLE] = before

    return confined
