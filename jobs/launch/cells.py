"""Run a comparison's cells side by side, on this machine's GPUs or cores or as Spark tasks."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from queue import LifoQueue
from typing import TYPE_CHECKING, Any, Self

from jobs.launch.children import child_environment, killed
from jobs.launch.spark_gpus import assigned_gpus

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Request = Mapping[str, Any]  # see `cell_worker`
Answers = Iterator[tuple[int, str | None]]  # each request's place, and its error if it failed


class _Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment, self._ended = environment, False
        self._process: subprocess.Popen[str] | None = None

    def ask(self, request: Request) -> str | None:
        if self._ended:
            return "The job was ended."
        if self._process and self._process.poll() is not None:
            self._stop()  # it died while idle, which is no fault of this request
        command = [sys.executable, "-P", "-m", "jobs.launch.cell_worker"]
        process = self._process = self._process or subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=self._environment
        )
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin, flush=True)
        if answer := process.stdout.readline():
            if error := json.loads(answer):
                self._stop()  # after an error on a GPU, every later call of the process fails too
            return error
        code = process.wait()
        self._stop()
        if code < 0:
            return killed("The run", code)
        return "The run's process stopped early. If the log shows a timeout, it passed `train.stall_seconds`."

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

    def end(self) -> None:
        self._ended = True
        if process := self._process:
            process.kill()
            process.wait()


class LocalCells:
    """`parallel` workers, which take the machine's GPUs in turn."""

    def __init__(self, parallel: int | None, gpus: int) -> None:
        parallel = parallel or gpus or os.cpu_count() or 1
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        self._workers = [
            _Worker(child_environment(parallel) | ({"CUDA_VISIBLE_DEVICES": visible[place % gpus]} if gpus else {}))
            for place in range(parallel)
        ]
        self._idle: LifoQueue[_Worker] = LifoQueue()  # one that has run already has its imports behind it
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(parallel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.end()

    def run(self, requests: Sequence[Request]) -> Answers:
        places = {self._threads.submit(self._ask, request): place for place, request in enumerate(requests)}
        return ((places[done], done.result()) for done in as_completed(places))

    def _ask(self, request: Request) -> str | None:
        worker = self._idle.get()
        try:
            return worker.ask(request)
        finally:
            self._idle.put(worker)


def run_on_spark(spark: Callable[[], "SparkSession"], requests: Sequence[Request]) -> Answers:
    """A task for each request, on the GPU that Spark assigns it, if any."""
    tasks = spark().sparkContext.parallelize(requests, len(requests))
    return enumerate(tasks.map(_run_as_task).collect())


def _run_as_task(request: Request) -> str | None:
    # Without a GPU of its own, a task must not take one that Spark has given to another.
    worker = _Worker(child_environment(1) | {"CUDA_VISIBLE_DEVICES": ",".join(assigned_gpus()[:1])})
    try:
        return worker.ask(request)
    finally:
        worker.end()
