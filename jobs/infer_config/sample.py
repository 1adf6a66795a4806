"""Rows from all over the data, or from all over its first gigabyte."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.stats.vocabulary import count_tokens
from fieldwise.store.small_tables import SmallTable
from jobs.infer_config.delta_rows import first_rows, needs_spark
from jobs.infer_config.json_lines import JsonLines
from pipelines.sources.parquet_folder import Conflict, ParquetFolder
from pipelines.sources.parquet_types import read_type
from pipelines.sources.snapshot import Snapshot

READ_BYTES = 1 << 30
SAMPLE_ROWS, SAMPLE_CELLS = 200_000, 20_000_000
MOST_LABELS = 50


@dataclass(frozen=True)
class Sample:
    rows: pa.Table
    label: str
    labels: Counter[str]  # of all rows read, since a file may be sorted by them
    rows_read: int
    is_whole: bool  # whether the data was read to its end
    unusable: Mapping[str, str] = field(default_factory=dict)  # where the files tell more than `rows`, with the reason


def take_sample(snapshot: Snapshot, label: str) -> Sample:
    """Of the columns, types and values that the jobs will read."""
    readers = {"csv": _from_csv, "parquet": _from_parquet, "json": _from_json, "delta": _from_delta}
    return readers[snapshot.format](snapshot, label)


def _from_csv(snapshot: Snapshot, label: str) -> Sample:
    folder = snapshot.csv_folder
    require_columns(folder.columns, folder.columns, snapshot.name)
    schema = pa.schema(dict.fromkeys(folder.columns, pa.string()))
    return _thin((batch for part in folder.parts for batch in part.read(schema)), label, snapshot)


def _from_parquet(snapshot: Snapshot, label: str) -> Sample:
    folder = snapshot.parquet_folder
    readable = [name for name, kind in folder.types.items() if name == label or not isinstance(kind, Conflict)]
    schema = folder.schema(readable)
    sample = _thin((batch for file in folder.files() for batch in file.read(schema)), label, snapshot)
    return replace(sample, unusable=dict(_unusable_in(folder)))


def _unusable_in(folder: ParquetFolder) -> Iterator[tuple[str, str]]:
    for name, kind in folder.types.items():
        if isinstance(kind, Conflict):
            yield name, kind.message
        elif any(form.type == pa.uuid() for form in folder.stored[name]):
            yield name, "holds UUIDs"


def _from_json(snapshot: Snapshot, label: str) -> Sample:
    lines, partitions = JsonLines(), snapshot.partitions.typed()

    def batches() -> Iterator[pa.RecordBatch]:
        for index, file in enumerate(snapshot.files):
            for batch in lines.read(file.location):
                in_files = {name.lower() for name in lines.kinds}
                for name in (name for name in partitions if name.lower() not in in_files):
                    batch = batch.append_column(name, pa.repeat(partitions[name][index].cast(pa.string()), len(batch)))
                yield batch

    sample = _thin(batches(), label, snapshot)
    rows = lines.with_types(sample.rows)
    for name in (partitions.keys() & rows.column_names) - lines.kinds.keys():
        rows = rows.set_column(rows.column_names.index(name), name, rows[name].cast(partitions[name].type))
    return replace(sample, rows=rows, unusable=lines.nested)


def _from_delta(snapshot: Snapshot, label: str) -> Sample:
    def with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.cast(pa.schema([(column.name, read_type(column.type)) for column in batch.schema]))

    if not needs_spark(snapshot):
        return _thin(map(with_plain_types, SmallTable.open(snapshot.name).batches()), label, snapshot)
    rows, is_whole = first_rows(snapshot, SAMPLE_CELLS)
    sample = _thin(rows.to_batches(), label, snapshot)
    return replace(sample, is_whole=sample.is_whole and is_whole)


def _thin(batches: Iterable[pa.RecordBatch], label: str, snapshot: Snapshot) -> Sample:
    kept, labels, rows, size, stride = list[pa.Table](), Counter[str](), 0, 0, 1
    for batch in filter(len, batches):
        if size > READ_BYTES or len(labels) > MOST_LABELS:
            return Sample(_joined(kept), label, labels, rows, is_whole=False)
        label = _find_label(label, batch, snapshot.partitions.names)
        for line in count_tokens(batch[label], label).to_pylist():
            labels[line["token"]] += line["count"]
        kept.append(pa.table(batch.take(np.arange(-rows % stride, len(batch), stride))))
        rows, size = rows + len(batch), size + batch.nbytes
        while sum(map(len, kept)) > min(SAMPLE_ROWS, SAMPLE_CELLS // batch.num_columns):
            whole, stride = _joined(kept), 2 * stride
            kept = [whole.take(np.arange(0, len(whole), 2))]
    if not rows:
        raise InputError(f"{snapshot.name} has no rows.")
    return Sample(_joined(kept), label, labels, rows, is_whole=True)


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Later lines of JSON may have further columns."""
    return pa.concat_tables(tables, promote_options="default")


def _find_label(label: str, batch: pa.RecordBatch, partitions: Collection[str]) -> str:
    """A number counts the columns within the files."""
    names = [name for name in batch.schema.names if name == label or name not in partitions]
    if label not in names and re.fullmatch(r"-?\d{1,6}", label) and -len(names) <= int(label) < len(names):
        return str(names[int(label)])
    if label not in names and names[:1] == ["_c0"]:
        two_valued = [name for name in names if len(batch[name].unique()) == 2]
        raise InputError(
            f"The file has no header, so its columns are _c0 to {names[-1]}. Give one of them as --label; "
            f"these have two values: {', '.join(two_valued[:20]) or 'none'}."
        )
    require_columns([label], batch.schema.names, "the data, as --label needs")
    return label
