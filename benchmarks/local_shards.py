"""Shards from a table in memory, without Spark: for cross-validation, and for hosts that have no Java."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from fieldwise import storage
from fieldwise.packing import Packer
from fieldwise.shards import STATISTICS, Shards, write_shard_file
from fieldwise.stages import write_manifest
from fieldwise.statistics import Statistics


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
    packer, generator = Packer(stats.rules, label), np.random.default_rng(0)
    files = [
        write_shard_file(table, split, 0, generator.permutation(packer.pack(rows)), group_rows)
        for split, rows in splits.items()
    ]
    stats.save(f"{table}/{STATISTICS}")
    shards = Shards(table, storage.digest(stats.id, files), stats.id, packer.layout, 1.0, {}, files)
    write_manifest(table, shards.manifest())
    return shards
