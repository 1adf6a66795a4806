"""Nightly runs with the default gates: how many healthy nights publish, and whether planted faults are stopped.

The synthetic days have weekday effects, and ads and users that live about a month. With FIELDWISE_DATA set, the real
days of kuairand follow. The model is small, so that a month takes minutes.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.timing import print_lines
from fieldwise.config.settings import SparkSettings
from fieldwise.errors import GateError
from jobs import run_job
from pipelines.spark.session import start_spark

FIRST_DAY = date(2026, 1, 5)  # a Monday
FIRST_TRAIN_DAYS = 3
WEEKDAY_LOG_ODDS = (0.0, -0.05, -0.05, 0.0, 0.1, 0.3, 0.25)
WEEKDAY_TRAFFIC = (1.0, 1.0, 1.0, 1.0, 0.9, 0.75, 0.8)
MODEL = {"backbone": {"name": "dnn", "hidden": [32]}, "dim": 8}
SYNTHETIC = {
    "label": "clicked",
    "key": ["request_id"],
    "numeric": ["price", "quality"],
    "categorical": ["ad", "user", "device"],
    "statistics": {"hash": {"user": 1000}},
    "window": {"time": "day", "days": 7},
}


def living_ids(kind: int, slots: int, day: int, rows: int, seed: int) -> np.ndarray:
    """Draw a day's ids. Each slot holds one id after another, for 20 to 40 days each, and some are far more popular."""
    fixed = np.random.default_rng([seed, kind])
    lives = fixed.integers(20, 41, slots)
    generations = (day + fixed.integers(0, lives)) // lives
    ids = generations * slots + np.arange(slots)
    popularity = fixed.lognormal(0, 1, 100 * slots)[ids]
    return np.random.default_rng([seed, kind, day]).choice(ids, rows, p=popularity / popularity.sum())


def synthetic_day(number: int, rows: int, seed: int = 0) -> pa.Table:
    """Return a day's rows, of which about 10% are clicked."""
    day = FIRST_DAY + timedelta(number)
    random = np.random.default_rng([seed, 0, number])
    rows = round(rows * WEEKDAY_TRAFFIC[day.weekday()])
    ads = living_ids(1, 200, number, rows, seed)
    users = living_ids(2, 3000, number, rows, seed)
    price = random.lognormal(3, 0.5, rows)
    quality = random.normal(size=rows)
    device = random.choice(["phone", "desktop", "tablet"], rows, p=[0.6, 0.3, 0.1])
    day_effect = WEEKDAY_LOG_ODDS[day.weekday()] + random.normal(0, 0.04)
    log_odds = day_effect + 0.7 * quality - np.log(price) + 0.6 * np.sin(ads) + 0.3 * (device == "phone") + 0.15
    return pa.table(
        {
            "request_id": number * 10**9 + np.arange(rows),
            "day": pa.repeat(day, rows),
            "price": price,
            "quality": quality,
            "ad": np.char.add("ad", ads.astype(str)),
            "user": np.char.add("user", users.astype(str)),
            "device": device,
            "clicked": random.random(rows) < 1 / (1 + np.exp(-log_odds)),
        }
    )


