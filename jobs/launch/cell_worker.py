"""A process that carries out a comparison's requests one after another.

Each worker is a loky pool of one process. A shared pool would fail all its running cells when one of them is killed,
and could not give each process its GPU. Unlike the standard library's pools, loky does not run the caller's main
script again in the child, so `run_job` needs no `if __name__ == "__main__"` guard.
"""

import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from multiprocessing.process import BaseProcess
from typing import Any

from loky import ProcessPoolExecutor
from loky.backend.context import LokyContext
from loky.process_executor import ShutdownExecutorError, TerminatedWorkerError

from fieldwise.errors import as_fieldwise_error
from fieldwise.host import claim_process
from jobs.launch.cell_requests import CellRequest
from jobs.launch.children import describe_kill

PARENT_CHECK_SECONDS = 0.2
JOB_ENDED = "The job was ended."
STOPPED_EARLY = "The run's process stopped early. If the log shows a timeout, it passed `train.stall_seconds`."


class CellWorker:
    """Starts its process when it is first needed, and again after a failure.

    One thread at a time may call `run`. Any thread may call `close`.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        # loky runs `python -m`, so without this a file in the working folder could hide a library.
        self._environment = {**environment, "PYTHONSAFEPATH": "1"}
        self._context = _RememberingContext()
        self._pool: ProcessPoolExecutor | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def run(self, request: CellRequest) -> str | None:
        """Carry out the request, and return its error message, or None if it succeeded."""
        with self._lock:
            if self._is_closed:
                return JOB_ENDED
            future = self._submit(request)
        try:
            error: str | None = future.result()
        except ShutdownExecutorError:
            return JOB_ENDED
        except TerminatedWorkerError:
            self._stop_process()
            return self._describe_death()
        if error is not None:
            self._stop_process()  # after an error on a GPU, every later call in that process fails too
        return error

    def close(self) -> None:
        """Kill the process, even in the middle of a request."""
        with self._lock:
            self._is_closed = True
            self._stop_process()

    def _submit(self, request: CellRequest) -> Future[str | None]:
        if self._pool is not None:
            try:
                return self._pool.submit(_carry_out, request)
            except TerminatedWorkerError:
                self._stop_process()  # it died while idle, which is no fault of this request
        self._pool = ProcessPoolExecutor(
            max_workers=1,
            context=self._context,
            initializer=_prepare_process,
            initargs=(os.getpid(),),
            env=self._environment,
        )
        return self._pool.submit(_carry_out, request)

    def _stop_process(self) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)
                self._pool = None

    def _describe_death(self) -> str:
        exit_code = self._context.latest_process.exitcode
        if exit_code is not None and exit_code < 0:
            return describe_kill("The run", exit_code)
        return STOPPED_EARLY


class _RememberingContext(LokyContext):
    """Keeps the latest process that it started, because loky gives an exit code only within an error's text."""

    latest_process: BaseProcess

    def Process(self, *arguments: Any, **options: Any) -> BaseProcess:
        self.latest_process = super().Process(*arguments, **options)
        return self.latest_process


def _prepare_process(parent_id: int) -> None:
    """Run in the worker's process, before its first request."""
    claim_process()
    os.dup2(2, 1)  # libraries print to standard output, which is kept for the job's result
    threading.Thread(target=_exit_with_parent, args=[parent_id], daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """A parent that is killed outright cannot stop its workers. Its orphans get another parent."""
    while os.getppid() == parent_id:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)


def _carry_out(request: CellRequest) -> str | None:
    """Run in the worker's process."""
    try:
        request.carry_out()
    except Exception as error:
        return str(as_fieldwise_error(error, "The run failed."))
    except SystemExit:  # loky would raise it again in the parent
        return STOPPED_EARLY
    return None
