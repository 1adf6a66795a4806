"""Rows from all over the data, or from all over its first gigabyte, read without Spark."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.json import ReadOptions

from fieldwise import storage
from fieldwise.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.settings import CsvOptions
from fieldwise.small_tables import SmallTable
from fieldwise.vocabulary import count_tokens
from pipelines.csv_reader import CsvFile
from pipelines.session import first_line
from pipelines.snapshot import Snapshot, base_folder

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


def take_sample(snapshot: Snapshot, options: CsvOptions, label: str) -> Sample:
    kept, labels, rows, size, stride = list[pa.Table](), Counter[str](), 0, 0, 1
    for batch in filter(len, _batches(snapshot, options)):
        if size > READ_BYTES or len(labels) > MOST_LABELS:
            return Sample(_joined(kept), label, labels, rows, is_whole=False)
        label = _find_label(label, batch)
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
    """A later file may have further columns, or wider types."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files do not fit together: {first_line(error)}. Give each column one type.") from None


def _find_label(label: str, batch: pa.RecordBatch) -> str:
    names = batch.schema.names
    if label not in names and re.fullmatch(r"-?\d{1,6}", label) and -len(names) <= int(label) < len(names):
        return str(names[int(label)])
    if label not in names and names[0] == "_c0":
        two_valued = [name for name in names if len(batch[name].unique()) == 2]
        raise InputError(
            f"The file has no header, so its columns are _c0 to {names[-1]}. Give one of them as --label; "
            f"these have two values: {', '.join(two_valued[:20]) or 'none'}."
        )
    require_columns([label], names, "the data, as --label needs")
    return label


def _batches(snapshot: Snapshot, options: CsvOptions) -> Iterator[pa.RecordBatch]:
    if snapshot.format == "csv":
        files = [CsvFile(file.location, options) for file in snapshot.files]
        for file in files:
            yield from file.read(pa.schema(dict.fromkeys(files[0].columns, pa.string())))
    elif snapshot.format == "delta":
        yield from SmallTable.open(snapshot.name).batches()
    else:
        fs, base = storage.filesystem(base_folder(snapshot.name))
        # Arrow takes JSON's types from the first block.
        form = (
            ds.JsonFileFormat(read_options=ReadOptions(block_size=1 << 27)) if snapshot.format == "json" else "parquet"
        )
        try:
            for path in (storage.filesystem(file.location)[1] for file in snapshot.files):
                dataset = ds.dataset([path], None, form, fs, partitioning="hive", partition_base_dir=base)
                yield from dataset.to_batches(batch_size=1 << 14)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {snapshot.name} as {snapshot.format}: {first_line(error)}") from None
