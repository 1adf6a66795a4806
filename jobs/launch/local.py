"""Run the ranks on this machine, over the loopback address, and end them all when one fails."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import FieldwiseError, InputError
from jobs.launch.children import child_environment, describe_kill, module_command
from jobs.launch.rank import RUN_FILE, STOPPED_EARLY, reported_failure
from jobs.launch.run_encoding import encode_run
from training.data.readers import load_reader
from training.engines import start_engine
from training.engines.ddp import INIT_METHOD_VARIABLE
from training.engines.devices import choose_device
from training.runs import Run, train_rank

MAX_RANKS_PER_CORE = 4
POLL_SECONDS = 0.05


def check_launchable(train: TrainSettings) -> None:
    """Refuse too few GPUs or cores, or a missing library, before any stage runs."""
    on_cpu = choose_device(train.device, local_rank=0, local_size=train.workers).type == "cpu"
    cores = os.cpu_count() or 1
    if on_cpu and train.workers > MAX_RANKS_PER_CORE * cores:
        raise InputError(
            f"`train.workers` is {train.workers}, but this machine has {cores} cores and no GPU. Lower it."
        )
    if train.engine == "horovod":
        from training.engines.horovod import check_build

        check_build(gpu_ranks=0 if on_cpu else train.workers)
    load_reader(train.reader)


def launch_ranks(run: Run) -> None:
    """Train and store the model. A single DDP rank runs in this process, and other ranks in a process each."""
    train = run.train
    if train.workers == 1 and train.engine == "ddp":
        train_rank(run, start_engine(train))
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, RUN_FILE).write_text(encode_run(run), encoding="utf-8")
        exit_codes = run_ranks(module_command("jobs.launch.rank", folder), train.engine, train.workers)
        if any(exit_codes):
            raise _first_failure(folder, exit_codes)


def run_ranks(command: Sequence[str], engine: str, ranks: int) -> list[int | None]:
    """Run `command` once for each rank, until all have ended or one has failed.

    Returns the exit codes, with None for a rank that was ended because another failed.
    """
    environment = child_environment(ranks)
    with _rendezvous(engine, ranks) as variables_by_rank, ExitStack() as on_exit:
        processes = []
        for variables in variables_by_rank:
            # A rank watches this pipe, so that it ends even if this process is killed outright.
            process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment | variables)
            on_exit.enter_context(process)
            on_exit.callback(process.kill)
            processes.append(process)
        while True:
            exit_codes = [process.poll() for process in processes]
            if None not in exit_codes or any(exit_codes):
                return exit_codes
            time.sleep(POLL_SECONDS)


def _rendezvous(engine: str, ranks: int) -> AbstractContextManager[list[dict[str, str]]]:
    """Give the ranks a place to meet. The context yields the environment variables of each rank."""
    if engine == "horovod":
        from training.engines.horovod import local_rendezvous

        return local_rendezvous(ranks)
    return _file_rendezvous(ranks)


@contextmanager
def _file_rendezvous(ranks: int) -> Iterator[list[dict[str, str]]]:
    """DDP's ranks meet through a file, because torch's TCP store listens on every interface."""
    with tempfile.TemporaryDirectory() as folder:
        shared = {
            INIT_METHOD_VARIABLE: f"file://{folder}/store",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(ranks),
        }
        yield [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def _first_failure(folder: str, exit_codes: Sequence[int | None]) -> FieldwiseError:
    """A rank that was killed could not report that, and it is the cause of whatever the others reported."""
    for rank, exit_code in enumerate(exit_codes):
        if exit_code is not None and exit_code < 0:
            return FieldwiseError(describe_kill(f"Rank {rank}", exit_code))
    return reported_failure(folder) or FieldwiseError(STOPPED_EARLY)
