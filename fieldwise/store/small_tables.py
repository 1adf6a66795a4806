"""Delta tables of a few rows, for a host that has no Java.

The `deltalake` package writes them. It cannot run in a forked process, and it holds the GIL while it waits for a
server. So a table as Fieldwise leaves it is read without that package, and a service never loads it.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import DamagedError, FieldwiseError, StorageError
from fieldwise.store import leases, storage
from fieldwise.store.s3 import delta_options

if TYPE_CHECKING:
    from deltalake import DeltaTable

_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}  # few of Arrow's kernels take views


@dataclass(frozen=True)
class SmallTable:
    """One version of a table, or the place for a new one."""

    location: str
    version: int | None = None

    @classmethod
    def open(cls, location: str) -> Self:
        log = f"{location}/_delta_log"
        versions = [int(name[:20]) for name in storage.children(log) if re.fullmatch(r"\d{20}\.json", name)]
        for folder in () if versions else (location, log):
            if storage.link_target(folder) and not storage.exists(folder):
                raise StorageError(f"Cannot read {folder}: it is a link, and its target is not there.")
        return cls(location, max(versions, default=None))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Of any Delta table."""
        from deltalake import QueryBuilder

        if self.version is None:
            return
        with _naming(self.location):
            for found in QueryBuilder().register("stored", self._load()).execute("SELECT * FROM stored"):
                batch = pa.record_batch(found)
                plain = [field.with_type(_PLAIN.get(field.type, field.type)) for field in batch.schema]
                yield batch.cast(pa.schema(plain))

    def rows(self) -> list[dict[str, Any]]:
        files = self._plain_files()
        parts = self.batches() if files is None else map(_read_parquet, files)
        return [row for part in parts for row in part.to_pylist()]

    def replace(self, rows: pa.Table) -> bool:
        """Commit `rows` as the next version. False if another writer has committed that version first."""
        from deltalake import CommitProperties, write_deltalake
        from deltalake.exceptions import CommitFailedError, DeltaError

        leases.confirm()  # or `clean` may have removed what the rows name
        options: dict[str, Any] = {"commit_properties": CommitProperties(max_commit_retries=0)}
        with _naming(self.location):
            try:
                if self.version is None:
                    uri = storage.as_uri(self.location)
                    write_deltalake(uri, rows, storage_options=delta_options(self.location), **options)
                else:
                    write_deltalake(self._load(), rows, mode="overwrite", schema_mode="overwrite", **options)
            except (CommitFailedError, DeltaError):
                if self.version == self.open(self.location).version:
                    raise
                return False
        return True

    def _load(self) -> "DeltaTable":
        from deltalake import DeltaTable

        return DeltaTable(storage.as_uri(self.location), self.version, delta_options(self.location))

    def _plain_files(self) -> list[str] | None:
        """The files that `replace` wrote last, if they are still the table. None if another program has changed it."""
        if self.version is None:
            return []
        for version in range(self.version, -1, -1):
            commit = f"{self.location}/_delta_log/{version:020}.json"
            if version < self.version and not storage.exists(commit):  # Delta lets old commits expire
                break
            actions = _read_commit(commit)
            added = [action["add"]["path"] for action in actions if "add" in action]
            # A file in a folder belongs to a partition or to mapped columns, and does not stand by itself.
            if _is_overwrite(actions) and all(re.fullmatch(r"part-[\w.-]+", name) for name in added):
                return [f"{self.location}/{name}" for name in added]
            if any("commitInfo" not in action for action in actions):  # VACUUM's commits hold nothing else
                break
        return None


def _read_commit(location: str) -> list[dict[str, Any]]:
    try:
        actions = [json.loads(line) for line in storage.read_bytes(location).splitlines() if line.strip()]
    except ValueError:
        actions = []
    # A commit that is cut at the end of a line still parses.
    written = _commit_info(actions).get("operationMetrics", {}).get("num_added_files", 0)
    if not actions or (_is_overwrite(actions) and sum("add" in action for action in actions) != written):
        raise DamagedError(f"{location} is damaged. Restore it, or delete it to go back to the version before.")
    return actions


def _commit_info(actions: list[dict[str, Any]]) -> dict[str, Any]:
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})


def _is_overwrite(actions: list[dict[str, Any]]) -> bool:
    """Whether `deltalake` replaced all rows in this commit."""
    info = _commit_info(actions)
    parameters = info.get("operationParameters", {})
    return (
        str(info.get("engineInfo")).startswith("delta-rs")
        and "num_added_files" in info.get("operationMetrics", {})
        and parameters.get("mode") in ("Overwrite", "ErrorIfExists")
        and "predicate" not in parameters
    )


def _read_parquet(location: str) -> pa.Table:
    content = storage.read_bytes(location)
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise DamagedError(
            f"{location} is damaged. Restore it, or delete the table's newest commit to go back to the version before."
        ) from None


@contextmanager
def _naming(location: str) -> Iterator[None]:
    try:
        yield
    except FieldwiseError:
        raise
    except Exception as error:  # it raises bare exceptions too
        raise StorageError(f"The Delta table {location} failed: {' '.join(str(error).split()):.400}") from error
