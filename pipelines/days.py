"""What a source holds for each day of a window, and a table of only some of those days."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, StringType, TimestampNTZType, TimestampType

from fieldwise.data.window import Window
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import storage
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.parquet_reader import Wanted
from pipelines.sources.source import on_sparks_route
from pipelines.sources.spark_rows import file_location
from pipelines.spark.quoting import quoted
from pipelines.spark.scan import Batches, Scan, Table

_DATE_TEXT = r"^\d{4}-\d\d-\d\d$"
_UNDATED = -1  # in place of a day's index, for rows without a valid time


@dataclass(frozen=True)
class Day:
    """The rows that a source holds for one day."""

    rows: int
    fingerprint: str  # changes when one of its rows is added, changed or deleted, or moved to another file
    files: Mapping[str, Mapping[str, Any]]  # each file's location, with its partition values


class _FilePart(NamedTuple):
    """The rows of one day that lie in one file."""

    path: str  # as Spark spells it
    size: int
    modified: int  # in microseconds; 0 for a file of a Delta table, which never changes
    partition_values: Sequence[Any]
    rows: int
    row_hash: int  # of the rows' positions in the file

    def fingerprint_values(self) -> list[Any]:
        """Return what a day's fingerprint hashes. Releases store fingerprints, so this must not change."""
        return [self.path, self.size, self.modified, *self.partition_values, self.rows, self.row_hash]


def list_days(table: Table, window: Window, is_delta: bool) -> dict[date, Day]:
    """List the window's days that have rows. This reads only the time column, of files that Spark cannot rule out."""
    partitions = list(table.partitions) if isinstance(table, ParquetFiles) else []
    parts_by_day = _list_file_parts(table, window, partitions, is_delta)
    undated = parts_by_day.get(_UNDATED)
    if undated:
        raise InputError(
            f"Column {window.settings.time!r} has {sum(part.rows for part in undated):,} values that are empty or no "
            f"date such as 2026-01-08, some of them in {file_location(undated[0].path)}. Leave them out with "
            "`source.where`."
        )
    days = {}
    for index, day in enumerate(window.splits):
        if index in parts_by_day:
            days[day] = _day_of(parts_by_day[index], partitions)
    return days


def _list_file_parts(table: Table, window: Window, partitions: list[str], is_delta: bool) -> dict[int, list[_FilePart]]:
    """Count the rows of each day in each file. The keys are the days' indices in `window.splits`, and `_UNDATED`."""
    days = list(window.splits)
    rows, metadata = on_sparks_route(table).located([window.settings.time, *partitions])
    is_undated = _is_undated(rows, window)
    day_index = F.when(is_undated, _UNDATED)
    for index, day in enumerate(days):
        day_index = day_index.when(_is_between(rows, window, day, day), index)

    # A plain file can be rewritten in place, so its modification time counts.
    modified = F.lit(0) if is_delta else F.unix_micros(metadata["file_modification_time"])
    # Delta numbers the rows of a file only in a table that has deletion vectors.
    has_row_index = "row_index" in rows.select(metadata).schema.json()
    row_index = metadata["row_index"] if has_row_index else F.lit(0)

    keys = {"day": day_index, "path": metadata["file_path"], "size": metadata["file_size"], "modified": modified}
    for index, name in enumerate(partitions):
        keys[f"partition{index}"] = F.col(quoted(name))
    counted = (
        rows.where(is_undated | _is_between(rows, window, days[0], days[-1]))
        .select(row_index.alias("row"), *(column.alias(name) for name, column in keys.items()))
        .groupBy(*keys)
        .agg(F.count("*").alias("rows"), F.bit_xor(F.xxhash64("row")).alias("row_hash"))
        .toArrow()
    )

    parts_by_day = defaultdict(list)
    for record in counted.to_pylist():
        part = _FilePart(
            path=record["path"],
            size=record["size"],
            modified=record["modified"],
            partition_values=[record[f"partition{index}"] for index in range(len(partitions))],
            rows=record["rows"],
            row_hash=record["row_hash"],
        )
        parts_by_day[record["day"]].append(part)
    return dict(parts_by_day)


