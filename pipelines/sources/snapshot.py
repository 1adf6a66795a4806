"""Pin a source to one Delta version or one list of files, so that every stage of a job reads the same rows.

Pinning a path needs no Spark session, so a rerun without a `window` starts none if its stages are all finished.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from delta.tables import DeltaTable
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from fieldwise.config.settings import CsvOptions, Format, SourceSettings
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import storage
from pipelines.sources.csv_folder import CsvFolder
from pipelines.sources.file_listing import SourceFile, base_folder, format_by_name, list_files, parent_folders
from pipelines.sources.parquet_folder import ParquetFolder
from pipelines.sources.partitions import Partitions
from pipelines.sources.where import with_fixed_date
from pipelines.spark.errors import first_line

DELTA_LOG = "_delta_log"
# Revision 1 of the readers gave other values for some sources. Only their fingerprints include the revision, so that
# the results stored from every other source are still reused.
READING_REVISION = 2

_COMMIT_FILE = re.compile(r"(?P<version>\d{20})\.json$")
_READS_TODAY = re.compile(r"(?i)\b(current_date|curdate)\b")


@dataclass(frozen=True)
class Snapshot:
    """A source as it was when a job began. A Delta table has a version and a commit, and any other source has files."""

    source: SourceSettings
    format: str
    version: int | None = None
    commit: str = ""  # tells a Delta table from one made anew at the same location
    files: tuple[SourceFile, ...] = ()
    pinned_at: datetime = field(default_factory=lambda: datetime.now(UTC), compare=False)

    @property
    def name(self) -> str:
        """The source's path, or its name in Spark's catalog."""
        return self.source.path or str(self.source.table)

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever the rows may have. It is part of the stages' keys."""
        where = self.source.where
        today = self.pinned_at.date() if where and _READS_TODAY.search(where) else None
        pinned = (self.name, self.format, self.version, self.commit, self.files)
        parts: list[object] = [pinned, where, today, self.source.options.model_dump()]
        if self._was_misread_by_revision_1:
            parts.append(READING_REVISION)
        return storage.digest(*parts)

    def condition(self, columns: Iterable[str]) -> str | None:
        """Return `source.where` for a table of these columns. Its `current_date` is the day of pinning."""
        where = self.source.where
        return with_fixed_date(where, self.pinned_at, columns) if where else None

    @cached_property
    def partitions(self) -> Partitions:
        """The partition columns of plain files. A Delta table has its own in its log."""
        return Partitions(base_folder(self.name), self._locations)

    @cached_property
    def parquet_folder(self) -> ParquetFolder:
        return ParquetFolder.read(self._locations, self.partitions)

    @cached_property
    def csv_folder(self) -> CsvFolder:
        return CsvFolder.read(self._locations, self.source.options, self.partitions)

    def check_unchanged(self) -> None:
        """Raise an error if a file was rewritten or removed since it was pinned. A Delta version cannot change."""
        if not self.files:
            return
        changed_files = set(self.files) - set(list_files(self.name))
        if changed_files:
            raise FieldwiseError(f"{changed_files.pop().location} changed while it was being read. Run the job again.")

    @property
    def _locations(self) -> list[str]:
        return [file.location for file in self.files]

    @property
    def _was_misread_by_revision_1(self) -> bool:
        if self.format == "csv":
            return self.csv_folder.misread_by_arrow or bool(self.partitions.names)
        if self.format == "parquet":
            return self.parquet_folder.misread_by_spark
        if self.format == "json":
            return bool(self.partitions.names)
        return False


def pin(source: SourceSettings, spark: Callable[[], SparkSession]) -> Snapshot:
    """Pin a config's source. `spark` is called only for a table in Spark's catalog."""
    snapshot = _pin_catalog_table(source, spark()) if source.path is None else pin_path(source, source.path)
    if snapshot.format != "csv" and source.options != CsvOptions():
        raise InputError(f"`source.options` are for CSV files, but {snapshot.name} is {snapshot.format}. Remove them.")
    return snapshot


def pin_path(source: SourceSettings, location: str) -> Snapshot:
    """Pin the Delta table or the plain files at a location."""
    if _is_delta_table(location):
        return _pin_delta_path(source, location)
    return _pin_files(source, location)


