"""Put a table through a bundle, for its scores or for what its preprocessing makes of each field."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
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
from fieldwise.stats.views import SCORE, VIEWS, column_name, view_columns, view_fields
from pipelines.spark.quoting import quoted
from pipelines.spark.scan import Batches, Table

EMBEDDING = "embedding"  # the one view that comes from the model, and not from a kind of field

# A batch that a task hands back to Spark has about this many cells, but at least this many rows.
BATCH_CELLS = 1 << 22
MIN_BATCH_ROWS = 256

_PLAIN_INTEGER = r"\A(0|-?[1-9][0-9]{0,17})\z"  # it fits an int64, and converts back to the same text


@dataclass(frozen=True)
class BundleOnWorkers:
    """A reference to a bundle, which is small enough to send with every task."""

    folder: str
    id: str

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        return cls(bundle.folder, bundle.id)

    def load(self) -> Scorer:
        """Return the bundle's scorer. Each Python worker reads the bundle only once."""
        return _load_scorer(self.folder, self.id)


@lru_cache(maxsize=1)
def _load_scorer(folder: str, bundle_id: str) -> Scorer:
    bundle = Bundle.read(folder)
    if bundle.id != bundle_id:
        raise InputError(f"The bundle {folder} was replaced while it was in use. Run the job again.")
    return Scorer(bundle, threads=1)  # Spark already runs a worker on every core


@dataclass(frozen=True)
class Outputs:
    """Some new columns, and the function that computes them for some rows."""

    fields: Sequence[pa.Field]
    compute: Callable[[Scorer, pa.Table], list[Column]]


def _compute_scores(scorer: Scorer, rows: pa.Table) -> list[Column]:
    return [pa.array(scorer.predict(rows))]


SCORES = Outputs([pa.field(SCORE, pa.float64())], _compute_scores)


def view_outputs(bundle: Bundle, views: Sequence[str]) -> Outputs:
    """Return a column for each of these views and each field that has that view."""
    known_views = [*VIEWS, EMBEDDING]
    for view in views:
        if view not in known_views:
            raise InputError(f"--as {view!r} is unknown. {did_you_mean(view, known_views)}")
    embedded = bundle.manifest.embeddings if EMBEDDING in views else []
    fields = list(view_fields(bundle.statistics, views).values())
    fields += [pa.field(column_name(name, EMBEDDING), pa.list_(pa.float32())) for name in embedded]
    if not fields:
        raise InputError(f"The model has no field that {listing(views)} applies to. Choose another --as.")

    def compute(scorer: Scorer, rows: pa.Table) -> list[Column]:
        raw_columns = dict(zip(rows.column_names, rows.columns, strict=True))
        columns = view_columns(scorer.statistics, raw_columns, views)
        if embedded:
            columns += _embedding_columns(scorer, rows)
        return columns

    return Outputs(fields, compute)


def _embedding_columns(scorer: Scorer, rows: pa.Table) -> list[Column]:
    (embeddings,) = scorer.run(rows, ["embeddings"])
    _, field_count, dim = embeddings.shape
    return [pa.FixedSizeListArray.from_arrays(embeddings[:, index].ravel(), dim) for index in range(field_count)]


def add_outputs(table: Table, name: str, bundle: Bundle, key: Sequence[str], outputs: Outputs) -> DataFrame:
    """Return each row's key and its outputs. Without a key, all of the table's columns are kept instead.

    `name` is the table's, for messages.
    """
    statistics = bundle.statistics
    kept_columns = list(key or table.columns)
    read_columns = [*statistics.fields, *kept_columns]
    require_columns(dict.fromkeys(read_columns), table.columns, name)
    _check_names_are_free(outputs, kept_columns, name)

    # A key stays as it was written, even if it is also a numeric field.
    scan = table.scan(read_columns, set(statistics.read_as_numbers) - set(key))
    kept_fields = [scan.schema.field(column) for column in kept_columns]
    schema = pa.schema([*kept_fields, *outputs.fields])
    row_cells = len(kept_columns) + _output_cells(outputs, bundle)
    batch_rows = max(BATCH_CELLS // row_cells, MIN_BATCH_ROWS)
    bundle_on_workers = BundleOnWorkers.of(bundle)

    def compute(_task: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            for start in range(0, len(block), batch_rows):
                rows = block.slice(start, batch_rows)
                new_columns = outputs.compute(bundle_on_workers.load(), rows)
                result = pa.table([*rows.select(kept_columns).columns, *new_columns], schema.names)
                yield from result.cast(schema).to_batches()

    return scan.map(compute, schema)


def _check_names_are_free(outputs: Outputs, kept_columns: Sequence[str], table_name: str) -> None:
    """Refuse a column that has the name of an output. Spark ignores the case of names."""
    output_names = {field.name.lower() for field in outputs.fields}
    for column in kept_columns:
        if column.lower() in output_names:
            raise InputError(f"{table_name} has a column {column!r} already. Rename it, or set a `key` without it.")


def _output_cells(outputs: Outputs, bundle: Bundle) -> int:
    """Estimate the values in one row of outputs, taking every list to be as long as an embedding."""
    lists = sum(pa.types.is_list(field.type) for field in outputs.fields)
    scalars = len(outputs.fields) - lists
    return int(scalars + lists * bundle.manifest.dim)


@contextmanager
def with_whole_numbers(rows: DataFrame) -> Iterator[DataFrame]:
    """Turn each text column into integers if that changes none of its values, as it would change "007".

    This is for CSV input, where every column is text. The rows are cached until the block ends, since they are read
    twice.
    """
    names = [field.name for field in rows.schema if field.dataType == StringType()]
    try:
        rows.persist(StorageLevel.DISK_ONLY)
        checks = [F.bool_and(F.col(quoted(name)).rlike(_PLAIN_INTEGER)) for name in names]
        # Spark needs at least one aggregate, and there may be no text column.
        _count, *results = rows.agg(F.count("*"), *checks).collect()[0]
        whole_names = [name for name, is_whole in zip(names, results, strict=True) if is_whole]
        yield rows.withColumns({name: F.col(quoted(name)).cast("long") for name in whole_names})
    finally:
        rows.unpersist()
