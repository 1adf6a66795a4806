"""Where a packed row holds each value, and how a manifest records that."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from fieldwise import InputError, Statistics
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.files import read_row_group, write_shard_file
from fieldwise.shards.layout import Block, RowLayout, StoredLayout
from fieldwise.shards.packing import Packer
from fieldwise.shards.table import ShardManifest, Shards, WrittenShards, finish_shards

FORMATS = Path(__file__).parents[1] / "formats"
INPUTS = Block("inputs", "float32", 3)
IDS = Block("ids", "int32", 2)


def test_a_row_holds_label_weight_blocks_slices_and_group_in_that_order():
    layout = RowLayout((INPUTS, IDS), slices=1, grouped=True)

    assert (layout.labels, layout.weight) == (slice(0, 1), 1)
    assert layout.spans == {"inputs": slice(2, 5), "ids": slice(5, 7)}
    assert (layout.slice_ids, layout.group, layout.row_bytes) == (slice(7, 8), slice(8, 10), 40)
    assert StoredLayout.of(layout).to_document() == {"numeric": 3, "categorical": 2, "slices": 1, "grouped": True}


def test_a_further_block_is_stored_and_read_by_its_name():
    layout = RowLayout((INPUTS, IDS, Block("vectors", "float32", 4)))
    packed = np.arange(11, dtype=np.float32).view(np.int32)[None]

    stored = StoredLayout.model_validate(StoredLayout.of(layout).to_document())

    assert stored.to_layout() == layout
    assert layout.blocks_of(packed)["vectors"].tolist() == [[7, 8, 9, 10]]


def test_a_second_task_gets_a_label_of_its_own_in_written_shards(tmp_path):
    rows = pa.table({"x": [1.0, 2.0, 6.0], "click": [1, 1, 0], "buy": [0, 1, 0], "w": [1.0, 2.0, 4.0]})
    stats = Statistics.fit(rows, ["x"])
    packer = Packer(stats.rules, BinaryTask("click"), weight="w", other_tasks=[BinaryTask("buy")])
    file = write_shard_file(str(tmp_path), "train", 0, packer.pack(rows), layout=packer.layout)
    finish_shards(str(tmp_path), "id", stats, WrittenShards(packer.layout, [file], keep_negatives=1.0, slices={}))

    shards = Shards.open(tmp_path)

    packed = read_row_group(shards.row_groups("train")[0])
    assert packed.view(np.float32)[:, shards.layout.labels].tolist() == [[1, 0], [1, 1], [0, 0]]
    assert shards.layout.blocks_of(packed)["inputs"].tolist() == [[-1], [0], [4]]
    assert (shards.weight("train"), shards.positive_weight("train")) == (7, 3)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/output/shards/*/_manifest.json")), ids=lambda p: p.parts[-5])
def test_a_stored_manifest_is_written_again_with_the_same_keys_and_values(path):
    stored = json.loads(path.read_text())
    expected = {key: value for key, value in stored.items() if key not in ("format_version", "file_sizes")}

    assert json.dumps(ShardManifest.model_validate(stored).to_document()) == json.dumps(expected)


def test_another_kind_of_result_is_not_taken_for_damaged_shards(tmp_path):
    (tmp_path / "_manifest.json").write_text('{"format_version": 1, "stats_id": "id"}')

    with pytest.raises(InputError, match="holds no finished shards"):
        Shards.open(tmp_path)
