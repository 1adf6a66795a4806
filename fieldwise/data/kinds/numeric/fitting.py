"""Plan and fit numeric fields. Each is fitted from one summary of its values."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import PlannedField, PlanOptions, RowIndices, Tally
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import MissingRule
from fieldwise.data.name_patterns import matching
from fieldwise.data.numbers import read_numbers
from fieldwise.errors import listing
from fieldwise.stats.summary import Summary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedNumeric(PlannedField):
    missing: MissingRule

    @property
    def summary_count(self) -> int:
        return 1

    def tally(self, column: Column, rows: RowIndices | None, positives: RowIndices | None) -> Tally:
        numbers = self.missing.read(column, self.name)
        if rows is not None:
            numbers = numbers.take(rows, mode="clip")  # skips the bounds check
        return Tally(summaries=[Summary.of(numbers, positives)], rounded=self.missing.lookalikes_in(column))

    def fit(self, tally: Tally, rows: int) -> NumericField:
        (summary,) = tally.summaries
        return NumericField.fit(self.name, summary, self.missing.with_rounded(tally.rounded))


def plan_numeric(names: Sequence[str], options: PlanOptions) -> list[PlannedNumeric]:
    """A field's sentinels are those that the config gives it, and the source's markers that are numbers."""
    settings = options.settings
    numeric_markers = _finite_numbers(options.markers)
    sentinels = {name: set(numeric_markers) for name in names}
    for pattern, values in settings.sentinels.items():
        for name in matching(pattern, sentinels, "statistics.sentinels"):
            sentinels[name].update(values)
    return [PlannedNumeric(name, MissingRule(tuple(sorted(sentinels[name])), settings.fill_missing)) for name in names]


def _finite_numbers(tokens: Sequence[str]) -> list[float]:
    numbers, _ = read_numbers(pa.array(tokens, pa.large_string()))
    return [number for number in numbers.to_pylist() if number is not None and math.isfinite(number)]


def warn_of_oddities(fields: Mapping[str, NumericField]) -> None:
    names_by_oddity = defaultdict(list)
    for name, field in fields.items():
        if oddity := field.oddity:
            names_by_oddity[oddity].append(name)
    for oddity, names in names_by_oddity.items():
        log.warning("In the train rows, %s: %s.", oddity, listing(names))
