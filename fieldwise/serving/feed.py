"""From a request to the inputs of a bundle's graph."""

from typing import Any

from numpy.typing import NDArray

from fieldwise.data.columns import Rows, take_columns
from fieldwise.stats.statistics import Statistics


class Feeder:
    """The graph has one input for each kind of field, named after the kind, of the shape (rows, width)."""

    def __init__(self, stats: Statistics) -> None:
        self._feeders = {kind.name: kind.feeder(stats.of_kind(kind)) for kind in stats.kinds}
        self._one_field_of_each_kind = [next(iter(stats.of_kind(kind))) for kind in stats.kinds]

    def __call__(self, rows: Rows) -> dict[str, NDArray[Any]]:
        feed = {name: feeder(rows) for name, feeder in self._feeders.items()}
        lengths = set(map(len, feed.values()))
        if len(lengths) > 1:
            take_columns(rows, self._one_field_of_each_kind)  # raises an error that names the columns
        return feed
