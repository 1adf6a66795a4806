"""What a source holds for each day of a window, and a table of only some of those days."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial, reduce
from operator import or_
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, StringType, TimestampNTZType, TimestampType

from fieldwise.data.window import DATE_TEXT, Window
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import storage
from pipelines.sources.parquet_files import ParquetFiles, Wanted
from pipelines.sources.source import on_sparks_route
from pipelines.sources.spark_rows import file_location
from pipelines.spark.scan import Scan, Table
from pipelines.spark.session import quoted

_UNDATED = -1


@dataclass(frozen=True)
class Day:
    rows: int
    fingerprint: str  # changes when one of its rows is added, changed or deleted, or moved to another file
    files: Mapping[str, Mapping[str, Any]]  # each with its partition values


def list_days(table: Table, window: Window, is_delta: bool) -> dict[date, Day]:
    """Reads only the time column, and only of the files that Spark cannot rule out."""
    days = list(window.splits)
    partitions = list(table.partitions) if isinstance(table, ParquetFiles) else []
    rows, metadata = on_sparks_route(table).located([window.settings.time, *partitions])
    undated = _undated(rows, window)
    place = F.when(undated, _UNDATED)
    for number, day in enumerate(days):
        place = place.when(_between(rows, window, day, day), number)
    # A plain file can be rewritten in place.
    changed = F.lit(0) if is_delta else F.unix_micros(metadata["file_modification_time"])
    is_numbered = "row_index" in rows.select(metadata).schema.json()
    row = metadata["row_index"] if is_numbered else F.lit(0)  # Delta numbers rows where it has deletion vectors
    keys = [place, metadata["file_path"], metadata["file_size"], changed, *(F.col(quoted(n)) for n in partitions)]
    listed = (
        rows.where(undated | _between(rows, window, days[0], days[-1]))
        .select(row.alias("row"), *(key.alias(f"c{number}") for number, key in enumerate(keys)))
        .groupBy(*(f"c{number}" for number in range(len(keys))))
        .agg(F.count("*"), F.bit_xor(F.xxhash64("row")))
        .toArrow()
    )
    by_place = defaultdict(list)
    for number, *line in zip(*(column.to_pylist() for column in listed.columns), strict=True):
        by_place[number].append(line)
    if lines := by_place[_UNDATED]:
        raise InputError(
            f"Column {window.settings.time!r} has {sum(line[-2] for line in lines):,} values that are empty or no date "
            f"such as 2026-01-08, some of them in {file_location(lines[0][0])}. Leave them out with `source.where`."
        )
    return {day: _day(lines, partitions) for number, day in enumerate(days) if (lines := by_place[number])}


def _day(lines: list[list[Any]], partitions: list[str]) -> Day:
    files = {file_location(line[0]): dict(zip(partitions, line[3:-2], strict=True)) for line in lines}
    return Day(sum(line[-2] for line in lines), storage.digest(sorted(lines, key=lambda line: line[0])), files)


def _undated(rows: DataFrame, window: Window) -> Column:
    name = window.settings.time
    times, kind = F.col(quoted(name)), rows.schema[name].dataType
    if not isinstance(kind, DateType | StringType | TimestampType | TimestampNTZType):
        raise InputError(
            f"`window.time` is {name!r}, which holds {kind.simpleString()}. It must hold timestamps, dates, or dates "
            "as text. Add such a column to the source."
        )
    return times.isNull() | ~times.rlike(DATE_TEXT) if isinstance(kind, StringType) else times.isNull()


def _between(rows: DataFrame, window: Window, first: date, last: date) -> Column:
    """Spark's form of `Window.days_of`, as plain comparisons that let it skip files."""
    times, kind = F.col(quoted(window.settings.time)), rows.schema[window.settings.time].dataType
    if isinstance(kind, DateType | StringType):
        return times.between(F.lit(str(first)).cast(kind), F.lit(str(last)).cast(kind))
    offset = "Z" if isinstance(kind, TimestampType) else ""
    start, end = (F.lit(f"{window.start(day):%Y-%m-%dT%H:%M:%S}{offset}") for day in (first, last + timedelta(1)))
    return (times >= start.cast(kind)) & (times < end.cast(kind))


def _on_days(window: Window, days: Iterable[date], rows: DataFrame) -> Column:
    return reduce(or_, (_between(rows, window, day, day) for day in days))


@dataclass(frozen=True)
class RowsOfDays:
    """It opens only those days' files."""

    table: Table
    window: Window
    days: Mapping[date, Day]

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        table, window, days, time = self.table, self.window, list(self.days), self.window.settings.time
        files = {location: values for day in self.days.values() for location, values in day.files.items()}
        if not isinstance(table, ParquetFiles):
            return on_sparks_route(table).scan_where(columns, time, partial(_on_days, window, days), files)
        wanted = Wanted([time], lambda batch: window.is_in(days, batch[time]))
        scan = replace(table, known_files=files, wanted=wanted).scan([*columns, time])
        read = scan.read
        return replace(scan, read=lambda batches: (own.filter(wanted.test(own)) for own in read(batches)))

    def check_count(self, rows: int) -> None:
        if rows != (listed := sum(day.rows for day in self.days.values())):
            raise FieldwiseError(
                f"Spark listed {listed:,} rows for {', '.join(map(str, self.days))}, but {rows:,} were read. "
                "The source changed in between; run the job again."
            )
