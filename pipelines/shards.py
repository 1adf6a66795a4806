"""Pack rows, shuffle them over the whole table, and write them as shards.

Each row draws a place in [0, 1). A file holds one range of places, in order, so the files together are one random
permutation. Rows cross Spark's shuffle in runs of many, as opaque bytes.
"""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fieldwise import storage
from fieldwise.errors import FieldwiseError
from fieldwise.hashing import to_unit
from fieldwise.packing import Packer
from fieldwise.shards import SPLITS, Packed, ShardFile, raw_sample_path, write_shard_file
from fieldwise.split import TRAIN, Split
from pipelines.scan import Batches, Table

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

    def first_target(self, side: int) -> int:
        return len(SPLITS) + sum(self.files[:side])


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
    )
    scan = source.scan([*packer.columns, *split.columns], [rule.name for rule in packer.transform.numeric])
    runs = scan.map(lambda task, blocks: _pack(plan, task, blocks), _RUNS)
    by_target = runs.repartitionById(plan.first_target(len(SPLITS)), "target")
    written = by_target.mapInArrow(lambda batches: _write(plan, batches), "file string").collect()
    files = sorted((ShardFile.from_json(json.loads(line["file"])) for line in written), key=lambda file: file.path)

    for name in SPLITS[keep_negatives < 1 :]:
        if (packed := sum(group.rows for file in files if file.split == name for group in file.row_groups)) != rows[
            name
        ]:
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
            if side == TRAIN and plan.keep_negatives < 1:
                is_positive = packed[chosen, layout.LABEL] != 0
                chosen = chosen[is_positive | (generator.random(len(chosen)) < plan.keep_negatives)]
            places = generator.random(len(chosen))
            if side != TRAIN and layout.grouped:
                # A group's rows lie together, so that its AUC needs no memory of other groups.
                groups = layout.groups(packed)[chosen]
                places = np.where(groups != 0, to_unit(groups), places)
            order = np.argsort(places, kind="stable")
            chosen, places = chosen[order], places[order]
            if sampled := int(np.searchsorted(places, plan.sample_shares[side])):
                raw = _serialise(block.select(plan.packer.fields).take(chosen[:sampled]))
                yield pa.record_batch([[side], [task], [sent], [places[:sampled].tobytes()], [raw]], schema=_RUNS)
            targets = plan.first_target(side) + (places * plan.files[side]).astype(np.int32)
            yield from _runs(packed, chosen, places, targets, task, sent)
            sent += len(chosen)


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


def _write(plan: _Plan, batches: Batches) -> Batches:
    if not (received := [batch for batch in batches if len(batch)]):
        return
    # Spark delivers runs in any order; a retried task must write the same file.
    runs = pa.Table.from_batches(received).sort_by([("task", "ascending"), ("run", "ascending")])
    del received
    target = runs["target"][0].as_py()
    order = np.argsort(np.frombuffer(b"".join(runs["places"].to_pylist()), np.float64), kind="stable")
    if target < len(SPLITS):
        raw = pa.concat_tables(pa.ipc.open_stream(part).read_all() for part in runs["rows"].to_pylist())
        with storage.writing(raw_sample_path(plan.table, SPLITS[target])) as file:
            pq.write_table(raw.take(order[: 2 * SAMPLE_ROWS]), file, compression="zstd", write_page_checksum=True)
        return
    side = max(side for side in range(len(SPLITS)) if plan.first_target(side) <= target)
    words = plan.packer.layout.words
    packed = np.concatenate([np.frombuffer(run.as_buffer(), np.int32) for run in runs["rows"]]).reshape(-1, words)[
        order
    ]
    del runs
    written = write_shard_file(plan.table, SPLITS[side], target - plan.first_target(side), packed)
    yield pa.record_batch({"file": [json.dumps(asdict(written))]})


def _serialise(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())
