import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import jobs
from fieldwise.data.blocks import INPUTS
from fieldwise.data.split import SPLITS
from fieldwise.shards.files import read_row_group
from fieldwise.shards.table import Shards

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
QUICK_JAVA = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m -XX:MetaspaceSize=512m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
QUICK = {
    "model": {"backbone": {"name": "dnn", "hidden": [16]}, "dim": 4},
    "train": {"epochs": 2, "batch_size": 128, "device": "cpu"},
}


def write_config(folder, **keys):
    """JSON is YAML. `source` may be a table, which is then saved as Parquet, or a path."""
    folder.mkdir(exist_ok=True, parents=True)
    source = keys.pop("source", "data.parquet")
    if hasattr(source, "schema"):
        pq.write_table(source, folder / "data.parquet")
        source = "data.parquet"
    source = source if isinstance(source, dict) else {"path": str(source)}
    defaults = {"source": source, "label": "y", "numeric": ["x"], "split": {"column": "split"}, "output": "out"}
    (folder / "config.yaml").write_text(json.dumps(defaults | keys))
    return folder / "config.yaml"


def run_job(name, config, *overrides, **arguments):
    """A job in this process, on the tests' Spark session."""
    return jobs.run_job(name, config, overrides, **arguments)


def command(*arguments, **options):
    return subprocess.run([BIN / "fieldwise", *map(str, arguments)], capture_output=True, text=True, **options)


def cases(by_name, quick):
    """Named cases for `parametrize`, of which `make test` runs only those that `quick` names."""
    assert set(quick) <= set(by_name)
    return [
        pytest.param(case, id=name, marks=[] if name in quick else pytest.mark.slow) for name, case in by_name.items()
    ]


def by_split(rows):
    return {split: rows.filter(pc.field("split") == split) for split in SPLITS}


def read_delta(table):
    """Through the `deltalake` package, which shares no code with Spark."""
    from deltalake import DeltaTable  # which a GPU host may lack

    rows = DeltaTable(str(table)).to_pyarrow_table(engine="datafusion")
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return rows.cast(pa.schema([(field.name, plain.get(field.type, field.type)) for field in rows.schema]))


def packed_rows(table, split):
    shards = Shards.open(table)
    parts = [read_row_group(group) for group in shards.row_groups(split)]
    return np.concatenate([np.empty((0, shards.layout.words), np.int32), *parts])


def raw_values(table, split):
    """The first numeric field of a split, in raw units."""
    shards = Shards.open(table)
    center = next(iter(shards.statistics.numeric.values())).center
    return packed_rows(table, split).view(np.float32)[:, shards.layout.spans[INPUTS].start].astype(np.float64) + center


def snapshot_of(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}
