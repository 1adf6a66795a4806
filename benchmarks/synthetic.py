"""Seeded, synthetic click logs with as many fields as a test or benchmark needs."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

KINDS = ("normal", "heavy_tailed", "counts", "mostly_zero", "often_missing")
INFORMATIVE_FIELDS = 8


def click_log(
    rows: int, numeric: int, categorical: int = 0, seed: int = 0, first_id: int = 0, kinds: Sequence[str] = KINDS
) -> pa.Table:
    """Float32 fields `n0`... of the given kinds in turn, text fields `c0`..., and a label that depends on both."""
    generator = np.random.default_rng([seed, first_id])
    logit = np.full(rows, -2.0)
    columns = {}
    for index in range(numeric):
        latent = generator.standard_normal(rows, np.float32)
        columns[f"n{index}"] = pa.array(_shape(latent, kinds[index % len(kinds)], generator), from_pandas=True)
        if index < INFORMATIVE_FIELDS:
            logit += np.sin(2 * latent) if index % 2 else 0.6 * latent
    for index in range(categorical):
        ranks = generator.zipf(1.3, rows) % 10 ** (1 + index % 5)
        columns[f"c{index}"] = pa.array(np.char.add("v", ranks.astype(str)))
        if index < INFORMATIVE_FIELDS:
            logit += 0.5 * np.cos(ranks)
    return pa.table(
        {
            "request_id": np.arange(first_id, first_id + rows),
            "user_id": generator.integers(0, max(rows // 20, 1), rows),
            "ts": np.datetime64("2026-01-01", "us") + generator.integers(0, 10 * 86_400, rows) * 1_000_000,
            "split": generator.choice(["train", "valid", "test"], rows, p=[0.8, 0.1, 0.1]),
            "clicked": (generator.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int32),
            **columns,
        }
    )


def _shape(latent: np.ndarray, kind: str, generator: np.random.Generator) -> np.ndarray:
    if kind == "heavy_tailed":
        return np.exp(2 * latent)
    if kind == "counts":
        return np.floor(np.exp(latent + 1))
    if kind == "mostly_zero":
        return np.maximum(latent - np.float32(1.28), 0)
    if kind == "often_missing":
        return np.where(generator.random(len(latent)) < 0.3, np.float32(np.nan), 100 + 15 * latent)
    return latent


def write_click_log(folder: Path, rows: int, numeric: int, categorical: int = 0, files: int = 8, **options) -> None:
    folder.mkdir(parents=True)
    bounds = np.linspace(0, rows, files + 1).astype(int).tolist()
    for number, (start, stop) in enumerate(pairwise(bounds)):
        part = click_log(stop - start, numeric, categorical, first_id=start, **options)
        pq.write_table(part, folder / f"part-{number:05}.parquet")
