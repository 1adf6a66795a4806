"""Pack rows, shuffle them over the whole table, and write them as shards.

Each row draws a sort key in [0, 1). A partition of the shuffle receives one range of keys of one split, and writes
those rows in order. So a split's files together are one random permutation of its rows.

Held-out rows of one group share their key, so a partition may receive far more than a file's worth. It then writes
several files.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from fieldwise.config.run_config import Config
from fieldwise.data.hashing import to_unit
from fieldwise.data.kinds.categorical.vocabulary import Vocabulary
from fieldwise.data.split import SPLITS, Split
from fieldwise.errors import FieldwiseError
from fieldwise.shards.files import ShardFile, write_shard_file
from fieldwise.shards.layout import Packed
from fieldwise.shards.packing import Packer
from fieldwise.shards.sample_files import PACKED_ROW, write_raw_sample
from fieldwise.shards.table import WrittenShards, rows_by_split
from fieldwise.stats.statistics import Statistics
from pipelines import shuffle
from pipelines.delta_tables import commit_shard_files
from pipelines.shuffle import Indices, Sender, SortedRun, SortKeys
from pipelines.spark.scan import Batches, Table
from pipelines.token_counts import count_values

FILE_BYTES = 128 << 20
MAX_SLICE_VALUES = 1000
# The expected size of each split's raw sample: this many rows, or fewer if they would have more cells.
SAMPLE_ROWS = 10_000
SAMPLE_CELLS = 2_000_000
MAX_SAMPLE_ROWS = 2 * SAMPLE_ROWS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SplitPlan:
    """How the rows of one split are chosen, and which partitions of the shuffle they go to."""

    name: str
    code: int  # as `Split.assign` gives it
    keep_negatives: float
    keeps_groups_together: bool
    sample_share: float
    sample_partition: int
    file_partitions: range

    @property
    def drops_negatives(self) -> bool:
        return self.keep_negatives < 1

    @property
    def sample_is_first_rows(self) -> bool:
        """Whether the sampled rows are the first of the split's files, so that their packed form can be read there."""
        return not (self.keeps_groups_together or self.drops_negatives)


@dataclass(frozen=True)
class _Plan:
    """All that the Spark tasks need to know."""

    folder: str
    packer: Packer
    split_rule: Split  # gives each row its split
    split_plans: list[_SplitPlan]
    file_bytes: int

    @property
    def partitions(self) -> int:
        return self.split_plans[-1].file_partitions.stop

    @property
    def max_file_bytes(self) -> int:
        return 2 * self.file_bytes


def write_shard_table(
    spark: SparkSession, source: Table, folder: str, config: Config, stats: Statistics, row_counts: Mapping[str, int]
) -> WrittenShards:
    """Write the shards of `source` as a Delta table in `folder`. `finish_shards` then adds the manifest.

    `row_counts` has the size of each split, as the statistics counted it.
    """
    log.info("Writing shards: %s rows", f"{sum(row_counts.values()):,}")
    slices = _slice_vocabularies(source, config, stats)
    main_task, *other_tasks = config.tasks
    packer = Packer(stats.rules, main_task, config.weight, config.metrics.group, slices, other_tasks)
    split_rule = Split.of(config, source.columns)
    split_plans = _plan_splits(packer, row_counts, config.keep_negatives)
    plan = _Plan(folder, packer, split_rule, split_plans, FILE_BYTES)
    files = _shuffle_into_files(source, plan)
    _check_row_counts(plan, files, row_counts)
    commit_shard_files(spark, folder)
    return WrittenShards(packer.layout, files, config.keep_negatives, packer.slice_values())


def _slice_vocabularies(source: Table, config: Config, stats: Statistics) -> list[Vocabulary]:
    """Find the most frequent values of each column that metrics are sliced by."""
    names = list(dict.fromkeys(config.metrics.slices))
    if not names:
        return []
    counts = count_values(source, names, stats.read_as_numbers, MAX_SLICE_VALUES)
    return [
        Vocabulary.from_counts(name, token_counts, min_count=1, max_size=MAX_SLICE_VALUES, buckets=None)
        for name, token_counts in zip(names, counts, strict=True)
    ]


