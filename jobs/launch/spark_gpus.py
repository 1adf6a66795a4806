"""Keep a Spark task to the GPUs that Spark has assigned it."""

from collections.abc import Callable, Iterator
from typing import Any

import psutil

from fieldwise.errors import InputError
from fieldwise.host import environment_variables
from jobs.launch.children import VISIBLE_GPUS

Task = Callable[[Iterator[Any]], Iterator[Any]]


def assigned_gpus() -> list[str]:
    """Return the running task's GPUs, as `CUDA_VISIBLE_DEVICES` names them.

    As in PySpark, Spark's address of a GPU is an index into the executor's visible GPUs. Those are read from the
    environment that this process started with, because an earlier task may have changed the variable since.
    """
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    resource = context.resources().get("gpu")
    addresses = resource.addresses if resource else []
    visible = psutil.Process().environ().get(VISIBLE_GPUS)
    if visible is None:
        return addresses
    by_address = {str(index): gpu for index, gpu in enumerate(visible.split(",")) if gpu}
    if any(address not in by_address for address in addresses):
        raise InputError(
            f"Spark assigned GPU {', '.join(addresses)}, but the executor started with {VISIBLE_GPUS}={visible}, "
            "which has no such entry (the first is 0). Unset that variable for the executors."
        )
    return [by_address[address] for address in addresses]


def on_assigned_gpus(task: Task) -> Task:
    """Wrap `task`, so that the processes that it starts see only the GPUs that Spark assigned to it."""

    def confined(rows: Iterator[Any]) -> Iterator[Any]:
        with environment_variables({VISIBLE_GPUS: ",".join(assigned_gpus())}):
            yield from task(rows)

    return confined
