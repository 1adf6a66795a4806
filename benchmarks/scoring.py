"""Batch scoring beside a pandas UDF with torch, from a synthetic click log in Parquet. Start-up is not counted."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.rtdl_peer import COMPLETE_KINDS, RtdlScorer, shaken_model
from benchmarks.statistics import make_config
from benchmarks.synthetic import write_click_log
from benchmarks.timing import print_table, race, size_arguments
from fieldwise import Statistics
from fieldwise.config.run_config import Config
from fieldwise.config.settings import SparkSettings
from jobs.commands import score
from jobs.workspace import Workspace
from pipelines.spark.session import start_spark
from training.export import export_bundle

PEER_BATCH = 256  # its quickest; on Spark's own batches of 10,000 it is five times slower


def udf_scores(rows: DataFrame, peer: RtdlScorer, names: list[str], folder: str) -> None:
    shared = rows.sparkSession.sparkContext.broadcast(peer)

    @F.pandas_udf("double")
    def predict(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        for frame in frames:
            parts = np.split(frame.to_numpy(), range(PEER_BATCH, len(frame), PEER_BATCH))
            yield pd.Series(np.concatenate([shared.value.predict(part, np.asarray) for part in parts]))

    scores = rows.select("request_id", predict(F.struct(*names)).alias("score"))
    scores.write.format("delta").mode("overwrite").save(folder)


def batch_scores(config: Config, bundle: str, folder: str) -> None:
    with Workspace(config.model_copy(update={"key": ["request_id"]})) as workspace:
        score.run(workspace, config.source.path, folder, bundle)


def main() -> None:
    arguments = size_arguments(__doc__, rounds=1).parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # Spark's workers import the peer
    spark = start_spark(SparkSettings())
    size = f"{arguments.rows:,} synthetic rows by {arguments.fields} fields"
    with tempfile.TemporaryDirectory() as scratch:
        write_click_log(Path(scratch, "log"), arguments.rows, arguments.fields, kinds=COMPLETE_KINDS)
        config = make_config(f"{scratch}/log")
        rows = spark.read.parquet(f"{scratch}/log")
        stats = Statistics.fit(pq.read_table(next(Path(scratch, "log").iterdir())), ["n*"])
        model = shaken_model(stats, {})
        peer = "A pandas UDF with torch and rtdl's encoder"
        export_bundle(model, stats, f"{scratch}/bundle")
        scorers = {
            peer: lambda: udf_scores(rows, RtdlScorer(model, stats), list(stats.numeric), f"{scratch}/theirs"),
            "Fieldwise": lambda: batch_scores(config, f"{scratch}/bundle", f"{scratch}/ours"),
        }
        seconds, _ = race(scorers, arguments.rounds)
        tables = (spark.read.format("delta").load(f"{scratch}/{name}").toArrow() for name in ("ours", "theirs"))
        gaps = np.abs(np.subtract(*(table.sort_by("request_id")["score"].to_numpy() for table in tables)))

    print_table(f"Scoring {size}, by PLE-B with 64 bins", seconds, [peer], arguments.rows)
    print(f"The scores differ by {gaps.mean():.1e} on average, and by {gaps.max():.1e} at most")
    assert gaps.max() <= 1e-4


if __name__ == "__main__":
    main()
