"""Put a table through a bundle, for its scores or for what preprocessing makes of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Self

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from fieldwise.data.columns import Column, require_columns
from fieldwise.errors import InputError, did_you_mean, listing
from fieldwise.serving.bundle import Bundle
from fieldwise.serving.scorer import Scorer
from fieldwise.stats.views import ID, NUMERIC_VIEWS, SCORE, column_name, view_columns, view_fields
from pipelines.spark.scan import Batches, Table
from pipelines.spark.session import quoted

EMBEDDING = "embedding"
OUTPUT_CELLS = 1 << 22  # in one batch to Spark


@dataclass(frozen=True)
class BundleOnWorkers:
    """A bundle by reference, small enough to send with every task."""

    folder: str
    id: str

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        return cls(bundle.folder, bundle.id)

    def load(self) -> Scorer:
        return _load(self.folder, self.id)


@dataclass(frozen=True)
class Outputs:
    """New columns, and how a bundle gives them for some rows."""

    fields: Sequence[pa.Field]
    compute: Callable[[Scorer, pa.Table], list[Column]]


SCORES = Outputs([pa.field(SCORE, pa.float64())], lambda scorer, rows: [pa.array(scorer.predict(rows))])


def view_outputs(bundle: Bundle, views: Sequence[str]) -> Outputs:
    known = [*NUMERIC_VIEWS, ID, EMBEDDING]
    if unknown := [view for view in views if view not in known]:
        raise InputError(f"--as {unknown[0]!r} is unknown. {did_you_mean(unknown[0], known)}")
    embedded = bundle.description["embeddings"] if EMBEDDING in views else []
    fields = list(view_fields(bundle.statistics, views).values())
    fields += [pa.field(column_name(name, EMBEDDING), pa.list_(pa.float32())) for name in embedded]
    if not fields:
        raise InputError(f"The model has no field that {listing(views)} applies to. Choose another --as.")

    def compute(scorer: Scorer, rows: pa.Table) -> list[Column]:
        columns = view_columns(scorer.statistics, dict(zip(rows.column_names, rows.columns, strict=True)), views)
        if embedded:
            vectors = scorer.run(rows, ["embeddings"])[0].transpose(1, 0, 2)
            columns += [pa.FixedSizeListArray.from_arrays(own.ravel(), own.shape[1]) for own in vectors]
        return columns

    return Outputs(fields, compute)


def add_outputs(table: Table, name: str, bundle: Bundle, key: Sequence[str], outputs: Outputs) -> DataFrame:
    """The key (with no key, every input column) and the outputs."""
    statistics, kept, shared = bundle.statistics, list(key or table.columns), BundleOnWorkers.of(bundle)
    columns = [*statistics.fields, *kept]
    require_columns(dict.fromkeys(columns), table.columns, name)
    new = {field.name.lower() for field in outputs.fields}
    if taken := [column for column in kept if column.lower() in new]:
        raise InputError(f"{name} has a column {taken[0]!r} already. Rename it, or set a `key` without it.")
    # A key stays as written even if it is also a numeric field.
    scan = table.scan(columns, set(statistics.numeric) - set(key))
    schema = pa.schema([*(scan.schema.field(column) for column in kept), *outputs.fields])
    width = sum(bundle.description["dim"] if pa.types.is_list(field.type) else 1 for field in outputs.fields)
    step = max(OUTPUT_CELLS // (width + len(kept)), 256)

    def compute(_: int, blocks: Iterator[pa.Table]) -> Batches:
        for part in (block.slice(start, step) for block in blocks for start in range(0, len(block), step)):
            new = outputs.compute(shared.load(), part)
            yield from pa.table([*part.select(kept).columns, *new], schema.names).cast(schema).to_batches()

    return scan.map(compute, schema)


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
