"""Send rows through Spark's shuffle as opaque bytes, and sort them where they arrive.

Spark's cost grows with the number of records, so one record holds a run of many rows. Each row has a sort key, and
each run goes to one numbered partition.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.shards.layout import Packed
from pipelines.spark.scan import Batches

RUNS = pa.schema(
    [
        ("partition", pa.int32()),
        ("task", pa.int32()),
        ("rows_before", pa.int64()),
        ("sort_keys", pa.binary()),
        ("content", pa.binary()),
    ]
)
BATCH_BYTES = 2 << 20

Indices = NDArray[np.intp]
SortKeys = NDArray[np.float64]


class Sender(NamedTuple):
    """Where a run came from. It decides the order of rows with equal sort keys."""

    task: int
    rows_before: int  # the rows that this task had sent before the run


@dataclass(frozen=True)
class SortedRun:
    """Rows that one task sent to one partition together."""

    partition: int
    sender: Sender
    sort_keys: SortKeys
    content: pa.Buffer


def send_rows(
    packed: Packed, indices: Indices, sort_keys: SortKeys, partitions: NDArray[np.int32], sender: Sender
) -> Batches:
    """Yield the rows `packed[indices]` as runs. `sort_keys` and `partitions` have one value for each of those rows."""
    batch_rows = max(1, BATCH_BYTES // packed[0].nbytes)
    for start in range(0, len(indices), batch_rows):
        batch = slice(start, start + batch_rows)
        # A run ends wherever the partition changes.
        bounds = np.flatnonzero(np.diff(partitions[batch], prepend=-1, append=-1))
        run_starts = bounds[:-1]
        columns = {
            "partition": partitions[batch][run_starts],
            "task": np.full(len(run_starts), sender.task),
            "rows_before": sender.rows_before + start + run_starts,
            "sort_keys": as_binary(sort_keys[batch], bounds),
            "content": as_binary(packed[indices[batch]], bounds),
        }
        yield pa.record_batch(columns).cast(RUNS)


def send_table(rows: pa.Table, sort_keys: SortKeys, partition: int, sender: Sender) -> pa.RecordBatch:
    """Return an Arrow table as a single run."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    record = {
        "partition": partition,
        "task": sender.task,
        "rows_before": sender.rows_before,
        "sort_keys": sort_keys.tobytes(),
        "content": bytes(sink.getvalue()),
    }
    return pa.RecordBatch.from_pylist([record], RUNS)


def as_binary(rows: NDArray[Any], bounds: Indices) -> pa.Array:
    """Return one binary value for the rows between each two neighbouring bounds, without a copy."""
    offsets = pa.py_buffer((bounds * rows.strides[0]).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, offsets, pa.py_buffer(rows)])


def receive(batches: Batches) -> Iterator[SortedRun]:
    for batch in batches:
        for partition, task, rows_before, sort_keys, content in zip(*batch.columns, strict=True):
            yield SortedRun(
                partition=partition.as_py(),
                sender=Sender(task.as_py(), rows_before.as_py()),
                sort_keys=np.frombuffer(sort_keys.as_py(), np.float64),
                content=content.as_buffer(),
            )


@contextmanager
def collected_rows(runs: Iterable[SortedRun], words: int, memory_bytes: int) -> Iterator[tuple[Packed, Indices]]:
    """Collect the runs of `send_rows`. Give the rows as they arrived, and the indices that sort them.

    If they take more than `memory_bytes`, they are kept in a temporary file until the block ends.
    """
    senders: list[Sender] = []
    sort_keys: list[SortKeys] = []
    in_memory: list[pa.Buffer] = []
    total_bytes = 0
    spill_file = None
    with ExitStack() as cleanup:
        for run in runs:
            senders.append(run.sender)
            sort_keys.append(run.sort_keys)
            in_memory.append(run.content)
            total_bytes += run.content.size
            if total_bytes > memory_bytes:
                if spill_file is None:
                    spill_file = cleanup.enter_context(tempfile.TemporaryFile())
                spill_file.writelines(in_memory)
                in_memory.clear()

        if spill_file is None:
            rows = np.concatenate([np.frombuffer(content, np.int32) for content in in_memory])
            in_memory.clear()  # or the rows would be held twice while they are written
        else:
            spill_file.flush()
            rows = np.asarray(np.memmap(spill_file, np.int32, mode="r"))
        order = _sorted_order(senders, sort_keys)
        sort_keys.clear()
        yield rows.reshape(-1, words), order


def sorted_table(runs: Sequence[SortedRun], limit: int) -> pa.Table:
    """Join the runs of `send_table`, and return the `limit` rows with the lowest sort keys, in order."""
    rows = pa.concat_tables(pa.ipc.open_stream(run.content).read_all() for run in runs)
    order = _sorted_order([run.sender for run in runs], [run.sort_keys for run in runs])
    return rows.take(order[:limit])


def _sorted_order(senders: Sequence[Sender], sort_keys: Sequence[SortKeys]) -> Indices:
    """Return the indices that sort the rows of some runs by their keys, and then by their senders.

    Runs arrive in any order, and a task that is retried must still write the same file.
    """
    bounds = np.cumsum([0, *map(len, sort_keys)])
    extents = list(pairwise(bounds))
    runs_by_sender = sorted(range(len(senders)), key=lambda run: senders[run])
    rows_by_sender = np.concatenate([np.arange(*extents[run]) for run in runs_by_sender])
    keys = np.concatenate(sort_keys)[rows_by_sender]
    return rows_by_sender[np.argsort(keys, kind="stable")]