def pin_like(source: SourceSettings, location: str, format: Format | None = None) -> Snapshot:
    """Pin all rows of another table, such as one to score.

    It is taken to be saved as `source` is: with the same CSV options, and in the same format if its names tell none.
    """
    if format is None and file_of_unknown_format(location):
        format = source.format
    snapshot = pin_path(SourceSettings(path=location, format=format), location)
    return replace(snapshot, source=snapshot.source.model_copy(update={"options": source.options}))


def file_of_unknown_format(location: str) -> str | None:
    """Return the first file at a location if no file's name there tells a format, and otherwise None."""
    if _is_delta_table(location):
        return None
    files = list_files(location)
    if not files or any(format_by_name(file.location) for file in files):
        return None
    return files[0].location


def holds_nothing(location: str) -> bool:
    """Whether a location exists, but only as an empty folder or as empty files."""
    if _is_delta_table(location) or not storage.exists(location):
        return False
    return all(file.bytes == 0 for file in list_files(location))


def _is_delta_table(location: str) -> bool:
    return storage.exists(f"{location}/{DELTA_LOG}")


def _pin_catalog_table(source: SourceSettings, spark: SparkSession) -> Snapshot:
    try:
        table = DeltaTable.forName(spark, str(source.table))
        latest_version = table.history(1).collect()[0]["version"]
        table_id = table.detail().collect()[0]["id"]
    except AnalysisException as error:
        raise InputError(
            f"`source.table` {source.table!r} is no Delta table in Spark's catalog ({first_line(error):.200}). "
            "Check the name, and set up the catalog under `spark.conf`."
        ) from None
    version = latest_version if source.version is None else source.version
    return Snapshot(source, "delta", version, commit=table_id)


def _pin_delta_path(source: SourceSettings, table: str) -> Snapshot:
    if source.format not in (None, "delta"):
        raise _part_of_delta_table(table, table, source.format)
    versions = _delta_versions(table)
    version = max(versions, default=0) if source.version is None else source.version
    if version not in versions:
        kept = f"versions {min(versions)} to {max(versions)}" if versions else "no commits"
        raise InputError(f"The Delta table {table} has no version {version}: it has {kept}. Check `source.version`.")
    commit = storage.read_bytes(f"{table}/{DELTA_LOG}/{version:020}.json")
    return Snapshot(source, "delta", version, commit=storage.digest(commit))


def _delta_versions(table: str) -> list[int]:
    matches = [_COMMIT_FILE.match(name) for name in storage.children(f"{table}/{DELTA_LOG}")]
    return [int(match["version"]) for match in matches if match]


def _pin_files(source: SourceSettings, location: str) -> Snapshot:
    files = list_files(location)
    if not files:
        raise InputError(f"There is no data at {location}. Check the path.")
    if source.format == "delta" or source.version is not None:
        raise InputError(f"{location} has no {DELTA_LOG}, so it is no Delta table. Remove `format` and `version`.")
    format = source.format or _common_format(location, files)
    if format == "parquet":
        _refuse_files_of_delta_table(location, files)
    # Spark writes an empty file for a partition without rows. If all are empty they stay, for the reader to refuse.
    files_with_content = [file for file in files if file.bytes > 0]
    return Snapshot(source, format, files=tuple(files_with_content or files))


def _common_format(location: str, files: Sequence[SourceFile]) -> str:
    formats = set()
    for file in files:
        format = format_by_name(file.location)
        if format is None:
            raise InputError(
                f"The name of {file.location} does not tell its format. Set `source.format` (for a log, "
                "`audit.format`) to parquet, csv or json, or leave the file out with a pattern such as *.parquet."
            )
        formats.add(format)
    if len(formats) > 1:
        raise InputError(
            f"{location} holds both {' and '.join(sorted(formats))} files. Choose with a pattern, such as *.parquet."
        )
    return formats.pop()


def _refuse_files_of_delta_table(location: str, files: Sequence[SourceFile]) -> None:
    folders = set()
    for file in files:
        folders.update(parent_folders(file.location))
    for folder in folders:
        if storage.is_visible(f"{folder}/{DELTA_LOG}"):
            raise _part_of_delta_table(location, folder, "parquet")


def _part_of_delta_table(location: str, table: str, format: str | None) -> InputError:
    return InputError(
        f"{location} cannot be read as {format}: it is part of the Delta table {table}, whose files also hold "
        "deleted and replaced rows. Give the table's own path with `format: delta`, and filter with `source.where`."
    )
