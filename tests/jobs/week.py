"""Synthetic days of clicks, for the tests of nightly runs."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import write_deltalake

from fieldwise.errors import GateError, NotReadyError
from fieldwise.store.manifests import read_manifest
from jobs.nightly.summaries import DayManifest
from tests.helpers import run_job

ROWS = 1500
SETTINGS = {
    "source": "clicks",
    "numeric": ["price", "age"],
    "categorical": ["shop"],
    "split": {},
    "window": {"time": "ts", "days": 3, "zone": "America/New_York"},
    "model": {"encoder": {"name": "knots", "bins": 8}, "backbone": {"name": "dnn", "hidden": [8]}, "dim": 4},
    "train": {"epochs": 2, "batch_size": 128, "learning_rate": 0.01, "device": "cpu"},
}


def day_of_clicks(day, rows=ROWS, shops="aabbc", price_unit=1):
    """March 2026, in New York. Its clocks go forward on the 8th, so 05:00 to 04:00 UTC is always within the day."""
    random = np.random.default_rng([day, rows])
    price = random.lognormal(3, 0.5, rows)
    age = random.normal(size=rows)
    rating = random.normal(size=rows)
    shop = random.choice(list(shops), rows)
    logit = 2 * (3 - np.log(price)) + age + rating + (shop == "a") - 1
    times = np.datetime64(f"2026-03-{day:02}T05", "us") + random.integers(0, 23 * 3600, rows) * 1_000_000
    columns = {"ts": pa.array(times, pa.timestamp("us", "UTC")), "price": price * price_unit, "age": age}
    return pa.table(columns | {"rating": rating, "shop": shop, "y": random.random(rows) < 1 / (1 + np.exp(-logit))})


def on_day(rows, day):
    return rows.filter(pc.equal(pc.day(rows["ts"].cast(pa.timestamp("us", "America/New_York"))), day))


class Week:
    """A Delta table to which days are added, and the nightly runs on it."""

    def __init__(self, folder):
        self.config = folder / "config.yaml"
        self.source = folder / "clicks"
        self.output = folder / "out"
        self.nights = {}

    def land(self, day, **options):
        write_deltalake(self.source, day_of_clicks(day, **options), mode="append")

    def night(self, day, *overrides, **arguments):
        """The run on the morning after `day`, and what it did."""
        before = set(self.output.glob("days/*"))
        try:
            result = run_job("run", self.config, *overrides, date=date(2026, 3, day + 1), **arguments)
        except (GateError, NotReadyError) as error:
            result = error.report().to_document()
        summaries = set(self.output.glob("days/*")) - before
        scanned = sorted(read_manifest(str(folder), DayManifest).day.day for folder in summaries)
        return result | {"scanned": scanned, "current": run_job("status", self.config)["current"]}
