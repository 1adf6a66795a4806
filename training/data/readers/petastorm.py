"""Import Petastorm, and adapt it to current versions of pyarrow and numpy. No other module imports it.

Petastorm 0.13.1 was written for a Parquet API that pyarrow has since removed. The classes here stand in for that API.
Only Petastorm's modules are patched, so pyarrow and numpy stay as they are for the rest of the process.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import InputError


@dataclass(frozen=True)
class ParquetPiece:
    """One row group of any Parquet file, with the methods that Petastorm calls on it."""

    fs: Any
    path: str
    row_group: int

    def get_metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.path, filesystem=self.fs)

    def read(self, columns: set[str], partitions: None) -> pa.Table:
        with pq.ParquetFile(self.path, filesystem=self.fs) as file:
            return file.read_row_group(self.row_group, sorted(columns))


class _ParquetDataset:
    """Stands in for pyarrow's removed class. Petastorm passes `filters` on untouched, so it can list the pieces."""

    metadata = None
    common_metadata = None
    partitions = None

    def __init__(self, paths: list[str], filesystem: Any, filters: list[ParquetPiece] | None = None, **_: Any) -> None:
        self.paths = paths
        self.fs = filesystem
        self._chosen_pieces = filters

    @property
    def pieces(self) -> list[ParquetPiece]:
        if self._chosen_pieces:
            return self._chosen_pieces
        pieces = []
        for path in self.paths:
            row_groups = pq.read_metadata(path, filesystem=self.fs).num_row_groups
            pieces += [ParquetPiece(self.fs, path, index) for index in range(row_groups)]
        return pieces


@contextmanager
def _removed_pyarrow_modules() -> Iterator[None]:
    """Offer the two modules that Petastorm imports and pyarrow lacks, for the time of that import."""
    stand_ins: dict[str, Any] = {
        "pyarrow.filesystem": SimpleNamespace(LocalFileSystem=None),
        "pyarrow.hdfs": SimpleNamespace(HadoopFileSystem=type("HadoopFileSystem", (), {})),
    }
    missing = {name: stand_in for name, stand_in in stand_ins.items() if name not in sys.modules}
    sys.modules.update(missing)
    try:
        yield
    finally:
        for name in missing:
            del sys.modules[name]


def _replace_removed_apis() -> None:
    from petastorm import arrow_reader_worker, reader, unischema
    from petastorm.etl import dataset_metadata

    for module in (reader, arrow_reader_worker, dataset_metadata):
        module.pq = SimpleNamespace(ParquetDataset=_ParquetDataset)
    dataset_metadata.load_row_groups = lambda dataset: dataset.pieces
    for module in (unischema, arrow_reader_worker):
        module.np = SimpleNamespace(**vars(np), string_=np.bytes_, unicode_=np.str_)
    # A worker opens each file and never uses it.
    arrow_reader_worker.ParquetFile = lambda file: file.close()


def _repair_thread_pool() -> None:
    from petastorm.workers_pool import thread_pool

    # The pool prints the stack trace of an error that it also raises.
    thread_pool.format_exc = str

    # As published, a worker that has not been given its work yet counts as done, and the epoch can end early.
    is_idle = thread_pool.ThreadPool.current_worker_done

    def is_done(pool: Any, worker: int) -> bool:
        return pool._ventilator.completed() and is_idle(pool, worker)

    thread_pool.ThreadPool.current_worker_done = is_done


def _import_petastorm() -> ModuleType:
    try:
        with _removed_pyarrow_modules():
            import petastorm
    except ImportError as error:
        raise InputError(
            f"Petastorm is not installed ({error}). Run `make horovod`, or set `train.reader: arrow`."
        ) from None
    _replace_removed_apis()
    _repair_thread_pool()
    return petastorm


petastorm = _import_petastorm()
