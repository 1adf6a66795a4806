"""Summaries of many fields from one scan: tasks summarise, other tasks merge, and the driver gets few a field."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from fieldwise.columns import Column
from fieldwise.settings import TimeRange
from fieldwise.split import in_range
from fieldwise.summary import Summary, SummaryTree
from pipelines.scan import Batches, Table

SUMMARY_LINES = pa.schema([("field", pa.int32()), ("task", pa.int32()), ("summary", pa.binary())])
FAN_IN = 8
FEW_TASKS = 4  # the driver merges their summaries sooner than Spark starts another stage
_SUMMARIES_PER_BATCH = 64


def summarise_columns(
    table: Table,
    names: Sequence[str],
    numeric: Collection[str],
    make_reader: Callable[[], Callable[[str, Column], NDArray[np.floating]]],
    period: TimeRange | None,
) -> dict[str, Summary]:
    """`make_reader` runs in each task, and gives what turns a column into the numbers to summarise."""

    def summarise(task: int, blocks: Iterator[pa.Table]) -> Batches:
        read, trees = make_reader(), {place: SummaryTree(FAN_IN) for place in range(len(names))}
        for block in blocks:
            rows = block.filter(in_range(period, block[period.column])) if period else block
            for place, name in enumerate(names if len(rows) else ()):
                trees[place].add(Summary.of(read(name, rows[name])))
        yield from summary_lines(trees, task, SUMMARY_LINES)

    scan = table.scan([*names, *([period.column] if period else [])], numeric)
    merged = merge_summaries(scan.map(summarise, SUMMARY_LINES), range(len(names)), scan.tasks)
    return dict(zip(names, merged.values(), strict=True))


def summary_lines(trees: dict[int, SummaryTree], task: int, schema: pa.Schema) -> Batches:
    """Empties `trees`. `schema` has the columns of `SUMMARY_LINES`, and perhaps more."""
    places = list(trees)
    for start in range(0, len(places), _SUMMARIES_PER_BATCH):
        some = places[start : start + _SUMMARIES_PER_BATCH]
        lines = [{"field": place, "task": task, "summary": trees.pop(place).result().to_bytes()} for place in some]
        yield pa.RecordBatch.from_pylist(lines, schema)


def merge_summaries(lines: DataFrame, fields: Sequence[int], tasks: float) -> dict[int, Summary]:
    def merge(batches: Batches) -> Batches:
        pairs = (pair for batch in batches for pair in zip(batch["field"].to_pylist(), batch["summary"], strict=True))
        for field, parts in groupby(pairs, key=lambda pair: pair[0]):
            tree = SummaryTree(fan_in=64)
            for _, part in parts:
                tree.add(Summary.from_bytes(part.as_py()))
            yield pa.record_batch({"field": [field], "summary": [tree.result().to_bytes()]})

    # In task order, so that the same scan gives the same digits.
    if tasks <= FEW_TASKS:
        ordered = lines.select(SUMMARY_LINES.names).toArrow().sort_by([("field", "ascending"), ("task", "ascending")])
        merged = merge(iter(ordered.to_batches()))
    else:
        mergers = min(len(fields), lines.sparkSession.sparkContext.defaultParallelism)
        by_field = lines.repartition(mergers, "field").sortWithinPartitions("field", "task").select("field", "summary")
        merged = by_field.mapInArrow(merge, "field long, summary binary").toArrow().to_batches()
    found = {line["field"]: Summary.from_bytes(line["summary"]) for batch in merged for line in batch.to_pylist()}
    return dict.fromkeys(fields, Summary.of(np.empty(0))) | found
