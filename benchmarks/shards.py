"""Writing shards beside a stock Spark z-score and write, from a synthetic click log in Parquet. Without start-up."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.rtdl_peer import COMPLETE_KINDS
from benchmarks.statistics import make_config
from benchmarks.synthetic import write_click_log
from benchmarks.timing import print_table, race, size_arguments
from fieldwise import Statistics
from fieldwise.config.run_config import Config
from fieldwise.config.settings import SparkSettings
from fieldwise.shards.files import read_row_group
from fieldwise.shards.table import Shards
from jobs.stages.shards import ensure_shard_table
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.workspace import Workspace
from pipelines.spark.session import start_spark


def stock_write(rows: DataFrame, stats: Statistics, folder: str) -> None:
    """Less than shards need: no shuffle, no files by split, no checksums and no Delta commit."""
    scores = [
        ((F.col(name) - field.mean) / field.scale).cast("float").alias(name) for name, field in stats.numeric.items()
    ]
    rows.select("clicked", "split", *scores).write.parquet(folder, mode="overwrite")


def write_shards(config: Config) -> Shards:
    shutil.rmtree(f"{config.output}/shards", ignore_errors=True)
    with Workspace(config) as workspace:
        data = open_data_plan(workspace)
        return ensure_shard_table(data, ensure_statistics(data))


def main() -> None:
    arguments = size_arguments(__doc__, rounds=2).parse_args()
    spark = start_spark(SparkSettings())
    size = f"{arguments.rows:,} synthetic rows by {arguments.fields} fields"
    with tempfile.TemporaryDirectory() as scratch:
        write_click_log(Path(scratch, "log"), arguments.rows, arguments.fields, kinds=COMPLETE_KINDS)
        config = make_config(f"{scratch}/log")
        rows = spark.read.parquet(f"{scratch}/log")
        with Workspace(config) as workspace:
            stats = ensure_statistics(open_data_plan(workspace)).statistics

        peer = "Stock Spark: z-scores to Parquet"
        writers = {peer: lambda: stock_write(rows, stats, f"{scratch}/z"), "Fieldwise": lambda: write_shards(config)}
        seconds, results = race(writers, arguments.rounds)
        theirs = pq.read_table(f"{scratch}/z", columns=["n1"], filters=pc.field("split") == "valid")["n1"]
        packed = np.concatenate([read_row_group(group) for group in results["Fieldwise"].row_groups("valid")])
        ours = results["Fieldwise"].layout.blocks_of(packed)["inputs"][:, 1] + stats["n1"].center
        np.testing.assert_allclose(np.sort((ours - stats["n1"].mean) / stats["n1"].scale), np.sort(theirs), 1e-5, 1e-6)
        print_table(f"Writing {size}", seconds, [peer], arguments.rows)


if __name__ == "__main__":
    main()
