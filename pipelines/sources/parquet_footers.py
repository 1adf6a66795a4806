"""What the footers of Parquet files say about their rows and columns."""

import json
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import InputError
from pipelines.sources.file_listing import READING_THREADS
from pipelines.sources.legacy_calendar import LegacyCalendar
from pipelines.sources.parquet_reader import open_parquet

_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass(frozen=True)
class StoredColumn:
    """A column as one file stores it."""

    name: str
    type: pa.DataType  # the INT96 type appears as a time in seconds, a unit that Parquet does not otherwise have
    spark_metadata: Mapping[str, Any]
    in_legacy_calendar: bool


@dataclass(frozen=True, eq=False)
class FileSchema:
    """The columns of a file. Files that have the same columns share one object, which is compared by identity."""

    columns: Mapping[str, StoredColumn]  # by their names in lower case


@dataclass(frozen=True)
class Footer:
    """A file's number of rows and its columns."""

    location: str
    rows: int
    schema: FileSchema


def read_footers(locations: Sequence[str]) -> list[Footer]:
    """Read each file's footer."""
    known_schemas: dict[Hashable, FileSchema] = {}
    with ThreadPoolExecutor(READING_THREADS) as pool:
        return list(pool.map(partial(_read_footer, known_schemas), locations))


def find_empty_columns(footers: Sequence[Footer], lower_case_names: Collection[str]) -> list[set[str]]:
    """For each file, return those of the named columns that hold only nulls, going by the file's own statistics."""
    with ThreadPoolExecutor(READING_THREADS) as pool:
        return list(pool.map(partial(_empty_columns, lower_case_names), footers))


def _read_footer(known_schemas: dict[Hashable, FileSchema], location: str) -> Footer:
    with open_parquet(location, int96_unit="s") as parquet:
        metadata = parquet.metadata.metadata or {}
        arrow_schema = parquet.schema_arrow.remove_metadata().serialize().to_pybytes()
        key = (arrow_schema, metadata.get(_SPARK_SCHEMA_KEY), LegacyCalendar.of(metadata))
        if key not in known_schemas:
            known_schemas.setdefault(key, _file_schema(parquet, location))  # another thread may have been faster
        return Footer(location, parquet.metadata.num_rows, known_schemas[key])


def _file_schema(parquet: pq.ParquetFile, location: str) -> FileSchema:
    schema = parquet.schema_arrow
    for name, count in Counter(name.lower() for name in schema.names).items():
        if count > 1:
            raise InputError(f"{location} has several columns named {name!r}, in any case. Rename all but one.")
    metadata = parquet.metadata.metadata or {}
    is_legacy_file = LegacyCalendar.of(metadata) is not None
    spark_fields = _spark_fields(metadata)
    enum_names = _enum_names(parquet) if pa.binary() in schema.types else set()
    columns = {}
    for field in schema:
        spark_field = spark_fields.get(field.name, {})
        data_type = field.type
        if field.name in enum_names:  # Arrow takes an enum for bytes
            data_type = pa.string()
        elif data_type == pa.int64() and str(spark_field.get("type")).startswith("interval"):
            data_type = pa.duration("us")
        has_dates = pa.types.is_date(data_type) or pa.types.is_timestamp(data_type)
        columns[field.name.lower()] = StoredColumn(
            name=field.name,
            type=data_type,
            spark_metadata=spark_field.get("metadata", {}),
            in_legacy_calendar=is_legacy_file and has_dates,
        )
    return FileSchema(columns)


def _enum_names(parquet: pq.ParquetFile) -> set[str]:
    return {leaf.path for leaf in parquet.schema if leaf.converted_type == "ENUM"}


def _spark_fields(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    """Return each column's entry in the schema that Spark stores, as JSON, in the files that it writes."""
    try:
        return {field["name"]: field for field in json.loads(metadata[_SPARK_SCHEMA_KEY])["fields"]}
    except (KeyError, ValueError):  # Spark did not write the file, or did so before its schema was JSON
        return {}


def _empty_columns(lower_case_names: Collection[str], footer: Footer) -> set[str]:
    if footer.rows == 0:
        return set(lower_case_names)
    with open_parquet(footer.location) as parquet:
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        index_of = {leaf.path.lower(): index for index, leaf in enumerate(parquet.schema)}
        empty_names = set()
        for name in lower_case_names:
            if name in index_of and all(_is_all_null(group, index_of[name]) for group in groups):
                empty_names.add(name)
        return empty_names


def _is_all_null(group: pq.RowGroupMetaData, column_index: int) -> bool:
    if group.num_rows == 0:
        return True
    statistics = group.column(column_index).statistics
    return statistics is not None and statistics.null_count == group.num_rows
