"""Row groups through Petastorm. No other module imports it.

Petastorm 0.13.1 was written for a Parquet API that pyarrow has since removed. The adapter here stands in for that
API within Petastorm's own modules, and mends a race in its thread pool that drops row groups.
"""

import os
import sys
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import InputError
from fieldwise.shards.table import COLUMN, Packed, RowGroup, read_row_group
from fieldwise.store import storage

# Half the cores are left to mix the rows. An object store needs several requests under way regardless.
LOCAL_THREADS = max(1, min((os.cpu_count() or 1) // 2, 4))
REMOTE_THREADS = 4


@dataclass(frozen=True)
class _Piece:
    """One row group of any Parquet file."""

    fs: Any
    path: str
    row_group: int

    def get_metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.path, filesystem=self.fs)

    def read(self, columns: set[str], partitions: None) -> pa.Table:
        with pq.ParquetFile(self.path, filesystem=self.fs) as file:
            return file.read_row_group(self.row_group, sorted(columns))


@dataclass(frozen=True)
class _ShardPiece(_Piece):
    group: RowGroup

    def read(self, columns: set[str], partitions: None) -> pa.Table:
        """All rows as one value: Petastorm makes a Python object of each value, which would cost more than the read."""
        words = read_row_group(self.group).reshape(-1)
        # A list view, because Petastorm's reordering and conversion of that copy nothing.
        return pa.table({COLUMN: pa.ListViewArray.from_arrays([0], [len(words)], pa.array(words))})


class _Dataset:
    """Petastorm hands `filters` over untouched, so that carries the pieces to read, in their order."""

    metadata = common_metadata = partitions = None

    def __init__(self, paths: list[str], filesystem: Any, filters: list[_Piece] | None = None, **_: Any) -> None:
        self.paths, self.fs, self._chosen = paths, filesystem, filters

    @property
    def pieces(self) -> list[_Piece]:
        return self._chosen or [
            _Piece(self.fs, path, index)
            for path in self.paths
            for index in range(pq.read_metadata(path, filesystem=self.fs).num_row_groups)
        ]


def _import_adapted() -> ModuleType:
    removed = {
        "pyarrow.filesystem": SimpleNamespace(LocalFileSystem=None),
        "pyarrow.hdfs": SimpleNamespace(HadoopFileSystem=type("HadoopFileSystem", (), {})),
    }
    sys.modules.update(removed)  # type: ignore[arg-type]
    try:
        import petastorm
    except ImportError as error:
        raise InputError(
            f"Petastorm is not installed ({error}). Run `make horovod`, or set `train.reader: arrow`."
        ) from None
    finally:
        for name in removed:
            del sys.modules[name]
    from petastorm import arrow_reader_worker, reader, unischema
    from petastorm.etl import dataset_metadata
    from petastorm.workers_pool import thread_pool

    reader.pq = arrow_reader_worker.pq = dataset_metadata.pq = SimpleNamespace(ParquetDataset=_Dataset)
    dataset_metadata.load_row_groups = lambda dataset: dataset.pieces
    unischema.np = arrow_reader_worker.np = SimpleNamespace(**vars(np), string_=np.bytes_, unicode_=np.str_)
    # It opens each file and never uses it, and prints the stack trace of an error that it also raises.
    arrow_reader_worker.ParquetFile = lambda file: file.close()
    thread_pool.format_exc = str

    # As published, a worker that has not been given its work yet counts as done, and the epoch can end early.
    is_idle = thread_pool.ThreadPool.current_worker_done
    thread_pool.ThreadPool.current_worker_done = lambda pool, worker: (
        pool._ventilator.completed() and is_idle(pool, worker)
    )
    return petastorm


petastorm = _import_adapted()


def read_with_petastorm(groups: Sequence[RowGroup]) -> Generator[Iterable[Packed], None, None]:
    if not groups:
        return
    fs, _ = storage.filesystem(groups[0].file)
    pieces = [_ShardPiece(fs, storage.filesystem(group.file)[1], group.index, group) for group in groups]
    reader = petastorm.make_batch_reader(
        [f"file://{pieces[0].path}"],  # only the pieces are read
        filesystem=fs,
        filters=pieces,
        workers_count=REMOTE_THREADS if "://" in groups[0].file else LOCAL_THREADS,
        shuffle_row_groups=False,
        convert_early_to_numpy=True,
    )
    try:
        for group, batch in zip(groups, reader, strict=False):
            yield [batch.row[0].reshape(group.rows, -1)]
    finally:
        reader.stop()
        reader.join()
