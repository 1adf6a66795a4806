"""Run the ranks on this machine, over the loopback address, and end them all when one fails."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import FieldwiseError, InputError
from jobs.launch.children import child_environment, killed
from jobs.launch.rank import STOPPED, reported_failure
from training.data.readers import load_reader
from training.engines import start_engine
from training.engines.ddp import INIT_METHOD
from training.engines.devices import choose_device
from training.runs import Run, train_rank

RANKS_PER_CORE = 4


def check_launchable(train: TrainSettings) -> None:
    """Refuse too few GPUs or cores, or a missing library, before any stage runs."""
    on_cpu, cores = choose_device(train.device, 0, train.workers).type == "cpu", os.cpu_count() or 1
    if on_cpu and train.workers > RANKS_PER_CORE * cores:
        raise InputError(
            f"`train.workers` is {train.workers}, but this machine has {cores} cores and no GPU. Lower it."
        )
    if train.engine == "horovod":
        from training.engines.horovod import describe_build

        describe_build(gpu_ranks=0 if on_cpu else train.workers)
    load_reader(train.reader)


def launch_ranks(run: Run) -> None:
    train = run.train
    if train.workers == 1 and train.engine == "ddp":
        train_rank(run, start_engine(train))
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.json").write_text(json.dumps(run.to_json()))
        codes = run_ranks([sys.executable, "-P", "-m", "jobs.launch.rank", scratch], train.engine, train.workers)
        if any(codes):
            raise _first_failure(scratch, codes)


def run_ranks(command: Sequence[str], engine: str, ranks: int) -> list[int | None]:
    """Run `command` once for each rank. Returns the exit codes, with None for a rank ended by another's failure."""
    shared = child_environment(ranks)
    with _rendezvous(engine, ranks) as environments, ExitStack() as running:
        processes = []
        for own in environments:
            # A rank watches this pipe, so that it ends even if this process is killed outright.
            processes.append(running.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, env=shared | own)))
            running.callback(processes[-1].kill)
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.05)
        return codes


@contextmanager
def _rendezvous(engine: str, ranks: int) -> Iterator[list[dict[str, str]]]:
    if engine == "horovod":
        from training.engines.horovod import local_rendezvous

        with local_rendezvous(ranks) as environments:
            yield environments
        return
    # Through a file, because torch's TCP store listens on every interface.
    with tempfile.TemporaryDirectory() as folder:
        shared = {INIT_METHOD: f"file://{folder}/store", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
        yield [shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(ranks)]


def _first_failure(scratch: str, codes: Sequence[int | None]) -> FieldwiseError:
    for rank, code in enumerate(codes):
        if code and code < 0:
            return FieldwiseError(killed(f"Rank {rank}", code))
    return reported_failure(scratch) or FieldwiseError(STOPPED)
