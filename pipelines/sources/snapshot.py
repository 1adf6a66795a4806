"""Pin a source: one Delta version, or one list of files. Pinning a path needs no Spark, so a rerun starts none."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from glob import has_magic
from typing import Any

from delta.tables import DeltaTable
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from fieldwise.config.settings import CsvOptions, Format, SourceSettings
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import storage
from pipelines.sources.csv_folder import CsvFolder
from pipelines.sources.parquet_folder import ParquetFolder
from pipelines.sources.partitions import Partitions
from pipelines.spark.session import first_line

DELTA_LOG = "_delta_log"
READING_VERSION = 2
_FORMAT_BY_NAME = {
    "parquet": r"\.(parquet|parq|pq)$",
    "csv": r"\.(csv|tsv|txt)(\.(gz|bz2|zst|lz4))?$",
    "json": r"\.(jsonl|ndjson|json)(\.(gz|bz2))?$",
}


@dataclass(frozen=True)
class SourceFile:
    location: str
    bytes: int
    changed: str


@dataclass(frozen=True)
class Snapshot:
    source: SourceSettings
    format: str
    version: int | None = None
    commit: str = ""  # tells a table from one made anew in the same place
    files: tuple[SourceFile, ...] = ()

    @property
    def name(self) -> str:
        return self.source.path or str(self.source.table)

    @property
    def fingerprint(self) -> str:
        source = self.source
        today = datetime.now(UTC).date() if re.search(r"(?i)\b(current_date|curdate)\b", source.where or "") else None
        pinned = (self.name, self.format, self.version, self.commit, self.files)
        reading = [READING_VERSION] if self._was_misread else []
        return storage.digest(pinned, source.where, today, source.options.model_dump(), *reading)

    @property
    def _was_misread(self) -> bool:
        """Whether version 1 of the reading gave other values. Results stored from any other source are still right."""
        if self.format == "csv":
            return self.csv_folder.misread_by_arrow or bool(self.partitions.names)
        if self.format == "parquet":
            return self.parquet_folder.misread_by_spark
        return self.format == "json" and bool(self.partitions.names)

    @cached_property
    def partitions(self) -> Partitions:
        """Of plain files. A Delta table has its own in its log."""
        return Partitions(base_folder(self.name), self._locations)

    @cached_property
    def parquet_folder(self) -> ParquetFolder:
        return ParquetFolder.read(self._locations, self.partitions)

    @cached_property
    def csv_folder(self) -> CsvFolder:
        return CsvFolder.read(self._locations, self.source.options, self.partitions)

    @property
    def _locations(self) -> list[str]:
        return [file.location for file in self.files]

    def check_unchanged(self) -> None:
        """A Delta version cannot change, but a plain file can be rewritten while a job reads it."""
        if self.files and (changed := set(self.files) - set(_list_files(self.name))):
            raise FieldwiseError(f"{changed.pop().location} changed while it was being read. Run the job again.")


def pin(source: SourceSettings, spark: Callable[[], SparkSession]) -> Snapshot:
    snapshot = _pin_catalog_table(source, spark()) if source.path is None else pin_path(source, source.path)
    if snapshot.format != "csv" and source.options != CsvOptions():
        raise InputError(f"`source.options` are for CSV files, but {snapshot.name} is {snapshot.format}. Remove them.")
    return snapshot


def pin_path(source: SourceSettings, location: str) -> Snapshot:
    return (_pin_delta_path if storage.exists(f"{location}/{DELTA_LOG}") else _pin_files)(source, location)


def pin_like(source: SourceSettings, location: str, format: Format | None = None) -> Snapshot:
    """Pin all rows of another table. If it is CSV, it is taken to be saved as the source is."""
    format = format or (source.format if unnamed_file(location) else None)
    snapshot = pin_path(SourceSettings(path=location, format=format), location)
    return replace(snapshot, source=snapshot.source.model_copy(update={"options": source.options}))


def unnamed_file(location: str) -> str | None:
    """The first file, if no name tells the format."""
    files = [] if storage.exists(f"{location}/{DELTA_LOG}") else _list_files(location)
    known = re.compile("|".join(_FORMAT_BY_NAME.values()), re.IGNORECASE)
    return files[0].location if files and not any(known.search(file.location) for file in files) else None


def holds_nothing(location: str) -> bool:
    """Whether it is there, but only as an empty folder or empty files."""
    is_delta = storage.exists(f"{location}/{DELTA_LOG}")
    return storage.exists(location) and not is_delta and not any(file.bytes for file in _list_files(location))


def _pin_catalog_table(source: SourceSettings, spark: SparkSession) -> Snapshot:
    try:
        table = DeltaTable.forName(spark, str(source.table))
        latest, table_id = table.history(1).collect()[0]["version"], table.detail().collect()[0]["id"]
    except AnalysisException as error:
        raise InputError(
            f"`source.table` {source.table!r} is no Delta table in Spark's catalog ({first_line(error):.200}). "
            "Check the name, and set up the catalog under `spark.conf`."
        ) from None
    return Snapshot(source, "delta", latest if source.version is None else source.version, table_id)


def _pin_delta_path(source: SourceSettings, table: str) -> Snapshot:
    if source.format not in (None, "delta"):
        raise _inside_delta(table, table, source.format)
    versions = [int(name[:20]) for name in storage.children(f"{table}/{DELTA_LOG}") if re.match(r"\d{20}\.json$", name)]
    version = max(versions, default=0) if source.version is None else source.version
    if version not in versions:
        kept = f"versions {min(versions)} to {max(versions)}" if versions else "no commits"
        raise InputError(f"The Delta table {table} has no version {version}: it has {kept}. Check `source.version`.")
    commit = storage.read_bytes(f"{table}/{DELTA_LOG}/{version:020}.json")
    return Snapshot(source, "delta", version, storage.digest(commit))


def _pin_files(source: SourceSettings, location: str) -> Snapshot:
    files = _list_files(location)
    if not files:
        raise InputError(f"There is no data at {location}. Check the path.")
    if source.format == "delta" or source.version is not None:
        raise InputError(f"{location} has no {DELTA_LOG}, so it is no Delta table. Remove `format` and `version`.")
    formats = {source.format or _format_by_name(file.location) for file in files}
    if len(formats) > 1:
        raise InputError(
            f"{location} holds both {' and '.join(sorted(formats))} files. Choose with a pattern, such as *.parquet."
        )
    if "parquet" in formats:
        for folder in {parent for file in files for parent in _parents(file.location)}:
            if storage.is_visible(f"{folder}/{DELTA_LOG}"):
                raise _inside_delta(location, folder, "parquet")
    # Spark writes an empty file for a partition without rows.
    return Snapshot(source, formats.pop(), files=tuple([file for file in files if file.bytes] or files))


def _list_files(location: str) -> list[SourceFile]:
    # As in Spark: _SUCCESS, .crc files and unfinished _temporary folders are no data.
    base, hidden = base_folder(location), re.compile(r"/(\.|_[^/=]*(/|$))")
    found = storage.find(location).items()
    return [_describe(name, info) for name, info in found if not hidden.search(name.removeprefix(base))]


def base_folder(location: str) -> str:
    """The part of a location before any pattern."""
    while has_magic(location) and not storage.is_visible(location):
        location = location.rpartition("/")[0]
    return location


def _describe(location: str, info: dict[str, Any]) -> SourceFile:
    if info["type"] == "directory":
        raise InputError(f"{location} is a link to a folder, which is not followed. Give that folder as the path.")
    stamps = [str(info[key]) for key in ("mtime", "LastModified", "last_modified", "ETag", "etag") if key in info]
    return SourceFile(location, info["size"], " ".join(stamps))


def _format_by_name(file: str) -> str:
    for name, ending in _FORMAT_BY_NAME.items():
        if re.search(ending, file, re.IGNORECASE):
            return name
    raise InputError(
        f"The name of {file} does not tell its format. Set `source.format` (for a log, `audit.format`) to parquet, "
        "csv or json, or leave the file out with a pattern such as *.parquet."
    )


def _parents(file: str) -> list[str]:
    scheme, separator, path = file.rpartition("://")
    parts = path.split("/")
    return [scheme + separator + "/".join(parts[:end]) for end in range(1, len(parts))]


def _inside_delta(location: str, table: str, format: str | None) -> InputError:
    return InputError(
        f"{location} cannot be read as {format}: it is part of the Delta table {table}, whose files also hold "
        "deleted and replaced rows. Give the table's own path with `format: delta`, and filter with `source.where`."
    )
