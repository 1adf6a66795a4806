"""Synthetic fields with the faults of real ones."""

import numpy as np
import torch

from fieldwise import Statistics


def dirty_rows(rows, seed=0):
    random = np.random.default_rng(seed)
    return {
        "normal": random.normal(size=rows),
        "gaps": np.where(random.random(rows) < 0.3, np.nan, random.lognormal(size=rows)),
        "mostly_zero": np.maximum(random.normal(size=rows) - 1.5, 0),
        "flag": random.random(rows) < 0.05,
        "outlier": np.where(np.arange(rows) == 7, 9999999999, random.integers(0, 6, rows)),
        "time": 1.7e9 + random.integers(0, 50, rows),
        "constant": np.full(rows, 7),
        "empty": np.full(rows, np.nan),
        "colour": random.choice(["red", "green", "", "7"], rows),
        "user": random.integers(0, 10**12, rows),
        "y": random.random(rows) < 0.3,
    }


def hostile_rows():
    return dirty_rows(7) | dict.fromkeys(
        DIRTY_STATS.numeric, np.array([np.nan, np.inf, -1e300, 1e300, 0, -1e9, 1e-300])
    )


DIRTY_STATS = Statistics.fit(
    dirty_rows(2000, seed=1), numeric=["*"], categorical=["colour", "user"], label="y", hash={"user": 50}
)


def shaken(module, by=0.1):
    """With weights well away from their small start, so that a fault shows in the output."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += (
                by * torch.randn_like(parameter) * (1 if parameter.std(correction=0) < 0.01 else parameter.std())
            )
    return module
