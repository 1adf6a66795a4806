"""Shards from a table in memory, without Spark: for cross-validation, and for hosts that have no Java."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.data.label import Label
from fieldwise.shards.packing import Packer
from fieldwise.shards.table import STATISTICS, Shards, raw_sample_path, write_shard_file
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from fieldwise.store.stages import write_manifest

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
    stats = Statistics.fit(splits["train"], numeric, categorical, label, **settings)
    packer, generator = Packer(stats.rules, Label(label)), np.random.default_rng(0)
    files = []
    for split, rows in splits.items():
        shuffled = rows.take(generator.permutation(len(rows)))
        files.append(write_shard_file(table, split, 0, packer.pack(shuffled), group_rows))
        with storage.writing(raw_sample_path(table, split)) as file:
            pq.write_table(shuffled.select(packer.fields).slice(0, SAMPLE_ROWS), file)
    stats.save(f"{table}/{STATISTICS}")
    shards = Shards(table, storage.digest(stats.id, files), stats.id, packer.layout, 1.0, {}, files)
    write_manifest(table, shards.manifest())
    return shards
