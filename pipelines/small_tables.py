"""Delta tables of a few rows, written and read without Spark, so that a host with no Java can do it."""

import pyarrow as pa
from deltalake import write_deltalake


def write_table(location: str, rows: pa.Table) -> None:
    write_deltalake(location, rows)
