"""Delta tables of a few rows, for a host that has no Java.

The `deltalake` package writes them. It cannot run in a forked process, and it holds the GIL while it waits for a
server. So a table that only Fieldwise has written is read without that package, and a service never loads it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import DamagedError, FieldwiseError, StorageError
from fieldwise.store import delta_log, leases, storage
from fieldwise.store.s3 import delta_options

if TYPE_CHECKING:
    from deltalake import DeltaTable

# Few of Arrow's kernels take its view types.
_PLAIN_TYPES = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
_LONGEST_CAUSE = 400


@dataclass(frozen=True)
class SmallTable:
    """One version of a table. Without a version, it is the location of a table that does not exist yet."""

    location: str
    version: int | None = None

    @classmethod
    def open(cls, location: str) -> Self:
        """Pin the table's newest version."""
        return cls(location, delta_log.latest_version(location))

    def rows(self) -> list[dict[str, Any]]:
        """Read all rows, without the `deltalake` package if the table is as `replace` left it."""
        if self.version is None:
            return []
        files = delta_log.files_of_last_overwrite(self.location, self.version)
        parts = self.batches() if files is None else map(_read_parquet, files)
        return [row for part in parts for row in part.to_pylist()]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Read the rows through the `deltalake` package. This works for any Delta table."""
        from deltalake import QueryBuilder

        if self.version is None:
            return
        with _as_storage_error(self.location):
            for batch in QueryBuilder().register("stored", self._load()).execute("SELECT * FROM stored"):
                yield _with_plain_types(pa.record_batch(batch))

    def replace(self, rows: pa.Table) -> bool:
        """Commit `rows` as the next version. Return False if another writer has committed that version first."""
        from deltalake.exceptions import CommitFailedError, DeltaError

        leases.confirm()  # without its lease, `clean` may have removed what the rows name
        with _as_storage_error(self.location):
            try:
                self._commit(rows)
            except (CommitFailedError, DeltaError):
                if delta_log.latest_version(self.location) == self.version:
                    raise
                return False
        return True

    def _commit(self, rows: pa.Table) -> None:
        from deltalake import CommitProperties, write_deltalake

        no_retries = CommitProperties(max_commit_retries=0)  # a retry would overwrite the other writer's version
        if self.version is None:
            uri = storage.as_uri(self.location)
            write_deltalake(uri, rows, storage_options=delta_options(self.location), commit_properties=no_retries)
        else:
            write_deltalake(self._load(), rows, mode="overwrite", schema_mode="overwrite", commit_properties=no_retries)

    def _load(self) -> "DeltaTable":
        from deltalake import DeltaTable

        return DeltaTable(storage.as_uri(self.location), self.version, delta_options(self.location))


def _with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    fields = [field.with_type(_PLAIN_TYPES.get(field.type, field.type)) for field in batch.schema]
    return batch.cast(pa.schema(fields))


def _read_parquet(location: str) -> pa.Table:
    content = storage.read_bytes(location)
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise DamagedError(
            f"{location} is damaged. Restore it, or delete the table's newest commit to go back to the version before."
        ) from None


@contextmanager
def _as_storage_error(location: str) -> Iterator[None]:
    """Turn any failure of the `deltalake` package into a StorageError that names the table."""
    try:
        yield
    except FieldwiseError:
        raise
    except Exception as error:  # it raises bare exceptions too
        cause = " ".join(str(error).split())
        raise StorageError(f"The Delta table {location} failed: {cause[:_LONGEST_CAUSE]}") from error
