"""Run a comparison's cells side by side: on this machine's GPUs or cores, or as Spark tasks."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import LifoQueue
from typing import TYPE_CHECKING, NamedTuple, Self

from jobs.launch.cell_requests import CellRequest
from jobs.launch.cell_worker import CellWorker
from jobs.launch.children import VISIBLE_GPUS, child_environment
from jobs.launch.spark_gpus import assigned_gpus

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class CellResult(NamedTuple):
    """How a request ended. What it computed is stored under `output`."""

    request_index: int
    error: str | None


# Carries out all requests, and gives their results in any order.
CellRunner = Callable[[Sequence[CellRequest]], Iterator[CellResult]]


class LocalCells:
    """A set of workers on this machine, which last until the `with` block ends.

    By default there is one for each GPU, or else for each core. Each sees one GPU, and they take the GPUs in turn.
    """

    def __init__(self, parallel: int | None, gpus: int) -> None:
        count = parallel or gpus or os.cpu_count() or 1
        self._workers = []
        for index in range(count):
            environment = child_environment(count)
            if gpus:
                environment[VISIBLE_GPUS] = _visible_gpus(gpus)[index % gpus]
            self._workers.append(CellWorker(environment))

        # The worker that was used last is taken first, because it has done its imports already.
        self._idle_workers: LifoQueue[CellWorker] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle_workers.put(worker)
        self._threads = ThreadPoolExecutor(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def run(self, requests: Sequence[CellRequest]) -> Iterator[CellResult]:
        """Start all requests, and give each one's result as soon as it ends."""
        futures = [self._threads.submit(self._run_request, index, request) for index, request in enumerate(requests)]
        return (future.result() for future in as_completed(futures))

    def _run_request(self, index: int, request: CellRequest) -> CellResult:
        worker = self._idle_workers.get()
        try:
            return CellResult(index, worker.run(request))
        finally:
            self._idle_workers.put(worker)


def run_on_spark(get_spark: Callable[[], "SparkSession"], requests: Sequence[CellRequest]) -> Iterator[CellResult]:
    """Run each request in a Spark task, on the GPU that Spark assigns to that task, if any."""
    tasks = get_spark().sparkContext.parallelize(requests, len(requests))
    errors = tasks.map(_run_in_task).collect()
    return (CellResult(index, error) for index, error in enumerate(errors))


def _run_in_task(request: CellRequest) -> str | None:
    gpus = assigned_gpus()
    environment = child_environment(1)
    # A task that has no GPU must not take one that Spark has given to another.
    environment[VISIBLE_GPUS] = gpus[0] if gpus else ""
    worker = CellWorker(environment)
    try:
        return worker.run(request)
    finally:
        worker.close()


def _visible_gpus(count: int) -> list[str]:
    """Return this process's GPUs, as `CUDA_VISIBLE_DEVICES` names them."""
    if VISIBLE_GPUS in os.environ:
        return os.environ[VISIBLE_GPUS].split(",")
    return [str(index) for index in range(count)]
