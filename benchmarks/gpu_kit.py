"""Pack what `make check-gpu` needs on a host without Java or a network: a few wheels, and santander's shards.

The shards hold rows of a table that may not be redistributed, so a kit stays out of version control.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc

from benchmarks.check_gpu import LIBRARIES, ROOT, SHARDS_ARCHIVE, WHEELS
from benchmarks.local_shards import write_local_shards
from benchmarks.real_data import DATASETS
from fieldwise.data.split import SPLITS

PYTHONS = ("3.12", "3.13", "3.14")  # GPU images bring their own Python, which is often older than ours
PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
MOST_BYTES = 40_000_000


def download_wheels(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    options = ["--no-deps", "--only-binary=:all:", f"--constraint={ROOT / 'constraints.txt'}", f"--dest={folder}"]
    options += [f"--platform={platform}" for platform in PLATFORMS]
    for python in PYTHONS:
        subprocess.run([*pip, *options, f"--python-version={python}", *LIBRARIES], check=True)


def pack_shards(archive: Path) -> None:
    dataset = DATASETS["santander"]
    rows, numeric, _ = dataset.read()
    with tempfile.TemporaryDirectory() as folder:
        splits = {split: rows.filter(pc.field("split") == split) for split in SPLITS}
        write_local_shards(folder, splits, dataset.label, numeric)
        shutil.make_archive(str(archive).removesuffix(".tar.gz"), "gztar", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    kit = parser.parse_args().kit
    if not os.environ.get("FIELDWISE_DATA"):
        raise SystemExit("The kit is made from santander.csv.gz. Name its folder in FIELDWISE_DATA.")
    shutil.rmtree(kit / WHEELS, ignore_errors=True)
    download_wheels(kit / WHEELS)
    pack_shards(kit / SHARDS_ARCHIVE)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    print(f"{kit} holds {size / 1e6:.1f} MB. Copy it with the checkout, and run `make check-gpu` on the GPU host.")
    if size > MOST_BYTES:
        raise SystemExit(f"A kit should stay under {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
