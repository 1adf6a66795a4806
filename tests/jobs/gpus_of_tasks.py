"""Run by test_hardware.py: a Spark executor that is told of two GPUs, which do not exist, starts two ranks."""

import os
import sys
from pathlib import Path

from fieldwise import InputError
from fieldwise.config.settings import SparkSettings, TrainSettings
from jobs.launch.spark import check_executors, run_distributor
from pipelines.spark.session import start_spark

folder = Path(sys.argv[1])
discovery = folder / "gpus.sh"
discovery.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["0", "1"]}'\n""")
discovery.chmod(0o755)
conf = {
    "spark.worker.resource.gpu.amount": "2",
    "spark.worker.resource.gpu.discoveryScript": str(discovery),
    "spark.executor.resource.gpu.amount": "2",
    "spark.task.resource.gpu.amount": "1",
}
spark = start_spark(SparkSettings(master="local-cluster[1,2,1024]", conf=conf))
train = TrainSettings(workers=2, launcher="spark")


def rank():
    Path(folder, f"saw {os.environ['CUDA_VISIBLE_DEVICES']} of {os.environ['WORLD_SIZE']} ranks").touch()


try:
    check_executors(spark, train)
except InputError as refusal:
    (folder / "refusal").write_text(str(refusal))
# As another job on this session might, in workers that Spark then reuses.
spark.sparkContext.parallelize([0, 1], 2).foreach(lambda _: os.environ.update(CUDA_VISIBLE_DEVICES="7"))
run_distributor(spark, rank, train)
spark.stop()