def _day_of(parts: list[_FilePart], partitions: list[str]) -> Day:
    by_path = sorted(parts, key=lambda part: part.path)
    return Day(
        rows=sum(part.rows for part in parts),
        fingerprint=storage.digest([part.fingerprint_values() for part in by_path]),
        files={file_location(part.path): dict(zip(partitions, part.partition_values, strict=True)) for part in parts},
    )


def _is_undated(rows: DataFrame, window: Window) -> Column:
    name = window.settings.time
    times = F.col(quoted(name))
    time_type = rows.schema[name].dataType
    if isinstance(time_type, StringType):
        return times.isNull() | ~times.rlike(_DATE_TEXT)
    if isinstance(time_type, DateType | TimestampType | TimestampNTZType):
        return times.isNull()
    raise InputError(
        f"`window.time` is {name!r}, which holds {time_type.simpleString()}. It must hold timestamps, dates, or dates "
        "as text. Add such a column to the source."
    )


def _is_between(rows: DataFrame, window: Window, first: date, last: date) -> Column:
    """Test whether a row lies on a day from `first` to `last`, both included.

    This must agree with `Window.days_of`. It uses plain comparisons, because those let Spark skip files.
    """
    times = F.col(quoted(window.settings.time))
    time_type = rows.schema[window.settings.time].dataType
    if isinstance(time_type, DateType | StringType):
        return times.between(F.lit(str(first)).cast(time_type), F.lit(str(last)).cast(time_type))
    zone = "Z" if isinstance(time_type, TimestampType) else ""

    def start_of(day: date) -> Column:
        return F.lit(f"{window.midnight(day):%Y-%m-%dT%H:%M:%S}{zone}").cast(time_type)

    return (times >= start_of(first)) & (times < start_of(last + timedelta(days=1)))


def _is_on_days(window: Window, days: Iterable[date], rows: DataFrame) -> Column:
    return reduce(or_, (_is_between(rows, window, day, day) for day in days))


@dataclass(frozen=True)
class RowsOfDays:
    """A `Table` of the rows of some days. Its scans open only the files of those days."""

    table: Table
    window: Window
    days: Mapping[date, Day]

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        files: dict[str, Mapping[str, Any]] = {}
        for day in self.days.values():
            files.update(day.files)
        if isinstance(self.table, ParquetFiles):
            return _scan_days_in_tasks(replace(self.table, known_files=files), self.window, list(self.days), columns)
        condition = partial(_is_on_days, self.window, list(self.days))
        return on_sparks_route(self.table).scan_where(columns, self.window.settings.time, condition, files)

    def check_count(self, rows_read: int) -> None:
        """Refuse the result of a scan that read another number of rows than was listed."""
        rows_listed = sum(day.rows for day in self.days.values())
        if rows_read != rows_listed:
            raise FieldwiseError(
                f"Spark listed {rows_listed:,} rows for {', '.join(map(str, self.days))}, but {rows_read:,} were read. "
                "The source changed in between; run the job again."
            )


def _scan_days_in_tasks(table: ParquetFiles, window: Window, days: list[date], columns: Iterable[str]) -> Scan:
    """Scan files that the tasks read themselves. A file may hold other days too, whose rows are dropped."""
    time_column = window.settings.time
    wanted = Wanted([time_column], lambda batch: window.is_in(days, batch[time_column]))
    scan = replace(table, wanted=wanted).scan([*columns, time_column])
    read_all = scan.read  # Spark pickles `read_days`, which therefore must not refer to `scan` and its DataFrame

    def read_days(batches: Batches) -> Batches:
        for batch in read_all(batches):
            yield batch.filter(wanted.test(batch))

    return replace(scan, read=read_days)
