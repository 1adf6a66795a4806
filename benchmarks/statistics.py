"""Train-only statistics beside hand-tuned stock Spark, on a synthetic click log in Parquet. Start-up is not counted."""

import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.synthetic import KINDS, write_click_log
from benchmarks.timing import print_table, race, size_arguments
from fieldwise.config.run_config import Config
from fieldwise.config.settings import SparkSettings
from fieldwise.data.split import Split
from fieldwise.stats.origin import Origin
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.workspace import Workspace
from pipelines.spark.session import start_spark
from pipelines.statistics import fit_statistics

PEER = "Stock Spark: 16 columns at a time, moments and then KLL (k = 2,000)"
LEVELS = np.linspace(0, 1, 65)
PEER_COLUMNS = 16  # wider aggregates exceed what Spark's code generation handles, and run several times slower


class FieldResult(NamedTuple):
    moments: tuple[float, ...]  # count, mean, standard deviation, minimum and maximum
    edges: list[float]


def stock_spark(spark: SparkSession, folder: str, names: list[str]) -> dict[str, FieldResult]:
    train = spark.read.parquet(folder).where(F.col("split") == "train")
    levels = F.array(*map(F.lit, LEVELS.tolist()))
    results = {}
    for start in range(0, len(names), PEER_COLUMNS):
        batch = names[start : start + PEER_COLUMNS]
        moments = [
            F.struct(F.count(name), F.mean(name), F.stddev_pop(name), F.min(name), F.max(name)) for name in batch
        ]
        edges = [F.kll_sketch_get_quantile_float(F.kll_sketch_agg_float(name, 2000), levels) for name in batch]
        computed = zip(batch, train.agg(*moments).first(), train.agg(*edges).first(), strict=True)
        for name, field_moments, field_edges in computed:
            results[name] = FieldResult(tuple(field_moments), field_edges)
    return results


def make_config(folder: str, where: str | None = None) -> Config:
    roles = {"label": "clicked", "numeric": ["n*"], "split": {"column": "split"}}
    return Config.model_validate(
        {"source": {"path": folder, "where": where}, "output": f"{folder}-{uuid.uuid4()}"} | roles
    )


def fieldwise(config: Config) -> dict[str, FieldResult]:
    with Workspace(config) as workspace:
        table = workspace.table
        fields = config.plan_fields(table.columns)
        stats = fit_statistics(table, fields, config.task, Split.of(config, table.columns), Origin()).statistics
    results = {}
    for name, field in stats.numeric.items():
        described = field.description()
        moments = (described.count, described.mean, described.std, described.min, described.max)
        results[name] = FieldResult(moments, described.edges)
    return results


def whole_job(config: Config) -> None:
    with Workspace(config) as workspace:
        ensure_statistics(open_data_plan(workspace))


def main() -> None:
    parser = size_arguments(__doc__)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    arguments = parser.parse_args()
    names = [f"n{index}" for index in range(arguments.fields)]
    spark = start_spark(SparkSettings())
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
    expected_moments = [results[PEER][name].moments for name in names]
    for method, by_field in results.items():
        if by_field:
            np.testing.assert_allclose([by_field[name].moments for name in names], expected_moments, 1e-8, 1e-10)
            error = np.abs(np.searchsorted(exact, by_field["n0"].edges) / len(exact) - LEVELS).max()
            print(f"{method}: the same moments; edges of n0 within {error:.3%} of their ranks")


if __name__ == "__main__":
    main()
