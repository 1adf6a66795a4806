"""Pack rows, shuffle them over the whole table, and write them as shards.

Each row draws a place in [0, 1). A file holds one range of places, in order, so the files together are one random
permutation. Rows cross Spark's shuffle in runs of many, as opaque bytes.

Held-out rows of one group share a place, so one range may hold far more than a file's worth. It is then cut into files.
"""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fieldwise.data.hashing import to_unit
from fieldwise.data.split import TRAIN, Split
from fieldwise.errors import FieldwiseError
from fieldwise.shards.packing import Packer
from fieldwise.shards.table import SAMPLE_ROW, SPLITS, Packed, ShardFile, raw_sample_path, write_shard_file
from fieldwise.store import storage
from pipelines.spark.scan import Batches, Table

FILE_BYTES = 128 << 20
RUN_BYTES = 2 << 20
SAMPLE_ROWS = 10_000
SAMPLE_CELLS = 2_000_000

_RUNS = pa.schema(
    [("target", pa.int32()), ("task", pa.int32()), ("run", pa.int64()), ("places", pa.binary()), ("rows", pa.binary())]
)


@dataclass(frozen=True)
class _Plan:
    """Targets 0 to 2 are the splits' raw samples, and the files of each split follow."""

    table: str
    packer: Packer
    split: Split
    keep_negatives: float
    files: list[int]  # by split
    sample_shares: list[float]  # by split
    file_bytes: int

    def first_target(self, side: int) -> int:
        return len(SPLITS) + sum(self.files[:side])

    def is_thinned(self, side: int) -> bool:
        return side == TRAIN and self.keep_negatives < 1

    def is_grouped(self, side: int) -> bool:
        return side != TRAIN and self.packer.layout.grouped


