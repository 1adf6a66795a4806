"""A sample of rows from all over the data, or from all over its first gigabyte."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fieldwise.data.categories import to_tokens
from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.store.small_tables import SmallTable
from jobs.infer_config.delta_rows import needs_spark, read_first_rows
from jobs.infer_config.json_lines import JsonLines
from pipelines.sources.parquet_folder import Conflict, ParquetFolder
from pipelines.sources.parquet_types import read_type
from pipelines.sources.snapshot import Snapshot

MAX_READ_BYTES = 1 << 30
MAX_SAMPLE_ROWS = 200_000
MAX_SAMPLE_CELLS = 20_000_000
MAX_LABEL_VALUES = 50  # reading stops beyond this many, since the column cannot be a label
_MAX_SUGGESTED_LABELS = 20


@dataclass(frozen=True)
class Sample:
    """Evenly spaced rows, in the data's order, with the columns, types and values that the jobs will read."""

    rows: pa.Table
    label: str  # the name of the label's column
    label_counts: Counter[str]  # by token, over all rows read, since a sample may miss a rare value
    rows_read: int
    has_read_all: bool
    unusable: Mapping[str, str] = field(default_factory=dict)  # columns that the files rule out, with the reasons


def take_sample(snapshot: Snapshot, label: str) -> Sample:
    """Read a sample, as a rule without Spark. `label` is a column's name or its index."""
    samplers = {"csv": _sample_csv, "parquet": _sample_parquet, "json": _sample_json, "delta": _sample_delta}
    return samplers[snapshot.format](snapshot, label)


def _sample_csv(snapshot: Snapshot, label: str) -> Sample:
    folder = snapshot.csv_folder
    require_columns(folder.columns, folder.columns, snapshot.name)  # refuses a name that occurs twice
    schema = pa.schema(dict.fromkeys(folder.columns, pa.string()))
    batches = (batch for part in folder.parts for batch in part.read(schema))
    return _sample_batches(batches, label, snapshot)


def _sample_parquet(snapshot: Snapshot, label: str) -> Sample:
    folder = snapshot.parquet_folder
    # A conflict in the label's column is an error, which `schema` raises.
    names = [name for name, data_type in folder.types.items() if name == label or not isinstance(data_type, Conflict)]
    schema = folder.schema(names)
    batches = (batch for file in folder.files() for batch in file.read(schema))
    return replace(_sample_batches(batches, label, snapshot), unusable=_unusable_parquet_columns(folder))


def _unusable_parquet_columns(folder: ParquetFolder) -> dict[str, str]:
    reasons = {}
    for name, data_type in folder.types.items():
        if isinstance(data_type, Conflict):
            reasons[name] = data_type.message
        elif any(form.type == pa.uuid() for form in folder.stored[name]):
            reasons[name] = "holds UUIDs"
    return reasons


def _sample_json(snapshot: Snapshot, label: str) -> Sample:
    reader = JsonLines()
    partitions = snapshot.partitions.typed()
    sample = _sample_batches(_json_batches(reader, snapshot, partitions), label, snapshot)
    rows = reader.with_types(sample.rows)
    for name, values in partitions.items():
        if name in rows.column_names and name not in reader.columns:
            rows = rows.set_column(rows.column_names.index(name), name, rows[name].cast(values.type))
    return replace(sample, rows=rows, unusable=reader.nested_columns)


def _json_batches(
    reader: JsonLines, snapshot: Snapshot, partitions: Mapping[str, pa.Array]
) -> Iterator[pa.RecordBatch]:
    """Read batches of text, with a column for each partition that the files themselves do not have."""
    for file_index, file in enumerate(snapshot.files):
        for batch in reader.read(file.location):
            names_in_files = {name.lower() for name in reader.columns}
            for name, values in partitions.items():
                if name.lower() not in names_in_files:
                    batch = batch.append_column(name, pa.repeat(values[file_index].cast(pa.string()), len(batch)))
            yield batch


def _sample_delta(snapshot: Snapshot, label: str) -> Sample:
    if not needs_spark(snapshot):
        batches = SmallTable.open(snapshot.name).batches()
        return _sample_batches(map(_with_read_types, batches), label, snapshot)
    first_rows = read_first_rows(snapshot, MAX_SAMPLE_CELLS)
    sample = _sample_batches(first_rows.rows.to_batches(), label, snapshot)
    return replace(sample, has_read_all=sample.has_read_all and first_rows.are_all)


def _with_read_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.cast(pa.schema([(column.name, read_type(column.type)) for column in batch.schema]))


def _sample_batches(batches: Iterable[pa.RecordBatch], label: str, snapshot: Snapshot) -> Sample:
    kept = _EveryNthRow()
    label_counts = Counter[str]()
    bytes_read = 0
    has_read_all = True
    for batch in batches:
        if len(batch) == 0:
            continue
        if bytes_read > MAX_READ_BYTES or len(label_counts) > MAX_LABEL_VALUES:
            has_read_all = False
            break
        label = _find_label(label, batch, snapshot.partitions.names)
        _count_tokens(batch[label], label, label_counts)
        kept.add(batch)
        bytes_read += batch.nbytes
    if kept.rows_seen == 0:
        raise InputError(f"{snapshot.name} has no rows.")
    return Sample(kept.to_table(), label, label_counts, kept.rows_seen, has_read_all)


class _EveryNthRow:
    """Keeps every n-th row of a table of unknown length. It doubles n whenever it holds too many rows."""

    def __init__(self) -> None:
        self.rows_seen = 0
        self._stride = 1
        self._tables: list[pa.Table] = []

    def add(self, batch: pa.RecordBatch) -> None:
        first_kept = -self.rows_seen % self._stride  # the distance to the next multiple of the stride
        self._tables.append(pa.table(batch.take(np.arange(first_kept, len(batch), self._stride))))
        self.rows_seen += len(batch)
        max_rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // batch.num_columns)
        while sum(len(table) for table in self._tables) > max_rows:
            rows = self.to_table()
            self._tables = [rows.take(np.arange(0, len(rows), 2))]
            self._stride *= 2

    def to_table(self) -> pa.Table:
        return pa.concat_tables(self._tables, promote_options="default")  # later lines of JSON may add columns


def _count_tokens(column: pa.Array, name: str, counts: Counter[str]) -> None:
    tokens, indices = to_tokens(column, name)
    token_counts = np.bincount(indices, minlength=len(tokens))
    for token, count in zip(tokens.to_pylist(), token_counts.tolist(), strict=True):
        counts[token] += count


def _find_label(label: str, batch: pa.RecordBatch, partition_names: Collection[str]) -> str:
    """Return the name of the column that `--label` means. An index counts only the columns within the files."""
    names: list[str] = [name for name in batch.schema.names if name == label or name not in partition_names]
    if label not in names:
        if re.fullmatch(r"-?\d{1,6}", label) and -len(names) <= int(label) < len(names):
            return names[int(label)]
        has_no_header = bool(names) and names[0] == "_c0"
        if has_no_header:
            two_valued = [name for name in names if len(batch[name].unique()) == 2]
            raise InputError(
                f"The file has no header, so its columns are _c0 to {names[-1]}. Give one of them as --label; "
                f"these have two values: {', '.join(two_valued[:_MAX_SUGGESTED_LABELS]) or 'none'}."
            )
    require_columns([label], batch.schema.names, "the data, as --label needs")
    return label
