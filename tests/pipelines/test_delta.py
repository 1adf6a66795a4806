from datetime import date

import pytest
from deltalake import DeltaTable, write_deltalake

from fieldwise import InputError, Statistics
from fieldwise.config.loading import load_config
from fieldwise.shards.table import Shards
from jobs.commands import shards as shards_job
from jobs.commands import stats as stats_job
from jobs.workspace import Workspace
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.spark_rows import SparkRows
from tests.helpers import raw_values, read_delta, run_job, write_config


def write(spark, path, values, mode="append", **options):
    rows = spark.createDataFrame([(float(x), x % 2, "train") for x in values], "x double, y int, split string")
    rows.coalesce(1).write.format("delta").mode(mode).options(**options).save(str(path))


def route(config):
    with Workspace(load_config(config)) as workspace:
        return type(workspace.table)


@pytest.mark.parametrize(
    ("vectors", "reader"), [("false", ParquetFiles), pytest.param("true", SparkRows, marks=pytest.mark.slow)]
)
def test_a_deleted_row_reaches_neither_statistics_nor_shards(spark, tmp_path, vectors, reader):
    write(spark, tmp_path / "t", [1, 2, 1000], **{"delta.enableDeletionVectors": vectors})
    config = write_config(tmp_path, source="t")
    assert route(config) is ParquetFiles
    spark.sql(f"DELETE FROM delta.`{tmp_path}/t` WHERE x = 1000")

    stats, shards = run_job("stats", config), run_job("shards", config)

    assert route(config) is reader
    assert (stats["numeric"]["x"]["max"], stats["origin"]["version"]) == (2, 1)
    assert sorted(raw_values(shards["table"], "train")) == [1, 2]
    assert run_job("stats", config, "source.version=0")["numeric"]["x"]["max"] == 1000


@pytest.mark.slow
def test_a_renamed_column_gives_its_values(spark, tmp_path):
    write(spark, tmp_path / "t", [1, 3], **{"delta.columnMapping.mode": "name"})
    spark.sql(f"ALTER TABLE delta.`{tmp_path}/t` RENAME COLUMN x TO `unit price.eur`")

    field = run_job("stats", write_config(tmp_path, source="t", numeric=["unit *"]))["numeric"]["unit price.eur"]

    assert (field["count"], field["mean"]) == (2, 2)


@pytest.mark.parametrize("source", [{"path": "t", "format": "parquet"}, {"path": "t/*.parquet"}, {"path": "."}])
def test_a_delta_tables_files_are_refused_as_parquet(spark, tmp_path, source):
    write_deltalake(tmp_path / "lake/t", spark.range(2).toArrow())
    config = write_config(tmp_path, source=source | {"path": f"lake/{source['path']}"})

    with pytest.raises(InputError, match=f"part of the Delta table {tmp_path}/lake/t"):
        run_job("stats", config)


@pytest.mark.slow
def test_an_append_during_a_job_reaches_no_stage_of_it(spark, tmp_path):
    write(spark, tmp_path / "t", [1, 2])
    config = write_config(tmp_path, source="t")

    with Workspace(load_config(config)) as workspace:
        assert workspace.snapshot.version == 0
        write(spark, tmp_path / "t", [500])
        stats = stats_job.run(workspace)
        write(spark, tmp_path / "t", [1000])
        shards = shards_job.run(workspace)

    assert stats.rows == 2
    assert sorted(raw_values(shards.table, "train")) == [1, 2]
    assert run_job("stats", config)["rows"] == 4


@pytest.mark.slow
def test_a_table_made_anew_in_the_same_place_is_not_taken_for_the_old_one(spark, tmp_path):
    config = write_config(tmp_path, source="t")
    write(spark, tmp_path / "t", [1])
    run_job("stats", config)
    (tmp_path / "t").rename(tmp_path / "old")
    write_deltalake(tmp_path / "t", spark.sql("SELECT 5.0D x, 1 y, 'train' split").toArrow())

    assert run_job("stats", config)["numeric"]["x"]["mean"] == 5


@pytest.mark.slow
def test_vacuum_spares_everything_that_is_stored(spark, tmp_path):
    write(spark, tmp_path / "t", [1, 2])
    config = write_config(tmp_path, source="t")
    stats, shards = run_job("stats", config), run_job("shards", config)
    spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "2")

    spark.sql(f"VACUUM delta.`{shards['table']}` RETAIN 0 HOURS")
    for table in (tmp_path / "t", stats["table"], shards["table"]):
        DeltaTable(str(table)).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)

    assert Statistics.load(stats["folder"]).id == Shards.open(shards["table"]).statistics.id == stats["stats_id"]
    assert sorted(raw_values(shards["table"], "train")) == [1, 2]
    assert len(read_delta(shards["table"])) == 2


@pytest.mark.slow
def test_a_partitioned_catalog_table_with_an_added_column(spark, tmp_path):
    def append(rows, schema):
        writer = spark.createDataFrame(rows, schema).write.format("delta").mode("append").option("mergeSchema", True)
        writer.partitionBy("day", "site").saveAsTable("clicks")

    append([(1.0, 0, date(2026, 1, day), "a b/%:") for day in (1, 2)], "x double, y int, day date, site string")
    append([(3.0, 1, date(2026, 1, day), None, 9) for day in (3, 4)], "x double, y int, day date, site string, new int")
    keys = {"numeric": ["x", "new"], "categorical": ["site"], "statistics": {"min_count": 1}}
    keys["split"] = {"time": "day", "valid_from": "2026-01-04"}

    for where, reader in (("day > '2026-01-01'", ParquetFiles), ("day > '2026-01-01' AND x > 0", SparkRows)):
        config = write_config(tmp_path, source={"table": "clicks", "where": where}, **keys)
        stats = Statistics.load(run_job("stats", config)["folder"])

        assert route(config) is reader
        assert (stats.rows, stats.origin.version, stats["x"].mean, stats["new"].count) == (2, 1, 2, 1)
        assert (stats.categorical["site"].tokens, stats.categorical["site"].missing) == (("a b/%:",), 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"path": "t", "version": 3}, "has no version 3"),
        ({"table": "nowhere"}, "'nowhere' is no Delta table"),
        ({"path": "t", "where": "z > 1"}, "`source.where`.*`z`"),
        ({"path": "t", "where": "x >"}, "`source.where`.*PARSE"),
        ({"path": "t", "where": "rand() < 0.5"}, "is random"),
        ({"path": "t", "where": "now() > '2020-01-01'"}, "reads the clock"),
        ({"path": "t", "where": "y NOT IN (SELECT id FROM range(1))"}, "reads another table"),
        ({"path": "t", "options": {"sep": ";"}}, "are for CSV files"),
    ],
)
def test_a_bad_source_names_the_key(spark, tmp_path, source, message):
    write_deltalake(tmp_path / "t", spark.sql("SELECT 5.0D x, 1 y, 'train' split").toArrow())

    with pytest.raises(InputError, match=message):
        run_job("stats", write_config(tmp_path, source=source))