def write_shards(
    source: Table, table: str, packer: Packer, split: Split, rows: Mapping[str, int], keep_negatives: float
) -> list[ShardFile]:
    """Write the files of `table`. `rows` is the size of each split, as the statistics counted it."""
    sample = min(SAMPLE_ROWS, SAMPLE_CELLS // len(packer.fields))
    plan = _Plan(
        table,
        packer,
        split,
        keep_negatives,
        files=[max(1, math.ceil(rows[name] * packer.layout.words * 4 / FILE_BYTES)) for name in SPLITS],
        sample_shares=[sample / max(rows[name], 1) for name in SPLITS],
        file_bytes=FILE_BYTES,
    )
    scan = source.scan([*packer.columns, *split.columns], [rule.name for rule in packer.transform.numeric])
    runs = scan.map(lambda task, blocks: _pack(plan, task, blocks), _RUNS)
    by_target = runs.repartitionById(plan.first_target(len(SPLITS)), "target")
    written = by_target.mapInArrow(lambda batches: _write(plan, batches), "target long, part long, file string")
    in_order = sorted(written.collect(), key=lambda row: (row["target"], row["part"]))
    files = [ShardFile.from_json(json.loads(row["file"])) for row in in_order]
    files.sort(key=lambda file: file.split)

    for side, name in enumerate(SPLITS):
        packed = sum(group.rows for file in files if file.split == name for group in file.row_groups)
        if packed != rows[name] and not plan.is_thinned(side):
            raise FieldwiseError(
                f"The statistics counted {rows[name]:,} {name} rows, but {packed:,} were read for the shards. "
                "The source changed in between; run the job again."
            )
    return files


def _pack(plan: _Plan, task: int, blocks: Iterator[pa.Table]) -> Batches:
    # A generator for each split, so that held-out rows have no say in the order of the train rows.
    generators = [np.random.default_rng([task, side]) for side in range(len(SPLITS))]
    layout, sent = plan.packer.layout, 0
    for block in blocks:
        sides, packed = plan.split.assign(block), plan.packer.pack(block)
        for side, generator in enumerate(generators):
            chosen = np.flatnonzero(sides == side)
            share = plan.sample_shares[side]
            if plan.is_thinned(side):
                is_positive = packed[chosen, layout.LABEL] != 0
                is_kept = is_positive | (generator.random(len(chosen)) < plan.keep_negatives)
                share *= len(chosen) / max(is_kept.sum(), 1)
                chosen = chosen[is_kept]
            draws = generator.random(len(chosen))
            places = draws
            if plan.is_grouped(side):
                # A group's rows lie together, so that its AUC needs no memory of other groups.
                groups = layout.groups(packed)[chosen]
                places = np.where(groups != 0, to_unit(groups), draws)
            if len(sampled := np.flatnonzero(draws < share)):
                sample = _sample(plan, side, block, packed, chosen[sampled])
                yield pa.record_batch([[side], [task], [sent], [draws[sampled].tobytes()], [sample]], schema=_RUNS)
            order = np.argsort(places, kind="stable")
            chosen, places = chosen[order], places[order]
            targets = plan.first_target(side) + (places * plan.files[side]).astype(np.int32)
            yield from _runs(packed, chosen, places, targets, task, sent)
            sent += len(chosen)


def _sample(plan: _Plan, side: int, block: pa.Table, packed: Packed, rows: NDArray[np.intp]) -> bytes:
    """The raw values of some rows. Unless those will be their split's first rows, their packed form goes with them."""
    raw = block.select(plan.packer.fields).take(rows)
    if plan.is_grouped(side) or plan.is_thinned(side):
        raw = raw.append_column(SAMPLE_ROW, _as_binary(packed[rows], np.arange(len(rows) + 1)))
    return _serialise(raw)


def _runs(
    packed: Packed,
    chosen: NDArray[np.intp],
    places: NDArray[np.float64],
    targets: NDArray[np.int32],
    task: int,
    sent: int,
) -> Batches:
    step = max(1, RUN_BYTES // packed[0].nbytes)
    for start in range(0, len(chosen), step):
        part = slice(start, start + step)
        bounds = np.flatnonzero(np.diff(targets[part], prepend=-1, append=-1))
        columns = [
            targets[part][bounds[:-1]],
            np.full(len(bounds) - 1, task),
            sent + start + bounds[:-1],
            _as_binary(places[part], bounds),
            _as_binary(packed[chosen[part]], bounds),
        ]
        yield pa.record_batch(columns, names=_RUNS.names).cast(_RUNS)


def _as_binary(rows: NDArray[Any], bounds: NDArray[np.intp]) -> pa.Array:
    """One value for each run of rows between `bounds`, without a copy."""
    offsets = pa.py_buffer((bounds * rows.strides[0]).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, offsets, pa.py_buffer(rows)])


@dataclass(frozen=True)
class _Run:
    """Rows that one task sent to one target together."""

    target: int
    sender: tuple[int, int]  # the task, and the rows that it had sent before
    places: NDArray[np.float64]
    content: pa.Buffer


def _received(batches: Batches) -> Iterator[_Run]:
    for batch in batches:
        for target, task, sent, places, rows in zip(*batch.columns, strict=True):
            sender = (task.as_py(), sent.as_py())
            yield _Run(target.as_py(), sender, np.frombuffer(places.as_py(), np.float64), rows.as_buffer())


def _write(plan: _Plan, batches: Batches) -> Batches:
    runs = _received(batches)
    if (first := next(runs, None)) is None:
        return
    if first.target < len(SPLITS):
        _write_sample(plan, [first, *runs])
        return
    side = max(side for side in range(len(SPLITS)) if plan.first_target(side) <= first.target)
    with ExitStack() as scratch:
        rows, order = _hold_rows(plan, chain([first], runs), scratch)
        parts = 1 if rows.nbytes <= 2 * plan.file_bytes else min(math.ceil(rows.nbytes / plan.file_bytes), len(rows))
        for part, chosen in enumerate(np.array_split(order, parts)):
            number = part * plan.files[side] + first.target - plan.first_target(side)
            written = write_shard_file(plan.table, SPLITS[side], number, rows[chosen])
            yield pa.record_batch({"target": [first.target], "part": [part], "file": [json.dumps(asdict(written))]})


def _hold_rows(plan: _Plan, runs: Iterable[_Run], scratch: ExitStack) -> tuple[Packed, NDArray[np.intp]]:
    """The rows as they arrived, and their order. Past two files' worth, they wait on local disk, not in memory."""
    senders, places, contents = [], [], []
    held_bytes = 0
    spill = None
    for run in runs:
        senders.append(run.sender)
        places.append(run.places)
        contents.append(run.content)
        held_bytes += run.content.size
        if held_bytes > 2 * plan.file_bytes:
            spill = spill or scratch.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            spill.writelines(contents)
            contents.clear()
    if spill:
        spill.flush()
        words = np.asarray(np.memmap(spill, np.int32, mode="r"))
    else:
        words = np.concatenate([np.frombuffer(content, np.int32) for content in contents])
    return words.reshape(-1, plan.packer.layout.words), _order(senders, places)


def _order(senders: list[tuple[int, int]], places: list[NDArray[np.float64]]) -> NDArray[np.intp]:
    """Rows by their places, and ties by sender: runs arrive in any order, and a retry must write the same file."""
    bounds = np.cumsum([0, *map(len, places)])
    by_sender = sorted(range(len(senders)), key=senders.__getitem__)
    rows = np.concatenate([np.arange(bounds[run], bounds[run + 1]) for run in by_sender])
    return rows[np.argsort(np.concatenate(places)[rows], kind="stable")]


def _write_sample(plan: _Plan, runs: list[_Run]) -> None:
    raw = pa.concat_tables(pa.ipc.open_stream(run.content).read_all() for run in runs)
    order = _order([run.sender for run in runs], [run.places for run in runs])
    with storage.writing(raw_sample_path(plan.table, SPLITS[runs[0].target])) as file:
        pq.write_table(raw.take(order[: 2 * SAMPLE_ROWS]), file, compression="zstd", write_page_checksum=True)


def _serialise(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())
