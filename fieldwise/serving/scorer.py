"""Raw values in, probabilities out, with neither Spark nor torch."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.categories import to_text
from fieldwise.data.columns import Column, Rows, take_columns
from fieldwise.data.python_values import is_mixed
from fieldwise.errors import InputError
from fieldwise.forks import keep_after_fork
from fieldwise.serving.bundle import GRAPH, PROBABILITY, Bundle
from fieldwise.serving.feed import Feeder
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE, STATS_ID, block_columns

# Bounds the memory of one call to the graph, whatever the size of the request.
CELLS_PER_CALL = 1 << 17
_LOG_ONLY_ERRORS = 3  # one of ONNX Runtime's severity levels


class Scorer:
    """A loaded bundle. One instance can be shared between threads, or pickled for another process."""

    def __init__(self, bundle: Bundle, threads: int = 0) -> None:
        self._bundle = bundle
        self._threads = threads
        self.statistics: Statistics = bundle.statistics
        self.fields = self.statistics.fields
        self._make_feed = Feeder(self.statistics)
        cells_per_row = sum(part.width for part in self.statistics.rules.parts)
        self._rows_per_call = max(1, CELLS_PER_CALL // cells_per_row)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _LOG_ONLY_ERRORS
        self._session = onnxruntime.InferenceSession(bundle.files[GRAPH], options, ["CPUExecutionProvider"])
        keep_after_fork(self._session)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bundle's files, since its folder may be gone or on another host."""
        without_caches = Bundle(self._bundle.folder, self._bundle.files)
        return type(self), (without_caches, self._threads)

    @classmethod
    def load(cls, bundle: str | os.PathLike[str], threads: int = 0) -> Self:
        """Verify and load a bundle's folder. `threads` is per call; 0 uses every core."""
        return cls(Bundle.read(bundle), threads)

    @classmethod
    def current(cls, output: str | os.PathLike[str], threads: int = 0) -> Self:
        """Load the model that is published under a config's `output`."""
        return cls(Bundle.current(output), threads)

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """Return a probability for each row. `rows` is a pandas DataFrame, an Arrow table or a dict of columns."""
        return self.run(rows, [PROBABILITY])[0]

    def run(self, rows: Rows, outputs: Sequence[str]) -> list[NDArray[Any]]:
        """Return any of the graph's outputs: `probability`, `embeddings`, and the blocks `inputs` and `ids`."""
        feed = self._make_feed(rows)
        row_count = len(next(iter(feed.values())))
        if not row_count:
            return self._empty_outputs(outputs)
        if row_count <= self._rows_per_call:
            return list(self._session.run(outputs, feed))

        results = []
        for start in range(0, row_count, self._rows_per_call):
            part = {name: values[start : start + self._rows_per_call] for name, values in feed.items()}
            results.append(self._session.run(outputs, part))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _empty_outputs(self, outputs: Sequence[str]) -> list[NDArray[Any]]:
        row_shapes = {output.name: output.shape[1:] for output in self._session.get_outputs()}
        return [np.empty((0, *row_shapes[name])) for name in outputs]

    def log_rows(self, rows: Rows, key: Sequence[str] = ()) -> pa.Table:
        """Score `rows`, and return what `fieldwise audit --serving-log` reads. The scores are in the column `score`."""
        stats = self.statistics
        raw = take_columns(rows, list(dict.fromkeys([*key, *self.fields])))
        block_names = [kind.block for kind in stats.kinds]
        scores, *blocks = self.run(rows, [PROBABILITY, *block_names])

        computed = block_columns(stats, dict(zip(block_names, blocks, strict=True)))
        computed[SCORE] = pa.array(scores, pa.float64())
        computed[STATS_ID] = pa.repeat(stats.id, len(scores))
        if taken := raw.keys() & computed.keys():
            raise InputError(
                f"A log needs the name {taken.pop()!r} for itself, but a field or key has it. Rename that."
            )
        given = {name: self._in_one_type(name, column) for name, column in raw.items()}
        return pa.table(given | computed)

    def _in_one_type(self, name: str, column: Column) -> Column:
        """No file format holds values of several types in one column, so such a column is logged as it was read."""
        stats = self.statistics
        if not is_mixed(column):
            return column
        if name in stats.fitted:
            return stats.kind_of(name).in_one_type(stats.fitted[name], column)
        return to_text(column, name)
