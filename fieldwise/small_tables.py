"""Delta tables of a few rows, through the `deltalake` package, so that a host with no Java can use them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError

from fieldwise import storage
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.s3 import delta_options

_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}  # few of Arrow's kernels take views


@dataclass(frozen=True)
class SmallTable:
    """One version of a table, or the place for a new one."""

    location: str
    read: DeltaTable | None = None

    @classmethod
    def open(cls, location: str) -> Self:
        if not any(name.endswith(".json") for name in storage.children(f"{location}/_delta_log")):
            return cls(location)
        with _naming(location):
            return cls(location, DeltaTable(storage.as_uri(location), storage_options=delta_options(location)))

    def batches(self) -> Iterator[pa.RecordBatch]:
        if self.read is not None:
            with _naming(self.location):
                for batch in map(
                    pa.record_batch, QueryBuilder().register("own", self.read).execute("SELECT * FROM own")
                ):
                    yield batch.cast(pa.schema([own.with_type(_PLAIN.get(own.type, own.type)) for own in batch.schema]))

    def rows(self) -> list[dict[str, Any]]:
        return [row for batch in self.batches() for row in batch.to_pylist()]

    def replace(self, rows: pa.Table) -> bool:
        """Commit `rows` as the next version. False if another writer has committed that version first."""
        options: dict[str, Any] = {"commit_properties": CommitProperties(max_commit_retries=0)}
        with _naming(self.location):
            try:
                if self.read is None:
                    uri = storage.as_uri(self.location)
                    write_deltalake(uri, rows, storage_options=delta_options(self.location), **options)
                else:
                    write_deltalake(self.read, rows, mode="overwrite", **options)
            except (CommitFailedError, DeltaError):
                if self._version() == self.open(self.location)._version():
                    raise
                return False
        return True

    def _version(self) -> int | None:
        return None if self.read is None else self.read.version()


@contextmanager
def _naming(location: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # it raises bare exceptions too
        raise FieldwiseError(f"The Delta table {location} failed: {' '.join(str(error).split()):.400}") from error
