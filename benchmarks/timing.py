"""Time contenders in turn, and print the comparison."""

import argparse
import os
import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any


def size_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--fields", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """Each one's seconds and last result. They alternate, after a round that is not counted, to share the noise."""
    seconds, results = {name: [] for name in contenders}, {}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            started = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - started)
    return {name: own[1:] for name, own in seconds.items()}, results


def print_table(title: str, seconds: Mapping[str, list[float]], peers: list[str], rows: int) -> None:
    """Ratios are to the fastest of `peers`."""
    best = min(median(seconds[name]) for name in peers)
    print(f"\n{title}\n{hardware()}\n")
    print("| Method | Seconds, median (range) | Million rows/s | Against the best peer |\n| --- | --- | --- | --- |")
    for name, own in seconds.items():
        middle, spread = median(own), f"{min(own):.2f} to {max(own):.2f}"
        print(f"| {name} | {middle:.2f} ({spread}) | {rows / middle / 1e6:.2f} | {best / middle:.1f}x |")


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"
