"""Auditing a serving log, beside one Great Expectations pair check per field on Spark. Start-up is not counted.

The log is synthetic, with raw values and model inputs, and one wrong raw value. The peer compares the raw values alone.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.statistics import make_config
from benchmarks.synthetic import write_click_log
from benchmarks.timing import print_table, race, size_arguments
from expectations.checkpoint import gx, gxe  # from there, with its telemetry off
from fieldwise import Scorer, Statistics
from fieldwise.config.run_config import Config
from fieldwise.config.settings import ModelSettings, SparkSettings
from jobs.commands import audit
from jobs.workspace import Workspace
from pipelines.spark.session import start_spark
from training.export import export_bundle
from training.model.click_model import ClickModel

PEER = "Great Expectations: join, cache, and a pair check a field"


def pair_checks(spark: SparkSession, scratch: str, names: list[str]) -> list[str]:
    log = spark.read.parquet(f"{scratch}/wrong").select("request_id", *(F.col(n).alias(f"{n}_log") for n in names))
    joined = spark.read.parquet(f"{scratch}/offline").select("request_id", *names).join(log, "request_id").cache()
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_spark("spark").add_dataframe_asset("joined")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": joined})
    checks = [gxe.ExpectColumnPairValuesToBeEqual(column_A=name, column_B=f"{name}_log") for name in names]
    results = batch.validate(gx.ExpectationSuite("parity", checks), result_format="BOOLEAN_ONLY").results
    joined.unpersist()
    return [result.expectation.column_A for result in results if not result.success]


def fieldwise(config: Config, scratch: str, log: str) -> list[str]:
    with Workspace(config) as workspace:
        return audit.run(workspace, f"{scratch}/bundle", f"{scratch}/{log}").failed_fields


def write_logs(scratch: str) -> list[str]:
    files = sorted(Path(scratch, "offline").iterdir())
    stats = Statistics.fit(pq.read_table(files[0]), ["n*"], label="clicked")
    export_bundle(ClickModel(stats, ModelSettings()).eval(), stats, f"{scratch}/bundle")
    scorer = Scorer.load(f"{scratch}/bundle")
    for name in ("clean", "wrong", "scored"):
        os.mkdir(f"{scratch}/{name}")
    for file in files:
        rows = pq.read_table(file)
        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
        log = scorer.log_rows(rows, ["request_id"])
        pq.write_table(log, f"{scratch}/scored/{file.name}")
        pq.write_table(log.drop_columns("score"), f"{scratch}/clean/{file.name}")
        if file == files[-1]:
            values = rows["n5"].to_numpy() + np.float32(np.arange(len(rows)) == 7)
            log = scorer.log_rows(rows.drop_columns("n5").append_column("n5", [values]), ["request_id"])
        pq.write_table(log.drop_columns("score"), f"{scratch}/wrong/{file.name}")
    return list(stats.numeric)


def main() -> None:
    arguments = size_arguments(__doc__, rounds=1).parse_args()
    spark = start_spark(SparkSettings(conf={"spark.driver.memory": "12g"}))  # for the peer's cache
    with tempfile.TemporaryDirectory() as scratch:
        write_click_log(Path(scratch, "offline"), arguments.rows, arguments.fields)
        names = write_logs(scratch)
        config = make_config(f"{scratch}/offline").model_copy(update={"key": ["request_id"]})
        contenders = {
            "Fieldwise, the same log": lambda: fieldwise(config, scratch, "wrong"),
            "Fieldwise, a clean log": lambda: fieldwise(config, scratch, "clean"),
            "Fieldwise, a clean log with scores": lambda: fieldwise(config, scratch, "scored"),
        }
        seconds, failed = race(contenders, arguments.rounds)
        # The peer takes minutes, so it warms up on a few fields.
        some = iter([names[:8], *[names] * arguments.rounds])
        peer_seconds, peer_failed = race({PEER: lambda: pair_checks(spark, scratch, next(some))}, arguments.rounds)

    assert [*peer_failed.values(), *failed.values()] == [["n5"], ["n5"], [], []]
    title = f"Auditing {arguments.rows:,} synthetic rows by {arguments.fields} fields"
    print_table(title, peer_seconds | seconds, [PEER], arguments.rows)


if __name__ == "__main__":
    main()