def _plan_splits(packer: Packer, row_counts: Mapping[str, int], keep_negatives: float) -> list[_SplitPlan]:
    """Plan each split. The shuffle's first partitions take one split's raw sample each, and the others a file."""
    sample_rows = min(SAMPLE_ROWS, SAMPLE_CELLS // len(packer.fields))
    next_partition = len(SPLITS)
    plans = []
    for code, name in enumerate(SPLITS):
        is_train = name == "train"
        files = max(1, math.ceil(row_counts[name] * packer.layout.row_bytes / FILE_BYTES))
        plan = _SplitPlan(
            name=name,
            code=code,
            keep_negatives=keep_negatives if is_train else 1.0,
            keeps_groups_together=packer.layout.grouped and not is_train,
            sample_share=sample_rows / max(row_counts[name], 1),
            sample_partition=code,
            file_partitions=range(next_partition, next_partition + files),
        )
        plans.append(plan)
        next_partition += files
    return plans


def _shuffle_into_files(source: Table, plan: _Plan) -> list[ShardFile]:
    """Run the Spark job, and return its files in the order in which they are read."""
    scan = source.scan([*plan.packer.columns, *plan.split_rule.columns], plan.packer.transform.read_as_numbers)
    runs = scan.map(partial(_pack_and_send, plan), shuffle.RUNS)
    partitioned = runs.repartitionById(plan.partitions, "partition")
    written = partitioned.mapInArrow(partial(_write_partition, plan), "partition long, piece long, file string")
    records = sorted(written.collect(), key=itemgetter("partition", "piece"))
    files = [ShardFile.from_json(record["file"]) for record in records]
    return sorted(files, key=lambda file: file.split)


def _check_row_counts(plan: _Plan, files: list[ShardFile], expected: Mapping[str, int]) -> None:
    written = rows_by_split(files)
    for split in plan.split_plans:
        name = split.name
        if written[name] != expected[name] and not split.drops_negatives:
            raise FieldwiseError(
                f"The statistics counted {expected[name]:,} {name} rows, but {written[name]:,} were read for the "
                "shards. The source changed in between; run the job again."
            )


def _pack_and_send(plan: _Plan, task: int, blocks: Iterator[pa.Table]) -> Batches:
    """Run in each task that reads the source: pack its rows, and send them to their partitions."""
    packer = plan.packer
    # Each split has its own generator, so that held-out rows have no say in the order of the train rows.
    generators = [np.random.default_rng([task, split.code]) for split in plan.split_plans]
    rows_sent = 0
    for block in blocks:
        codes = plan.split_rule.assign(block)
        packed = packer.pack(block)
        for split, generator in zip(plan.split_plans, generators, strict=True):
            sender = Sender(task, rows_sent)
            indices = np.flatnonzero(codes == split.code)
            sample_share = split.sample_share
            if split.drops_negatives:
                kept = _drop_negatives(packer, packed, indices, split.keep_negatives, generator)
                sample_share *= len(indices) / max(len(kept), 1)
                indices = kept

            draws = generator.random(len(indices))
            is_sampled = draws < sample_share
            if is_sampled.any():
                sample = _raw_sample(packer, split, block, packed, indices[is_sampled])
                yield shuffle.send_table(sample, draws[is_sampled], split.sample_partition, sender)

            sort_keys = draws
            if split.keeps_groups_together:
                # A group's rows then lie together, so that its AUC needs no memory of other groups.
                groups = packer.layout.groups(packed)[indices]
                sort_keys = np.where(groups != 0, to_unit(groups), draws)
            yield from _send_to_files(split, packed, indices, sort_keys, sender)
            rows_sent += len(indices)


def _drop_negatives(
    packer: Packer, packed: Packed, indices: Indices, keep_share: float, generator: np.random.Generator
) -> Indices:
    """Return the indices of the main task's positive rows, and of a random share of the others."""
    is_positive = packer.task.positives(packed.view(np.float32)[indices, packer.layout.LABEL])
    is_drawn = generator.random(len(indices)) < keep_share
    return indices[is_positive | is_drawn]


def _raw_sample(packer: Packer, split: _SplitPlan, block: pa.Table, packed: Packed, indices: Indices) -> pa.Table:
    raw = block.select(packer.fields).take(indices)
    if split.sample_is_first_rows:
        return raw
    every_row = np.arange(len(indices) + 1)
    return raw.append_column(PACKED_ROW, shuffle.as_binary(packed[indices], every_row))


def _send_to_files(split: _SplitPlan, packed: Packed, indices: Indices, sort_keys: SortKeys, sender: Sender) -> Batches:
    # Sorted rows make long runs, because all rows for one partition are neighbours.
    order = np.argsort(sort_keys, kind="stable")
    sorted_keys = sort_keys[order]
    partitions = split.file_partitions.start + (sorted_keys * len(split.file_partitions)).astype(np.int32)
    return shuffle.send_rows(packed, indices[order], sorted_keys, partitions, sender)


def _write_partition(plan: _Plan, batches: Batches) -> Batches:
    """Run in each task after the shuffle: write a sample or some files, and yield a record for each file."""
    received = shuffle.receive(batches)
    first_run = next(received, None)
    if first_run is None:
        return
    partition = first_run.partition
    runs = chain([first_run], received)
    for split in plan.split_plans:
        if partition == split.sample_partition:
            write_raw_sample(plan.folder, split.name, shuffle.sorted_table(list(runs), MAX_SAMPLE_ROWS))
        elif partition in split.file_partitions:
            yield from _write_files(plan, split, partition, runs)


def _write_files(plan: _Plan, split: _SplitPlan, partition: int, runs: Iterable[SortedRun]) -> Batches:
    layout = plan.packer.layout
    with shuffle.collected_rows(runs, layout.words, memory_bytes=plan.max_file_bytes) as (rows, order):
        pieces = 1
        if rows.nbytes > plan.max_file_bytes:
            pieces = min(math.ceil(rows.nbytes / plan.file_bytes), len(rows))
        for piece, indices in enumerate(np.array_split(order, pieces)):
            # No other partition of this split can arrive at the same number.
            number = piece * len(split.file_partitions) + split.file_partitions.index(partition)
            file = write_shard_file(plan.folder, split.name, number, rows[indices], layout=layout)
            yield pa.record_batch({"partition": [partition], "piece": [piece], "file": [file.to_json()]})
