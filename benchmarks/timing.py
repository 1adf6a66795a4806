"""Time contenders in turn, and print the comparison."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

FIGURE = "Figure: "


def size_arguments(
    description: str | None, rows: int = 1_000_000, fields: int = 256, rounds: int = 3
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", type=int, default=rows)
    parser.add_argument("--fields", type=int, default=fields)
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """Each one's seconds and last result. They alternate, after a round that is not counted, to share the noise."""
    seconds = {name: [] for name in contenders}
    results = {}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            started = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - started)
    return {name: times[1:] for name, times in seconds.items()}, results


def print_table(title: str, seconds: Mapping[str, list[float]], peers: list[str], rows: int) -> None:
    """Ratios are to the fastest of `peers`."""
    best = min(median(seconds[name]) for name in peers)
    unit, factor = ("Seconds", 1) if best > 1 else ("Milliseconds", 1000)
    lines = [
        [
            name,
            f"{factor * median(times):.2f} ({factor * min(times):.2f} to {factor * max(times):.2f})",
            f"{rows / median(times):,.0f}",
            f"{best / median(times):.2f}x",
        ]
        for name, times in seconds.items()
    ]
    print_lines(title, ["Method", f"{unit}, median (range)", "Rows a second", "Against the best peer"], lines)


def print_lines(title: str, heads: list[str], lines: list[list[str]]) -> None:
    print(f"\n{title}\n{hardware()}\n")
    for cells in (heads, ["---"] * len(heads), *lines):
        print("|", " | ".join(cells), "|", flush=True)


def print_figure(work: str, measured: str, target: str = "") -> None:
    """A line for the table that `make check-gpu` ends with."""
    print(FIGURE + " | ".join([work, measured, target, hardware()]), flush=True)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    torch = sys.modules.get("torch")
    gpu = f", and one {torch.cuda.get_device_name()}" if torch and torch.cuda.is_initialized() else ""
    return f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}{gpu}"
