"""Folder names give columns, with the text that was written."""

import json
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.partitions import Partitions
from tests.sources import assert_read_as, numbered, opened, scanned

ODD = {
    "city": ["São Paulo", "Zürich", "a+b/c=d%41"],
    "window": ["1d", "30d", "7d"],
    "agent": ["007", "01", None],
    "version": ["2.1", "2.10", "2.9"],
}


@pytest.mark.parametrize(
    ("folders", "values", "misread"),
    [
        (["7", "-1", "__HIVE_DEFAULT_PARTITION__"], [7, -1, None], False),
        (["7", "9007199254740993"], [7, 2**53 + 1], False),
        (["2.5", "3"], [2.5, 3.0], False),
        (["2026-01-08"], [date(2026, 1, 8)], False),
        (["2026-01-08 09%3A30%3A00"], [datetime(2026, 1, 8, 9, 30, tzinfo=UTC)], False),
        (["2026-01", "100%", "a%20b", "é", "%E9"], ["2026-01", "100%", "a b", "é", "%E9"], True),
        (["2026-01", "007", "a%2Fb", "é"], ["2026-01", "007", "a/b", "é"], False),
        (["007", "10"], ["007", "10"], True),
        (["1d", "1f"], ["1d", "1f"], True),
        (["2.1", "2.10"], ["2.1", "2.10"], True),
        (["1e3", "%2B1", "NaN"], ["1e3", "+1", "NaN"], True),
        (["18446744073709551615"], ["18446744073709551615"], True),
        (["0x10"], ["0x10"], False),
    ],
)
def test_a_value_has_a_type_only_if_that_keeps_its_spelling(folders, values, misread):
    partitions = Partitions("/above=1/t", [f"/above=1/t/c={folder}/a=b.parquet" for folder in folders])

    assert {name: column.to_pylist() for name, column in partitions.typed().items()} == {"c": values}
    assert partitions.misread_by_spark == misread


def test_parquet_folders_from_pandas(spark, tmp_path):
    numbered(**ODD).to_pandas().to_parquet(tmp_path / "t", partition_cols=list(ODD))

    assert_read_as(spark, tmp_path / "t", ODD)
    for where, rows in (("city = 'São Paulo'", [0]), ("version = '2.10'", [1]), ("AGENT IS NULL", [2])):
        direct = opened(spark, tmp_path / "t", where=where)
        assert isinstance(direct, ParquetFiles)
        assert scanned(direct, ["row"])["row"].to_pylist() == rows
        assert scanned(opened(spark, tmp_path / "t", where=f"{where} AND y >= 0"), ["row"])["row"].to_pylist() == rows


@pytest.mark.parametrize("format", ["csv", "json"])
def test_text_files_in_folders_from_spark(spark, tmp_path, format):
    writer = spark.createDataFrame(numbered(**ODD)).write.option("header", True)
    writer.partitionBy(*ODD).format(format).save(str(tmp_path / "t +%41"))

    assert_read_as(spark, tmp_path / "t +%41", ODD)


def test_folders_that_spark_would_refuse(spark, tmp_path):
    for row, folder in enumerate(["c=", "c=é%C3%A9/extra", "old", "d=1/c=x"]):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(numbered(row, x=[1]), tmp_path / folder / "09:30.parquet")

    assert_read_as(spark, tmp_path, {"c": ["", "éé", None, "x"], "d": [None, None, None, 1]})


def test_a_text_file_keeps_a_column_that_its_folder_names_too(spark, tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/a.csv").write_text("row,y,day\n0,1,Monday\n")
    (tmp_path / "day=1/a.json").write_text(json.dumps({"row": 0, "y": 1, "day": "Monday"}))

    for pattern in ("*/*.csv", "*/*.json"):
        assert_read_as(spark, tmp_path / pattern, {"day": ["Monday"]})


def test_a_csv_partition_is_a_number_to_a_scan_that_asks_for_one(spark, tmp_path):
    (tmp_path / "hour=07").mkdir()
    (tmp_path / "hour=07/a.csv").write_text("y\n1\n0\n")

    assert scanned(opened(spark, tmp_path), ["hour"], ["hour"]) == pa.table({"hour": [7.0, 7.0]})