def _with_labels(change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Callable[[pa.Table], pa.Table]:
    """Return a fault that changes the labels. `change` gets them, and a uniform random number for each."""

    def plant(rows: pa.Table) -> pa.Table:
        labels = change(rows["clicked"].to_numpy(), np.random.default_rng(0).random(len(rows)))
        return rows.drop_columns("clicked").append_column("clicked", [labels])

    return plant


def _respelt(name: str) -> Callable[[pa.Table], pa.Table]:
    return lambda rows: rows.drop_columns(name).append_column(name, pc.utf8_upper(rows[name]))


FAULTS = {
    "3 clicks are left": _with_labels(lambda labels, _: labels & (labels.cumsum() <= 3)),
    "The label is inverted": _with_labels(lambda labels, _: ~labels),
    "Half of the clicks are lost": _with_labels(lambda labels, draws: labels & (draws < 0.5)),
    "Ten times the clicks": _with_labels(lambda labels, draws: labels | (draws < 9 * labels.sum() / (~labels).sum())),
    "Every row twice": lambda rows: pa.concat_tables([rows, rows]),
    "All ads are spelt anew": _respelt("ad"),
    "All users (hashed) are spelt anew": _respelt("user"),
}


@dataclass(frozen=True)
class Project:
    """A config, its source of one file a day, and its `output`."""

    folder: Path

    @classmethod
    def create(cls, folder: Path, settings: dict) -> "Project":
        (folder / "days").mkdir(parents=True)
        shared = {"source": {"path": "days"}, "output": "out", "model": MODEL, "train": {"device": "cpu"}}
        (folder / "config.yaml").write_text(json.dumps(shared | settings))
        return cls(folder)

    def land(self, day: date, rows: pa.Table) -> None:
        pq.write_table(rows, self.folder / "days" / f"{day}.parquet")

    def night(self, day: date, name: str = "") -> list[str]:
        """Run on the morning after `day`, with no flag. Returns the gates that stopped it."""
        try:
            result = run_job("run", self.folder / "config.yaml", date=day + timedelta(1))
        except GateError as refusal:
            result = refusal.report().to_document()
        assert result["published"] != bool(result["failed_gates"])
        auc = f"AUC {result['metrics']['valid']['auc']:.4f}" if "metrics" in result else "not trained"
        print(f"{day:%a %Y-%m-%d} {name or 'as it is'}: {auc}; {result['causes'] or 'published'}", flush=True)
        return result["failed_gates"]


def summary(name: str, nights: list[list[str]]) -> list[str]:
    """Return a line of the table. `nights` holds the gates that stopped each night."""
    gates = sorted({gate for night in nights for gate in night})
    published = [night for night in nights if not night]
    return [name, str(len(nights)), str(len(published)), ", ".join(gates)]


def synthetic_nights(folder: Path, nights: int, rows: int, seed: int, fault_nights: list[int]) -> list[list[str]]:
    """A fault lies in a day until its night has run. The day is then corrected, and the night runs again."""
    project = Project.create(folder, SYNTHETIC)
    healthy = []
    planted = {name: [] for name in FAULTS}
    for number in range(FIRST_TRAIN_DAYS + nights):
        day = FIRST_DAY + timedelta(number)
        sound = synthetic_day(number, rows, seed)
        if number - FIRST_TRAIN_DAYS + 1 in fault_nights:
            for name, plant in FAULTS.items():
                project.land(day, plant(sound).select(sound.column_names))
                planted[name].append(project.night(day, name))
        project.land(day, sound)
        if number >= FIRST_TRAIN_DAYS:
            healthy.append(project.night(day))
    return [summary("Synthetic, healthy", healthy), *(summary(name, stops) for name, stops in planted.items())]


def kuairand_nights(folder: Path) -> list[list[str]]:
    """Run on the flat columns of kuairand, by the days of its time zone. Its short first day is left out."""
    rows = pq.read_table(Path(os.environ["FIELDWISE_DATA"], "kuairand.parquet")).flatten().flatten()
    numeric = ["hour", "user.*_user_num", "user.register_days", "video.duration_ms", "video.stats.*"]
    settings = {
        "label": "is_click",
        "key": ["row_id"],
        "numeric": numeric,
        "categorical": ["user_id", "video_id", "tab", "user.*", "video.*"],
        "window": {"time": "ts", "days": 7, "zone": "Asia/Shanghai"},
    }
    project = Project.create(folder, settings)
    rows = rows.select([field.name for field in rows.schema if not pa.types.is_nested(field.type)])
    days = pc.local_timestamp(rows["ts"].cast(pa.timestamp("ms", "Asia/Shanghai"))).cast(pa.date32())
    nights = []
    for number, day in enumerate(sorted(set(days.to_pylist()))[1:]):
        project.land(day, rows.filter(pc.equal(days, day)))
        if number >= FIRST_TRAIN_DAYS:
            nights.append(project.night(day))
    return [summary("kuairand, real", nights)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--rows", type=int, default=5000, help="On a weekday.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fault-nights", type=int, nargs="*", default=[2, 10, 27], help="Counted from 1.")
    arguments = parser.parse_args()
    spark = start_spark(SparkSettings(master="local[2]"))
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        if arguments.nights:
            lines += synthetic_nights(Path(folder, "synthetic"), **vars(arguments))
        if os.environ.get("FIELDWISE_DATA"):
            lines += kuairand_nights(Path(folder, "kuairand"))
    spark.stop()
    print_lines("Nightly runs", ["Days", "Nights", "Published", "Stopped by"], lines)


if __name__ == "__main__":
    main()
