"""Each command as a user runs it, start-up included: its seconds, and the peak memory of its largest process.

The synthetic inputs grow in rows and in fields, and include CSV and a field with millions of distinct values.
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
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.synthetic import write_click_log
from benchmarks.timing import print_lines

FIELDWISE = Path(sys.executable).with_name("fieldwise")
INPUTS = {
    "small": (200_000, 256),
    "long": (2_000_000, 256),
    "wide": (200_000, 2000),
    "csv": (200_000, 256),
    "ids": (6_000_000, 4),
}
JOBS = ("stats", "shards", "train", "export", "run", "score")  # after the others, `run` only audits and publishes


def measure(*arguments: object) -> str:
    started, peaks = time.perf_counter(), {"java": 0, "python": 0}
    with psutil.Popen([FIELDWISE, *map(str, arguments)], stdout=subprocess.DEVNULL) as command:
        while command.poll() is None:
            with suppress(psutil.Error, FileNotFoundError, IndexError):
                for process in (command, *command.children(recursive=True)):
                    kind = "java" if process.name() == "java" else "python"
                    high_water = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    peaks[kind] = max(peaks[kind], int(high_water) * 1024)
            time.sleep(0.02 if time.perf_counter() < started + 1 else 0.25)
    if command.returncode:
        raise SystemExit(f"fieldwise {arguments[0]} failed")
    memory = " / ".join(f"{peaks[kind] / 1e9:.1f}" for kind in ("python", "java") if peaks[kind])
    return f"{time.perf_counter() - started:.1f} s, {memory} GB"


def write_input(kind: str, folder: Path) -> dict[str, object]:
    rows, fields = INPUTS[kind]
    write_click_log(folder, rows, fields, files=max(2, rows * fields // 32_000_000))
    for file in sorted(folder.iterdir()):
        if kind == "csv":
            csv.write_csv(pq.read_table(file), file.with_suffix(".csv"))
            file.unlink()
        if kind == "ids":
            part = pq.read_table(file)
            items = np.random.default_rng(part["request_id"][0].as_py()).integers(0, 4_000_000, len(part))
            pq.write_table(part.append_column("item", pc.binary_join_element_wise("i", items.astype(str), "")), file)
    ids = {"categorical": ["item"], "statistics": {"min_count": 1, "max_size": 10_000_000}} if kind == "ids" else {}
    roles = {"label": "clicked", "key": ["request_id"], "numeric": ["n*"], "split": {"column": "split"}}
    return {"source": {"path": str(folder)}, "output": "out", "train": {"epochs": 1}, **roles, **ids}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", default=list(INPUTS), choices=list(INPUTS))
    lines = []
    for kind in parser.parse_args().inputs:
        with tempfile.TemporaryDirectory() as scratch:
            config, log = Path(scratch, "config.yaml"), Path(scratch, "log")
            config.write_text(json.dumps(write_input(kind, log)))
            scoring = ("--input", log, "--output", Path(scratch, "scores"))
            cells = [measure(job, config, *scoring * (job == "score")) for job in JOBS]
        lines.append([f"{kind}: {INPUTS[kind][0]:,} x {INPUTS[kind][1]:,}", *cells])
        print(*lines[-1], sep=" | ", file=sys.stderr)
    print_lines("Seconds, and peak memory in Python / in Java", ["Input", *(f"`{job}`" for job in JOBS)], lines)
    print("fieldwise --help:", measure("--help"))


if __name__ == "__main__":
    main()
