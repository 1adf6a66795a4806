"""Run the ranks as Spark tasks, on as many hosts as Spark gives them: Horovod on Spark, or TorchDistributor."""

import ipaddress
import logging
import socket
import sys
import uuid
from collections.abc import Callable

from pyspark.sql import SparkSession

from fieldwise import storage
from fieldwise.errors import FieldwiseError, InputError
from jobs.launch.rank import STOPPED, reported_failure
from pipelines.session import root_cause
from training.runs import Run

log = logging.getLogger(__name__)


def launch_on_spark(spark: SparkSession, run: Run) -> None:
    train, context = run.train, spark.sparkContext
    is_local = str(context.master).partition("[")[0] == "local"
    if is_local and train.workers > context.defaultParallelism:
        raise InputError(
            f"`train.workers` is {train.workers}, but Spark has {context.defaultParallelism} cores. Lower it."
        )
    on_loopback = ipaddress.ip_address(socket.gethostbyname(str(spark.conf.get("spark.driver.host")))).is_loopback
    interface, failures = (
        train.interface or ("lo" if on_loopback else None),
        f"{run.output}/failures/{uuid.uuid4().hex[:16]}",
    )
    rank = _rank(run, failures, interface, sys.path if is_local else [])
    try:
        if train.engine == "horovod":
            from training.engines.horovod import run_on_spark

            run_on_spark(rank, train.workers, interface, context.pythonExec, max(train.stall_seconds, 120))
        else:
            _run_distributor(spark, rank, run)
    except FieldwiseError:
        raise
    except Exception as error:
        raise reported_failure(failures) or FieldwiseError(f"{STOPPED} Spark says: {root_cause(error):.300}") from error
    finally:
        storage.remove(failures)


def _run_distributor(spark: SparkSession, rank: Callable[[], None], run: Run) -> None:
    from pyspark.ml.torch.distributor import TorchDistributor

    assigned = float(spark.conf.get("spark.task.resource.gpu.amount", None) or 0) >= 1
    if not assigned and run.train.device != "cpu":
        log.warning("Spark assigns no GPUs, so the ranks see none. Set spark.task.resource.gpu.amount to 1.")
    TorchDistributor(run.train.workers, local_mode=False, use_gpu=assigned and run.train.device != "cpu").run(rank)


def _rank(run: Run, failures: str, interface: str | None, paths: list[str]) -> Callable[[], None]:
    job = run.to_json()

    # Both launchers start a bare Python, which lacks what --py-files sent. So this travels by value, and imports late.
    def rank() -> None:
        import glob
        import os
        import sys

        sys.path[:0] = [*paths, *map(os.path.abspath, sorted(glob.glob("*.zip")))]
        sys.path.append(os.getcwd())
        if interface:
            os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
        from jobs.launch.rank import be_rank

        be_rank(job, failures)

    return rank
