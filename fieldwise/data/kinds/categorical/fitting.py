"""Plan and fit categorical fields. Each is fitted from the exact counts of its tokens."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import PlannedField, PlanOptions, RowIndices, Tally
from fieldwise.data.kinds.categorical.counting import count_tokens
from fieldwise.data.kinds.categorical.vocabulary import Vocabulary
from fieldwise.data.name_patterns import per_field
from fieldwise.errors import listing

MISSING_TO_PANDAS = {"NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "<NA>"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedCategorical(PlannedField):
    buckets: int | None  # None unless the field is hashed
    min_count: int
    max_size: int
    markers: tuple[str, ...]

    @property
    def counts_tokens(self) -> bool:
        return True

    def tally(self, column: Column, rows: RowIndices | None, positives: RowIndices | None) -> Tally:
        if rows is not None:
            column = column.take(rows)
        return Tally(tokens=count_tokens(column, self.name, hashed=bool(self.buckets)))

    def fit(self, tally: Tally, rows: int) -> Vocabulary:
        vocabulary = Vocabulary.from_counts(self.name, tally.tokens, self.min_count, self.max_size, self.buckets)
        return replace(vocabulary, rows=rows, markers=self.markers)


def plan_categorical(names: Sequence[str], options: PlanOptions) -> list[PlannedCategorical]:
    settings = options.settings
    buckets = per_field(settings.hash, dict.fromkeys(names), "statistics.hash")
    return [
        PlannedCategorical(name, buckets.get(name), settings.min_count, settings.max_size, tuple(options.markers))
        for name in names
    ]


def warn_of_undeclared_markers(fields: Mapping[str, Vocabulary]) -> None:
    names = [name for name, field in fields.items() if not MISSING_TO_PANDAS.isdisjoint(field.tokens)]
    if names:
        log.warning(
            "%s: text such as 'NA' or 'None' is a category here, but pandas reads it as missing. "
            "If it means missing, list it under `source.options.missing`.",
            listing(names),
        )
