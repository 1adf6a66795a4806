"""CSV files whose headers differ, and those with backslashes."""

import csv

import pyarrow as pa
import pytest

from fieldwise import InputError
from fieldwise.config.settings import CsvOptions
from pipelines.sources import csv_reader
from pipelines.sources.csv_reader import CsvFile
from tests.helpers import run_job, write_config
from tests.sources import assert_read_as, numbered, opened, pinned

WITH_BACKSLASHES = ['say "hi"', '5"', "a\\b", "ends\\", "\\\\host", 'a\\,"b"\\', 'two\n"lines\\', "\\N", '"']


def notes(path, **options):
    batches = CsvFile(str(path), CsvOptions(**options)).read(pa.schema({"note": pa.string()}))
    return pa.Table.from_batches(batches)["note"].to_pylist()


@pytest.mark.slow
def test_a_column_of_some_files_is_missing_in_the_others(spark, tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/1.csv").write_text("row,y,split,x1,old\n0,0,train,1,a\n")
    (tmp_path / "t/2.csv").write_text("x2,row,y,split,X1\n10,1,1,train,2\n30,2,0,train,3\n")

    stats = run_job("stats", write_config(tmp_path, source="t", numeric=["x*"]))

    assert {name: (field["count"], field["mean"]) for name, field in stats["numeric"].items()} == {
        "x1": (3, 2),
        "x2": (2, 20),
    }
    assert_read_as(spark, tmp_path / "t", {"x1": ["1", "2", "3"], "x2": [None, "10", "30"], "old": ["a", None, None]})


def test_a_file_without_its_header_is_named(tmp_path):
    (tmp_path / "1.csv").write_text("x,y\n1,0\n")
    (tmp_path / "2.csv").write_text("2,1\n3,0\n")

    with pytest.raises(InputError, match=r"2\.csv has none of the columns of .*1\.csv"):
        opened(None, tmp_path)


@pytest.mark.slow
def test_a_condition_sees_numbers_in_a_scan_of_the_keys_too(spark, tmp_path):
    lines = [f"{row},{row + 0.5},{row % 2},{'train' if row < 4 else 'valid'}" for row in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["id,x,y,split", *lines]))
    config = write_config(tmp_path, source={"path": "a.csv", "where": "x < 6"}, key=["id"])

    assert run_job("shards", config)["rows"] == {"train": 4, "valid": 2, "test": 0}


def test_what_spark_writes_is_read_with_its_escape_and_refused_without(spark, tmp_path):
    spark.createDataFrame(numbered(note=WITH_BACKSLASHES)).coalesce(1).write.csv(str(tmp_path / "t"), header=True)

    assert_read_as(spark, tmp_path / "t", {"note": WITH_BACKSLASHES}, options={"escape": "\\"})
    with pytest.raises(InputError, match=r"line 2 has a backslash before a quote.*`source\.options\.escape`"):
        notes(pinned(tmp_path / "t").files[0].location)


@pytest.mark.parametrize("cell", [r'"say \"hi\""', r'"5\""', r'"\"a\",b"', r'"\""', r'"{\"a\":1,\"b\":2}"'])
@pytest.mark.parametrize("padding", range(8))
def test_an_escaped_quote_is_found_wherever_it_lies(tmp_path, monkeypatch, cell, padding):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 64)
    (tmp_path / "a.csv").write_text("note,y\n" + "a" * (48 + padding) + f",0\n{cell},1\n{cell},0\n")

    with pytest.raises(InputError, match=r"line 3 .*`source\.options\.escape`"):
        notes(tmp_path / "a.csv")


def test_an_escape_that_a_task_finds_is_bad_input(spark, tmp_path):
    (tmp_path / "a.csv").write_text('x,y,split,note\n1,0,train,"say \\"hi\\""\n')

    with pytest.raises(InputError, match=r"^In .*a\.csv: line 2 has a backslash"):
        run_job("stats", write_config(tmp_path, source="a.csv"))


def test_a_backslash_before_a_well_formed_quote_is_text(tmp_path):
    (tmp_path / "a.csv").write_text('note,y\n"C:\\",0\n"{""a"": ""x\\""y""}",1\n')

    assert notes(tmp_path / "a.csv") == ["C:\\", '{"a": "x\\"y"}']


def test_looking_for_escapes_reads_long_values_and_leaves_the_limit_of_pythons_csv_module(tmp_path):
    limit = csv.field_size_limit()
    long_path = "a" * limit + "\\"
    (tmp_path / "a.csv").write_text(f'note,y\n"{long_path}",0\n')

    assert notes(tmp_path / "a.csv") == [long_path]
    assert csv.field_size_limit() == limit
