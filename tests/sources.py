"""A source's rows, as each reader sees them."""

import pyarrow as pa

from fieldwise.config.settings import SourceSettings
from jobs.infer_config.sample import take_sample
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.snapshot import pin_path
from pipelines.sources.source import open_table

EVERY_ROW = "y IS NOT NULL"  # a condition on a data column takes Spark's route


def pinned(path, **settings):
    return pin_path(SourceSettings(path=str(path), **settings), str(path))


def opened(spark, path, **settings):
    return open_table(lambda: spark, pinned(path, **settings))


def scanned(table, columns, numeric=()):
    """What the tasks are handed. It comes back as bytes, so that Spark changes no type on the way."""

    def serialise(_, blocks):
        for block in blocks:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, block.schema) as stream:
                stream.write_table(block)
            yield pa.record_batch({"block": [sink.getvalue().to_pybytes()]})

    scan = table.scan(columns, numeric)
    blocks = scan.map(serialise, pa.schema({"block": pa.binary()})).toArrow()["block"].to_pylist()
    return pa.concat_tables([scan.schema.empty_table(), *(pa.ipc.open_stream(block).read_all() for block in blocks)])


def readings(spark, path, columns, **settings):
    """By `init`, the direct route and Spark's route, in the order of the column `row`. The label is `y`."""
    direct = opened(spark, path, **settings)
    through_spark = opened(spark, path, where=EVERY_ROW, **settings)
    assert not isinstance(through_spark, ParquetFiles)
    names = ["row", *columns]
    tables = {
        "init": take_sample(pinned(path, **settings), "y").rows.select(names),
        "direct": scanned(direct, names),
        "spark": scanned(through_spark, names),
    }
    return {reader: rows.sort_by("row").select(columns) for reader, rows in tables.items()}


def assert_read_as(spark, path, expected, **settings):
    """All readers give these values, in one type."""
    found = readings(spark, path, list(expected), **settings)
    for reader, rows in found.items():
        assert rows.to_pydict() == expected, reader
        assert rows.schema.types == found["direct"].schema.types, reader


def numbered(start=0, **columns):
    """A table with these columns, `row` and `y`."""
    count = len(next(iter(columns.values())))
    return pa.table({"row": range(start, start + count), "y": [index % 2 for index in range(count)], **columns})
