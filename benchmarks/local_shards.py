"""Make shards from tables in memory, without Spark: for cross-validation, for tests, and for hosts without Java."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.files import write_shard_file
from fieldwise.shards.packing import Packer
from fieldwise.shards.sample_files import write_raw_sample
from fieldwise.shards.table import Shards, WrittenShards, finish_shards
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage

SAMPLE_ROWS = 200


def write_local_shards(
    table: str,
    splits: Mapping[str, pa.Table],
    label: str,
    numeric: Sequence[str],
    categorical: Sequence[str] = (),
    group_rows: int | None = None,
    **settings: object,
) -> Shards:
    """Shuffle each split into one file. Only the shuffle is done here; the writing is that of the Spark step."""
    stats = Statistics.fit(splits["train"], numeric, categorical, label, **settings)
    packer = Packer(stats.rules, BinaryTask(label))
    generator = np.random.default_rng(0)
    files = []
    for split, rows in splits.items():
        shuffled = rows.take(generator.permutation(len(rows)))
        files.append(write_shard_file(table, split, 0, packer.pack(shuffled), group_rows, layout=packer.layout))
        write_raw_sample(table, split, shuffled.select(packer.fields).slice(0, SAMPLE_ROWS))
    written = WrittenShards(packer.layout, files, keep_negatives=1.0, slices={})
    return finish_shards(table, storage.digest(stats.id, files), stats, written)
