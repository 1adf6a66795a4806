"""Run the ranks as Spark tasks, on as many hosts as Spark gives them: Horovod on Spark, or TorchDistributor."""

import ipaddress
import logging
import socket
import sys
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import layout, storage
from jobs.launch.probe import probe_executors
from jobs.launch.rank import STOPPED_EARLY, reported_failure
from jobs.launch.run_encoding import encode_run
from jobs.launch.spark_gpus import on_assigned_gpus
from pipelines.spark.errors import root_cause
from training.runs import Run

MIN_START_SECONDS = 120  # for Spark to start all of Horovod's tasks

log = logging.getLogger(__name__)


def check_executors(spark: SparkSession, train: TrainSettings) -> None:
    """Check the executors' GPUs before any stage runs. Call this unless `train.device` is the CPU."""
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
    """Train and store the model, with a Spark task for each rank."""
    train = run.train
    context = spark.sparkContext
    is_local = str(context.master).partition("[")[0] == "local"
    if is_local and train.workers > context.defaultParallelism:
        raise InputError(
            f"`train.workers` is {train.workers}, but Spark has {context.defaultParallelism} cores. Lower it."
        )
    interface = _network_interface(spark, train)
    failure_folder = layout.new_failures_folder(run.output)
    import_paths = list(sys.path) if is_local else []
    work = _rank_function(run, failure_folder, interface, import_paths)
    try:
        if train.engine == "horovod":
            from training.engines.horovod import run_on_spark

            timeout = max(train.stall_seconds, MIN_START_SECONDS)
            run_on_spark(work, train.workers, interface, context.pythonExec, timeout)
        else:
            run_distributor(spark, work, train)
    except FieldwiseError:
        raise
    except Exception as error:
        failure = reported_failure(failure_folder)
        if failure is None:
            failure = FieldwiseError(f"{STOPPED_EARLY} Spark says: {root_cause(error):.300}")
        raise failure from error
    finally:
        storage.remove(failure_folder)


def _network_interface(spark: SparkSession, train: TrainSettings) -> str | None:
    """Return the interface that the ranks talk over, or None to let the engine choose."""
    if train.interface:
        return train.interface
    driver_address = socket.gethostbyname(str(spark.conf.get("spark.driver.host")))
    return "lo" if ipaddress.ip_address(driver_address).is_loopback else None


def run_distributor(spark: SparkSession, work: Callable[[], None], train: TrainSettings) -> None:
    """Run `work` on each rank with PySpark's TorchDistributor."""
    from pyspark.ml.torch.distributor import TorchDistributor

    class Distributor(TorchDistributor):
        """The base class leaves `CUDA_VISIBLE_DEVICES` as it finds it, and starts a process for each GPU in it."""

        def _get_spark_task_function(self, *arguments: Any, **options: Any) -> Any:
            return on_assigned_gpus(super()._get_spark_task_function(*arguments, **options))

    use_gpu = _assigns_gpus(spark) and train.device != "cpu"
    Distributor(train.workers, local_mode=False, use_gpu=use_gpu).run(work)


def _rank_function(run: Run, failure_folder: str, interface: str | None, import_paths: list[str]) -> Callable[[], None]:
    """Return the function that each rank runs.

    Both launchers start a bare Python, which cannot yet import what `--py-files` sent. So this is a nested function,
    which is pickled by value, and it holds only text and imports Fieldwise last.
    """
    run_json = encode_run(run)

    def work() -> None:
        import glob
        import os
        import sys

        archives = [os.path.abspath(name) for name in sorted(glob.glob("*.zip"))]
        sys.path[:0] = [*import_paths, *archives]
        sys.path.append(os.getcwd())
        if interface:
            os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
        from jobs.launch.rank import run_rank

        run_rank(run_json, failure_folder)

    return work
