"""Raw values in, probabilities out, with neither Spark nor torch."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from fieldwise.bundle import GRAPH, Bundle
from fieldwise.columns import Rows
from fieldwise.feed import make_feed
from fieldwise.statistics import Statistics

# Bounds the memory of one call to the graph, whatever the size of the request.
CELLS_PER_CALL = 1 << 17


class Scorer:
    """A loaded bundle. One instance can be shared between threads."""

    def __init__(self, bundle: Bundle, threads: int = 0) -> None:
        self.statistics: Statistics = bundle.statistics
        self.fields = [*self.statistics.numeric, *self.statistics.categorical]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(bundle.files[GRAPH], options, ["CPUExecutionProvider"])

    @classmethod
    def load(cls, bundle: str | os.PathLike[str], threads: int = 0) -> Self:
        """Verify and load a bundle's folder. `threads` is per call; 0 uses every core."""
        return cls(Bundle.read(bundle), threads)

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """One probability a row. `rows` is a pandas DataFrame, an Arrow table or a dict of columns."""
        return self.run(rows, ["probability"])[0]

    def run(self, rows: Rows, outputs: Sequence[str]) -> list[NDArray[Any]]:
        """Any of the graph's outputs: `probability`, `inputs` and `ids`."""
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
