"""Seeded random tables from four writers. `init`, both routes and `Scorer` are held to the values that were written."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from fieldwise import Scorer
from fieldwise.data.kinds.categorical.vocabulary import UNSEEN_ID
from fieldwise.serving.bundle import Bundle
from pipelines.scoring import SCORES, add_outputs
from tests.helpers import run_job, write_config
from tests.sources import EVERY_ROW, opened, readings

SEEDS = [0, 1, 2]
# A table takes its folders from one of these, so that all of them may look like numbers.
FOLDERS = [
    ["São Paulo", "東京", "a b", "a+b", "50%", "%41", "a/b", "k=v", "x:y", "#1?", "it's"],
    ["1d", "7d", "30d", "1f"],
    ["007", "07", "7", "1e3"],
    ["2.1", "2.10", "2.100", "2.9"],
]
MOMENT = datetime(2026, 1, 8, 9, 30, tzinfo=UTC)
# Each column's values, and the types that a file may store them as. The first is that of a Delta table.
COLUMNS = {
    "count": ([-3, 0, 1, 120], [pa.int64(), pa.int8(), pa.int32(), pa.float64()]),
    "rate": ([-0.5, 0.25, 1024.0], [pa.float64(), pa.float32(), pa.float16()]),
    "price": ([Decimal("0.5"), Decimal("19.75"), Decimal(-999)], [pa.decimal128(38, 9), pa.decimal128(6, 2)]),
    "shop": (["a", "é", 'the "old"', "007"], [pa.string(), pa.large_string()]),
    "item": ([5, 2**53, 2**53 + 1], [pa.int64(), pa.uint64()]),
    "flag": ([True, False], [pa.bool_()]),
    "day": ([date(1000, 3, 1), date(1969, 12, 31), date(2026, 1, 8)], [pa.date32()]),
    "seen": (
        [MOMENT, MOMENT + timedelta(milliseconds=1), MOMENT.replace(year=1960)],
        [pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC"), pa.timestamp("ms", "Asia/Tokyo")],
    ),
}
NUMERIC, CATEGORICAL = ["count", "rate", "price"], ["shop", "item", "flag", "day", "seen", "folder"]


def draw_files(generator, folders, rows=8):
    """Three files' columns as lists. In each, one column is all null and another is not there."""
    files = []
    for start in range(0, 3 * rows, rows):
        columns = {name: generator.choices([*values, None], k=rows) for name, (values, _) in COLUMNS.items()}
        empty, absent = list(COLUMNS)[start // rows :: 3][:2] if generator.random() < 0.7 else (None, None)
        if empty:
            columns[empty] = [None] * rows
            del columns[absent]
        numbers = list(range(start, start + rows))
        others = {"row": numbers, "y": [row % 2 for row in numbers]}
        files.append(columns | others | {"folder": generator.choices([*folders, None], k=rows)})
    return files


def as_arrow(columns, choose_type):
    arrays = {name: pa.array(values) for name, values in columns.items()}
    arrays["folder"] = arrays["folder"].cast(pa.string())
    for name in COLUMNS.keys() & arrays.keys():
        arrays[name] = pa.array(columns[name], COLUMNS[name][1][0]).cast(choose_type(COLUMNS[name][1]))
    return pa.table(arrays)


def write_with_pandas(spark, generator, columns, path):
    """pandas finds the types itself, and so a null makes floats of integers. Ids are kept from that."""
    frame = pd.DataFrame(columns | ({"item": pd.array(columns["item"], "Int64")} if "item" in columns else {}))
    frame.to_parquet(path, partition_cols=["folder"])


def write_with_pyarrow(spark, generator, columns, path):
    pq.write_to_dataset(as_arrow(columns, generator.choice), path, partition_cols=["folder"])


def write_with_deltalake(spark, generator, columns, path):
    rows = as_arrow(columns, lambda kinds: kinds[0])
    write_deltalake(path, rows, mode="append", schema_mode="merge", partition_by=["folder"])


def write_parquet_with_spark(spark, generator, columns, path):
    rows = as_arrow(columns, lambda kinds: generator.choice([k for k in kinds if k not in (pa.float16(), pa.uint64())]))
    mode = generator.choice(["LEGACY", "CORRECTED"])
    session = spark.newSession()
    session.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", mode)
    session.conf.set("spark.sql.parquet.outputTimestampType", generator.choice(["INT96", "TIMESTAMP_MILLIS"]))
    session.createDataFrame(rows).coalesce(1).write.partitionBy("folder").parquet(str(path), mode="append")


def write_delta_with_spark(spark, generator, columns, path):
    writer = spark.createDataFrame(as_arrow(columns, lambda kinds: kinds[0])).coalesce(1).write.format("delta")
    writer.option("mergeSchema", True).partitionBy("folder").save(str(path), mode="append")


@pytest.fixture(scope="module")
def bundle(spark, tmp_path_factory):
    """A model that has met every value, in folders that pandas wrote."""
    folder, generator = tmp_path_factory.mktemp("model"), random.Random(0)
    for columns in draw_files(generator, [name for names in FOLDERS for name in names], rows=150):
        write_with_pandas(spark, generator, columns, folder / "t")
    config = write_config(
        folder,
        source="t",
        numeric=NUMERIC,
        categorical=CATEGORICAL,
        split={"hash": ["row"]},
        statistics={"min_count": 1},
        model={"backbone": {"name": "dnn", "hidden": [8]}, "dim": 4},
        train={"epochs": 1},
    )
    return Bundle.read(run_job("export", config)["bundle"])


WRITERS = [
    write_with_pandas,
    write_with_pyarrow,
    write_with_deltalake,
    write_parquet_with_spark,
    write_delta_with_spark,
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("write", WRITERS)
def test_every_reader_gives_what_was_written(spark, bundle, tmp_path, write, seed):
    generator = random.Random(f"{write.__name__} {seed}")
    files = draw_files(generator, FOLDERS[0] if seed == 0 else generator.choice(FOLDERS[1:]))
    for columns in files:
        write(spark, generator, columns, tmp_path / "t")
    names = NUMERIC + CATEGORICAL
    written = {name: [value for file in files for value in file.get(name, [None] * len(file["y"]))] for name in names}

    for reader, rows in readings(spark, tmp_path / "t", names).items():
        assert rows.to_pydict() == written, reader

    scorer = Scorer(bundle)
    served = scorer.predict(written)
    assert UNSEEN_ID not in scorer.statistics.ids(written)
    assert len(np.unique(served)) > len(served) / 2
    for where in (None, EVERY_ROW):
        scores = add_outputs(opened(spark, tmp_path / "t", where=where), "t", bundle, ["row"], SCORES).toArrow()
        np.testing.assert_allclose(scores.sort_by("row")["score"], served, rtol=1e-6)
