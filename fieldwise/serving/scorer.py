"""Raw values in, probabilities out, with neither Spark nor torch."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column, Rows, take_columns, to_text
from fieldwise.data.python_values import is_mixed
from fieldwise.errors import InputError
from fieldwise.processes import keep_after_fork
from fieldwise.serving.bundle import GRAPH, Bundle
from fieldwise.serving.feed import make_feed
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import ID, SCORE, STATS_ID, as_column, raw_numbers, view_fields

# Bounds the memory of one call to the graph, whatever the size of the request.
CELLS_PER_CALL = 1 << 17


class Scorer:
    """A loaded bundle. One instance can be shared between threads, or pickled for another process."""

    def __init__(self, bundle: Bundle, threads: int = 0) -> None:
        self._bundle = bundle
        self._threads = threads
        self.statistics: Statistics = bundle.statistics
        self.fields = self.statistics.fields
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(bundle.files[GRAPH], options, ["CPUExecutionProvider"])
        keep_after_fork(self._session)

    def __reduce__(self) -> tuple[Any, ...]:
        """The bundle's files travel too, since its folder may be gone or on another host."""
        return type(self), (replace(self._bundle), self._threads)  # a copy holds nothing that is cached

    @classmethod
    def load(cls, bundle: str | os.PathLike[str], threads: int = 0) -> Self:
        """Verify and load a bundle's folder. `threads` is per call; 0 uses every core."""
        return cls(Bundle.read(bundle), threads)

    @classmethod
    def current(cls, output: str | os.PathLike[str], threads: int = 0) -> Self:
        """Load the model that is published under a config's `output`."""
        return cls(Bundle.current(output), threads)

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """One probability a row. `rows` is a pandas DataFrame, an Arrow table or a dict of columns."""
        return self.run(rows, ["probability"])[0]

    def log_rows(self, rows: Rows, key: Sequence[str] = ()) -> pa.Table:
        """Score `rows`, and return what `fieldwise audit --serving-log` reads: the scores are the column `score`."""
        stats, columns = self.statistics, take_columns(rows, list(dict.fromkeys([*key, *self.fields])))
        kinds = [name for name, fields in (("inputs", stats.numeric), ("ids", stats.categorical)) if fields]
        scores, *used = self.run(rows, ["probability", *kinds])
        fields, values = view_fields(stats, ["input", ID]).values(), chain(*(own.T for own in used))
        logged = {field.name: as_column(own, field.type) for field, own in zip(fields, values, strict=True)}
        logged |= {SCORE: pa.array(scores, pa.float64()), STATS_ID: pa.repeat(stats.id, len(scores))}
        if taken := columns.keys() & logged.keys():
            raise InputError(
                f"A log needs the name {taken.pop()!r} for itself, but a field or key has it. Rename that."
            )
        return pa.table({name: self._in_one_type(name, column) for name, column in columns.items()} | logged)

    def _in_one_type(self, name: str, column: Column) -> Column:
        """No file format holds values of several types in one column, so such a column is logged as it was read."""
        stats = self.statistics
        if not is_mixed(column):
            return column
        if name in stats.numeric:
            return as_column(raw_numbers(stats[name], column), pa.float64())
        if name in stats.categorical:
            return pa.array(stats.categorical[name].texts(column), pa.string())
        return to_text(column, name)

    def run(self, rows: Rows, outputs: Sequence[str]) -> list[NDArray[Any]]:
        """Any of the graph's outputs: `probability`, `inputs`, `ids` and `embeddings`."""
        feed = make_feed(self.statistics, rows)
        size, step = len(next(iter(feed.values()))), max(1, CELLS_PER_CALL // len(self.fields))
        if not size:
            shapes = {output.name: output.shape[1:] for output in self._session.get_outputs()}
            return [np.empty((0, *shapes[name])) for name in outputs]
        if size <= step:
            return list(self._session.run(outputs, feed))
        parts = [
            self._session.run(outputs, {name: values[start : start + step] for name, values in feed.items()})
            for start in range(0, size, step)
        ]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]
