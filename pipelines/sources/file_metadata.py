"""Spark's `_metadata` column, which says where each row is stored, for rows that tasks read themselves.

A day's fingerprint is made from that column. The values here are exactly Spark's, so that it does not depend on who
read the rows.
"""

import re
from collections.abc import Sequence
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from fieldwise.store import storage
from pipelines.sources.parquet_reader import ParquetFile
from pipelines.spark.quoting import hadoop_path
from pipelines.spark.scan import Batches

_MODIFICATION_TIME = pa.timestamp("us", "UTC")
METADATA_FIELD = pa.field(
    "added by Fieldwise",  # no user's column has this name
    pa.struct(
        {
            "file_path": pa.string(),
            "file_size": pa.int64(),
            "file_modification_time": _MODIFICATION_TIME,
            "row_index": pa.int64(),
        }
    ),
)
_ESCAPED_IN_JAVA_URI = re.compile(r"[^\w!$&'()*+,;=:@/.~-]")


def read_with_metadata(files: Sequence[ParquetFile], schema: pa.Schema) -> Batches:
    """Read the columns of `schema`, followed by `METADATA_FIELD`."""
    for file in files:
        file_values = _describe_file(file.location)
        first_row = 0
        for batch in file.read(schema):
            members = [pa.repeat(value, len(batch)) for value in file_values]
            members.append(pa.array(np.arange(first_row, first_row + len(batch))))
            metadata = pa.StructArray.from_arrays(members, type=METADATA_FIELD.type)
            yield batch.append_column(METADATA_FIELD.name, metadata)
            first_row += len(batch)


def _describe_file(location: str) -> list[pa.Scalar]:
    """Return a file's path, size and time of modification."""
    filesystem, path = storage.filesystem(location)
    with storage.accessing(location):
        size = filesystem.size(path)
        modified = filesystem.modified(path)
    to_the_millisecond = modified.replace(microsecond=modified.microsecond // 1000 * 1000)
    return [
        pa.scalar(_java_uri(location), pa.string()),
        pa.scalar(size, pa.int64()),
        pa.scalar(to_the_millisecond, _MODIFICATION_TIME),
    ]


def _java_uri(location: str) -> str:
    uri = _ESCAPED_IN_JAVA_URI.sub(lambda match: quote(match[0]), hadoop_path(location))
    return uri.replace("file:///", "file:/")
