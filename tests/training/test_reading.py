import gc
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from fieldwise import InputError
from fieldwise.errors import FieldwiseError
from fieldwise.shards.files import read_row_group, stream_row_group
from fieldwise.shards.table import Shards
from tests.helpers import packed_rows
from training.data import batches
from training.data.batches import Epoch
from training.data.readers import load_reader

every_reader = pytest.mark.parametrize("reader", ["arrow", "petastorm"])


def epoch(shards, reader, seed, rank=0, ranks=1):
    return list(Epoch.plan(shards, "train", 128, rank, ranks, seed).batches(load_reader(reader)))


@pytest.mark.slow
def test_petastorm_gives_every_row_every_time_while_the_cpu_is_busy(small_shards):
    groups, read = small_shards.row_groups("train")[:8], load_reader("petastorm")
    expected = np.concatenate([read_row_group(group) for group in groups])
    spinners = [subprocess.Popen([sys.executable, "-c", "for _ in range(10**10): pass"]) for _ in range(2)]
    try:
        reads = [np.array_equal(np.concatenate([*chain(*read(groups))]), expected) for _ in range(500)]
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()

    assert (len(groups), sum(reads)) == (8, 500)


@every_reader
@pytest.mark.parametrize("ranks", [1, 3])
def test_an_epoch_is_every_row_once_in_even_steps(small_shards, reader, ranks, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_BYTES", 20_000)
    monkeypatch.setattr("training.data.readers.arrow.LOCAL_CHUNK_BYTES", 1000)

    steps = [
        np.concatenate(parts)
        for parts in zip(*(epoch(small_shards, reader, [0, 1], r, ranks) for r in range(ranks)), strict=True)
    ]

    sizes = set(map(len, steps))
    assert max(sizes) <= min(128, min(sizes) + 1)
    assert sorted(map(bytes, np.concatenate(steps))) == sorted(map(bytes, packed_rows(small_shards.table, "train")))


def test_a_seed_fixes_the_order_for_both_readers_and_epochs_differ(small_shards):
    first = np.concatenate(epoch(small_shards, "arrow", [0, 1]))

    assert np.array_equal(first, np.concatenate(epoch(small_shards, "petastorm", [0, 1])))
    assert not np.array_equal(first, np.concatenate(epoch(small_shards, "petastorm", [0, 2])))


@every_reader
def test_a_slow_consumer_holds_the_reader_back(small_shards, reader, monkeypatch):
    reads = []
    for module in ("training.data.readers.arrow", "fieldwise.shards.files"):
        monkeypatch.setattr(f"{module}.stream_row_group", lambda g, size: reads.append(g) or stream_row_group(g, size))
    monkeypatch.setattr(batches, "WINDOW_BYTES", 1)
    long = replace(small_shards, files=small_shards.files[:1] * 20)

    stream = Epoch.plan(long, "train", 10, 0, 1, [0]).batches(load_reader(reader))
    next(stream)
    time.sleep(0.5)
    stream.close()

    assert 1 <= len(reads) <= 12 < len(long.row_groups("train"))


@every_reader
def test_memory_stays_flat_over_30_epochs_of_a_slow_consumer(small_shards, reader, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_BYTES", 10_000)
    epoch_bytes, peaks = sum(group.bytes for group in small_shards.row_groups("train")) * 5, []
    long, before = replace(small_shards, files=small_shards.files[:1] * 5), pa.total_allocated_bytes()

    for number in range(30):
        stream = Epoch.plan(long, "train", 256, 0, 1, [number]).batches(load_reader(reader))
        peaks.append(max(time.sleep(0.0005) or pa.total_allocated_bytes() - before for _ in stream))
        gc.collect(1)

    assert 0 < max(peaks) < epoch_bytes / 2


def test_a_reader_that_loses_a_row_group_is_caught(small_shards):
    def lossy(groups):
        yield from load_reader("arrow")(groups[:-1])

    with pytest.raises(FieldwiseError, match=r"gave 0 rows for row group .* the manifest lists"):
        list(Epoch.plan(small_shards, "train", 128, 0, 1, None).batches(lossy))


@every_reader
def test_a_changed_or_truncated_shard_is_named(small_shards, tmp_path, reader):
    shards = Shards.open(shutil.copytree(small_shards.table, tmp_path / "copy"))
    file = Path(shards.row_groups("train")[0].file)
    content = bytearray(file.read_bytes())
    content[5000] ^= 1

    file.write_bytes(content)
    with pytest.raises(InputError, match=r"train/part-000000.parquet is damaged.*(?i:checksum)"):
        epoch(shards, reader, [0])
    file.write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"train/part-000000.parquet is damaged: it has"):
        shards.check_files()
