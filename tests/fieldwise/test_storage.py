"""Locations, look-ups that fail, and the table `current` after other programs."""

import errno
import os

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from fieldwise import InputError
from fieldwise.errors import StorageError
from fieldwise.store import storage
from fieldwise.store.small_tables import SmallTable
from tests.helpers import read_delta


@pytest.mark.parametrize(
    "location", ["s3://ads/logs/day=2026-01-0?/hour=1", "s3://ads/d=0?/key=1/*.csv", "hdfs://names:8020/users/a@b"]
)
def test_a_pattern_is_no_credential(location):
    assert storage.absolute(location) == location


@pytest.mark.parametrize(
    "location", ["s3://key:hun/ter2@ads/a", "s3://ads/a?X-Amz-Signature=hunter2", "abfs://ads/a?sv=2&sig=hunter2"]
)
def test_a_credential_is_refused(location):
    with pytest.raises(InputError, match="holds a credential") as refusal:
        storage.absolute(location)

    assert "ter2" not in str(refusal.value)


@pytest.mark.parametrize("location", ["dbfs:/x", "hdfs:/x", "s3:/ads/x", "S3A:/ads"])
def test_half_a_uri_is_no_local_folder(location):
    with pytest.raises(InputError, match="neither a local path nor a whole URI"):
        storage.absolute(location)


@pytest.mark.parametrize(
    ("written", "path"),
    [("file:/a", "/a"), ("file:///a", "/a"), ("./dbfs:/x", "/b/dbfs:/x"), ("at 12:30", "/b/at 12:30")],
)
def test_local_paths(written, path):
    assert storage.absolute(written, "/b") == path


@pytest.fixture
def logs(tmp_path):
    for name in ("day=1/a.csv", "day=1/deep/b.csv", "day=2/c.txt", "day=10/d.csv", "[x]/e.csv"):
        storage.write_bytes(f"{tmp_path}/{name}", b"1")
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("day=?", "abc"), ("*/*.csv", "eda"), ("**/*.csv", "edab"), ("[x]", "e"), ("day=1/a.csv", "a"), ("none*/x", "")],
)
def test_patterns_find_their_files(logs, pattern, names):
    assert sorted(os.path.basename(location)[0] for location in storage.find(f"{logs}/{pattern}")) == sorted(names)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda logs: storage.exists(f"{logs}/day=1/deep"),
        lambda logs: storage.is_visible(f"{logs}/day=1/deep"),
        lambda logs: storage.is_file(f"{logs}/day=1/deep/b.csv"),
        lambda logs: storage.children(f"{logs}/day=1/deep"),
        lambda logs: storage.walk(str(logs)),
        lambda logs: storage.find(str(logs)),
        lambda logs: storage.find(f"{logs}/*/*/*.csv"),
        lambda logs: storage.remove(f"{logs}/day=1/deep"),
    ],
)
def test_a_failed_look_up_is_no_absence(logs, monkeypatch, look_up):
    def failing(function):
        def call(path, **options):
            if "/deep" in str(path):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return function(path, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "listdir", "scandir"):
            patch.setattr(os, name, failing(getattr(os, name)))
        with pytest.raises(StorageError, match="Input/output error"):
            look_up(logs)


CHANGES = {
    "nothing": lambda table: None,
    "append": lambda table: write_deltalake(table, pa.table({"n": [9], "name": ["z"]}), mode="append"),
    "delete": lambda table: table.delete("n = 2"),
    "replace some": lambda table: write_deltalake(
        table, pa.table({"n": [2], "name": ["z"]}), mode="overwrite", predicate="n = 2"
    ),
    "partition": lambda table: write_deltalake(
        table, pa.table({"n": [2], "name": ["z"]}), mode="overwrite", schema_mode="overwrite", partition_by="name"
    ),
    "restore": lambda table: table.restore(0),
    "vacuum": lambda table: table.vacuum(0, dry_run=False, enforce_retention_duration=False),
    "checkpoint": lambda table: table.create_checkpoint(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_small_table_reads_as_deltalake_reads_it(tmp_path, change):
    SmallTable(str(tmp_path)).replace(pa.table({"n": [1]}))
    SmallTable.open(str(tmp_path)).replace(pa.table({"n": [2, 3], "name": ["a", None]}))
    CHANGES[change](DeltaTable(tmp_path))

    rows = SmallTable.open(str(tmp_path)).rows()

    assert rows
    assert sorted(rows, key=str) == sorted(read_delta(tmp_path).to_pylist(), key=str)


@pytest.mark.parametrize("kept_lines", [0, 1, 1.5])
def test_a_commit_that_is_cut_short_is_not_taken_for_an_empty_table(tmp_path, kept_lines):
    for number in (1, 2):
        SmallTable.open(str(tmp_path)).replace(pa.table({"n": [number]}))
    commit = tmp_path / f"_delta_log/{1:020}.json"
    content = commit.read_bytes()
    commit.write_bytes(content[: int((content.index(b"\n") + 1) * kept_lines)])

    with pytest.raises(InputError, match=r"is damaged\. Restore it, or delete it"):
        SmallTable.open(str(tmp_path)).rows()

    commit.unlink()
    assert SmallTable.open(str(tmp_path)).rows() == [{"n": 1}]
