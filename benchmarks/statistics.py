"""Train-only statistics beside hand-tuned stock Spark, on a synthetic click log in Parquet. Start-up is not counted."""

import tempfile
import uuid
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.synthetic import KINDS, write_click_log
from benchmarks.timing import print_table, race, size_arguments
from fieldwise.config.loading import Config
from fieldwise.config.settings import SparkSettings
from fieldwise.data.split import Split
from jobs.commands.stats import ensure_stats
from jobs.workspace import Workspace
from pipelines.spark.session import start_spark
from pipelines.statistics import fit_statistics

PEER = "Stock Spark: 16 columns at a time, moments and then KLL (k = 2,000)"
LEVELS = np.linspace(0, 1, 65)


def stock_spark(spark: SparkSession, folder: str, names: list[str]) -> dict[str, tuple]:
    """Wider aggregates exceed what Spark's code generation handles, and run several times slower."""
    train, found = spark.read.parquet(folder).where(F.col("split") == "train"), {}
    levels = F.array(*map(F.lit, LEVELS.tolist()))
    for start in range(0, len(names), 16):
        some = names[start : start + 16]
        moments = train.agg(
            *(F.struct(F.count(n), F.mean(n), F.stddev_pop(n), F.min(n), F.max(n)) for n in some)
        ).first()
        edges = train.agg(
            *(F.kll_sketch_get_quantile_float(F.kll_sketch_agg_float(n, 2000), levels) for n in some)
        ).first()
        found |= {name: (*own, quantiles) for name, own, quantiles in zip(some, moments, edges, strict=True)}
    return found


def make_config(folder: str, where: str | None = None) -> Config:
    roles = {"label": "clicked", "numeric": ["n*"], "split": {"column": "split"}}
    return Config.model_validate(
        {"source": {"path": folder, "where": where}, "output": f"{folder}-{uuid.uuid4()}"} | roles
    )


def fieldwise(config: Config) -> dict[str, tuple]:
    with Workspace(config) as workspace:
        table = workspace.table
        fields, split = config.plan_fields(table.columns), Split.of(config, table.columns)
        stats = fit_statistics(table, fields, config.target, split, {}).statistics
    described = {name: field.describe() for name, field in stats.numeric.items()}
    return {
        name: tuple(own[key] for key in ("count", "mean", "std", "min", "max", "edges"))
        for name, own in described.items()
    }


def whole_job(config: Config) -> None:
    with Workspace(config) as workspace:
        ensure_stats(workspace)


def main() -> None:
    parser = size_arguments(__doc__)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    arguments = parser.parse_args()
    names, spark = [f"n{place}" for place in range(arguments.fields)], start_spark(SparkSettings())
    with tempfile.TemporaryDirectory() as scratch:
        folder = f"{scratch}/log"
        write_click_log(Path(folder), arguments.rows, arguments.fields, kinds=arguments.kinds)
        contenders = {
            PEER: lambda: stock_spark(spark, folder, names),
            "Fieldwise, tasks read the files": lambda: fieldwise(make_config(folder)),
            "The same, and storing the Delta table and JSON": lambda: whole_job(make_config(folder)),
            "Fieldwise through Spark's reader": lambda: fieldwise(make_config(folder, where="clicked >= 0")),
        }
        seconds, results = race(contenders, arguments.rounds)
        exact = np.sort(pq.read_table(folder, columns=["n0"], filters=pc.field("split") == "train")["n0"])

    print_table(
        f"Statistics of {arguments.rows:,} synthetic rows by {arguments.fields} fields", seconds, [PEER], arguments.rows
    )
    for method, found in results.items():
        if found:
            np.testing.assert_allclose(
                [found[n][:5] for n in names], [results[PEER][n][:5] for n in names], 1e-8, 1e-10
            )
            error = np.abs(np.searchsorted(exact, found["n0"][5]) / len(exact) - LEVELS).max()
            print(f"{method}: the same moments; edges of n0 within {error:.3%} of their ranks")


if __name__ == "__main__":
    main()
