"""Score a table with a bundle."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa
from pyspark.sql import DataFrame

from fieldwise.bundle import Bundle
from fieldwise.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.scorer import Scorer
from pipelines.scan import Batches, Table

SCORE = "score"


def score_rows(table: Table, name: str, bundle: Bundle, key: Sequence[str]) -> DataFrame:
    """The key (with no key, every input column) and `score`."""
    statistics, kept = bundle.statistics, list(key or table.columns)
    columns = [*statistics.numeric, *statistics.categorical, *kept]
    require_columns(dict.fromkeys(columns), table.columns, name)
    if any(column.lower() == SCORE for column in kept):
        raise InputError(f"{name} has a column {SCORE!r} already. Rename it, or set a `key` without it.")
    # A key stays as written even if it is also a numeric field.
    scan = table.scan(columns, set(statistics.numeric) - set(key))
    schema = pa.schema([*(scan.schema.field(column) for column in kept), (SCORE, pa.float64())])
    folder, checksum = bundle.folder, bundle.id

    def score(_: int, blocks: Iterator[pa.Table]) -> Batches:
        scorer = _load(folder, checksum)
        for block in blocks:
            yield from block.select(kept).append_column(SCORE, [scorer.predict(block)]).to_batches(10_000)

    return scan.map(score, schema)


@lru_cache(maxsize=1)
def _load(folder: str, bundle_id: str) -> Scorer:
    """Once for each Python worker. Spark runs a worker on every core, so each gets one thread."""
    bundle = Bundle.read(folder)
    if bundle.id != bundle_id:
        raise InputError(f"The bundle {folder} was replaced while it was in use. Run the job again.")
    return Scorer(bundle, threads=1)
