"""Run the ranks as Spark tasks, on as many hosts as Spark gives them: Horovod on Spark, or TorchDistributor."""

import ipaddress
import logging
import socket
import sys
import uuid
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import storage
from jobs.launch.probe import probe_executors
from jobs.launch.rank import STOPPED, reported_failure
from jobs.launch.spark_gpus import on_assigned_gpus
from pipelines.spark.session import root_cause
from training.runs import Run

log = logging.getLogger(__name__)


def check_executors(spark: SparkSession, train: TrainSettings) -> None:
    """For a run that may use GPUs, before any stage."""
    if _assigns_gpus(spark):
        probe_executors(spark, train.workers)
    elif train.engine == "ddp":
        problem = "Spark assigns no GPUs, so the ranks see none. Set spark.task.resource.gpu.amount to 1."
        if train.device == "cuda":
            raise InputError(problem)
        log.warning(problem)


def _assigns_gpus(spark: SparkSession) -> bool:
    return float(spark.conf.get("spark.task.resource.gpu.amount", None) or 0) >= 1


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
            run_distributor(spark, rank, train)
    except FieldwiseError:
        raise
    except Exception as error:
        raise reported_failure(failures) or FieldwiseError(f"{STOPPED} Spark says: {root_cause(error):.300}") from error
    finally:
        storage.remove(failures)


def run_distributor(spark: SparkSession, rank: Callable[[], None], train: TrainSettings) -> None:
    from pyspark.ml.torch.distributor import TorchDistributor

    class Distributor(TorchDistributor):
        """PySpark's leaves `CUDA_VISIBLE_DEVICES` as it finds it, and starts a process for every GPU listed there."""

        def _get_spark_task_function(self, *arguments: Any, **options: Any) -> Any:
            return on_assigned_gpus(super()._get_spark_task_function(*arguments, **options))

    use_gpu = _assigns_gpus(spark) and train.device != "cpu"
    Distributor(train.workers, local_mode=False, use_gpu=use_gpu).run(rank)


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
