"""Each command as a user runs it, start-up included: its seconds, and the peak memory of its largest process.

The synthetic inputs grow in rows and in fields, and include CSV and a field with millions of distinct values.
Two more try the stated limits, and are meant for `--master 'local-cluster[2,1,1024]'`, whose executors are processes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.synthetic import write_click_log
from benchmarks.timing import print_lines

FIELDWISE = Path(sys.executable).with_name("fieldwise")
# The rows and the numeric fields of each input.
INPUTS = {
    "small": (200_000, 256),
    "long": (2_000_000, 256),
    "wide": (200_000, 2000),
    "csv": (200_000, 256),
    "ids": (6_000_000, 4),
}
AT_THE_LIMITS = {"widest": (20_000, 10_000), "vocabularies": (400_000, 4)}
SIZES = INPUTS | AT_THE_LIMITS
VOCABULARIES = 40
VOCABULARY_SIZE = 100_000
JOBS = ("stats", "shards", "train", "export", "run", "score")  # after the others, `run` only audits and publishes


def peak_bytes(process: psutil.Process) -> int:
    """Return the most memory that the process has held so far."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    kilobytes = status.split("VmHWM:")[1].split()[0]
    return int(kilobytes) * 1024


def measure(*arguments: object) -> str:
    """Run a command, and describe its seconds and its peak memory."""
    started = time.perf_counter()
    peaks = {"java": 0, "python": 0}
    with psutil.Popen([FIELDWISE, *map(str, arguments)], stdout=subprocess.DEVNULL) as command:
        while command.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):  # a process may end while it is read
                for process in (command, *command.children(recursive=True)):
                    kind = "java" if process.name() == "java" else "python"
                    peaks[kind] = max(peaks[kind], peak_bytes(process))
            time.sleep(0.02 if time.perf_counter() < started + 1 else 0.25)
    if command.returncode:
        raise SystemExit(f"fieldwise {arguments[0]} failed")
    memory = " / ".join(f"{peaks[kind] / 1e9:.1f}" for kind in ("python", "java") if peaks[kind])
    return f"{time.perf_counter() - started:.1f} s, {memory} GB"


def with_long_ids(rows: pa.Table) -> pa.Table:
    """Add categorical fields, each of whose ids has 32 characters and occurs in several rows."""
    for field in range(VOCABULARIES):
        random = np.random.default_rng(field)
        ids = pa.array([random.bytes(16).hex() for _ in range(VOCABULARY_SIZE)])
        rows = rows.append_column(f"item{field}", ids.take(random.permutation(len(rows)) % VOCABULARY_SIZE))
    return rows


def write_input(kind: str, folder: Path) -> dict[str, object]:
    """Write one of the inputs, and return a config for it."""
    rows, fields = SIZES[kind]
    write_click_log(folder, rows, fields, files=max(2, rows * fields // 32_000_000))
    for file in sorted(folder.iterdir()):
        if kind == "csv":
            csv.write_csv(pq.read_table(file), file.with_suffix(".csv"))
            file.unlink()
        if kind == "ids":
            part = pq.read_table(file)
            items = np.random.default_rng(part["request_id"][0].as_py()).integers(0, 4_000_000, len(part))
            pq.write_table(part.append_column("item", pc.binary_join_element_wise("i", items.astype(str), "")), file)
        if kind == "vocabularies":
            pq.write_table(with_long_ids(pq.read_table(file)), file)
    every_id = {"categorical": ["item*"], "statistics": {"min_count": 1, "max_size": 10_000_000}}
    ids = every_id if kind in ("ids", "vocabularies") else {}
    roles = {"label": "clicked", "key": ["request_id"], "numeric": ["n*"], "split": {"column": "split"}}
    return {"source": {"path": str(folder)}, "output": "out", "train": {"epochs": 1}, **roles, **ids}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", default=list(INPUTS), choices=list(SIZES))
    parser.add_argument("--master", default="local[*]")
    arguments = parser.parse_args()
    lines = []
    for kind in arguments.inputs:
        with tempfile.TemporaryDirectory() as scratch:
            config = Path(scratch, "config.yaml")
            log = Path(scratch, "log")
            config.write_text(json.dumps(write_input(kind, log) | {"spark": {"master": arguments.master}}))
            options = {"score": ["--input", log, "--output", Path(scratch, "scores")]}
            cells = [measure(job, config, *options.get(job, [])) for job in JOBS]
        rows, fields = SIZES[kind]
        lines.append([f"{kind}: {rows:,} x {fields:,}", *cells])
        print(*lines[-1], sep=" | ", file=sys.stderr)
    print_lines("Seconds, and peak memory in Python / in Java", ["Input", *(f"`{job}`" for job in JOBS)], lines)
    print("fieldwise --help:", measure("--help"))


if __name__ == "__main__":
    main()
