"""Write and read the sample of raw rows that shards keep for each split, for the audits and the gates.

A sample usually holds the first rows of its split, in their order. If it does not, it carries each row's packed form
in the column `PACKED_ROW`.
"""

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.shards.files import damaged_shard
from fieldwise.store import storage

PACKED_ROW = "_fieldwise_packed_row"


def raw_sample_path(table: str, split: str) -> str:
    return f"{table}/_sample/{split}.parquet"


def write_raw_sample(table: str, split: str, rows: pa.Table) -> None:
    with storage.writing(raw_sample_path(table, split)) as file:
        pq.write_table(rows, file, compression="zstd", write_page_checksum=True)


def read_raw_sample(table: str, split: str) -> pa.Table:
    location = raw_sample_path(table, split)
    content = storage.read_bytes(location)
    try:
        return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError):
        raise damaged_shard(location, "it is no readable Parquet file") from None
