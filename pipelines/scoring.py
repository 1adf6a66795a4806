"""Score a table with a bundle."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import compress

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from fieldwise.bundle import Bundle
from fieldwise.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.scorer import Scorer
from pipelines.scan import Batches, Table
from pipelines.session import quoted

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


@contextmanager
def with_whole_numbers(scores: DataFrame) -> Iterator[DataFrame]:
    """For CSV input, where all is text: a column becomes integers if that changes no value, as it would "007"."""
    text = {field.name: F.col(quoted(field.name)) for field in scores.schema if field.dataType == StringType()}
    try:
        checks = (F.bool_and(column.rlike(r"\A(0|-?[1-9][0-9]{0,17})\z")) for column in text.values())
        is_whole = scores.persist(StorageLevel.DISK_ONLY).agg(F.count("*"), *checks).collect()[0][1:]
        yield scores.withColumns({name: text[name].cast("long") for name in compress(text, is_whole)})
    finally:
        scores.unpersist()


@lru_cache(maxsize=1)
def _load(folder: str, bundle_id: str) -> Scorer:
    """Once for each Python worker. Spark runs a worker on every core, so each gets one thread."""
    bundle = Bundle.read(folder)
    if bundle.id != bundle_id:
        raise InputError(f"The bundle {folder} was replaced while it was in use. Run the job again.")
    return Scorer(bundle, threads=1)
