"""Read stored numeric fields, and keep the ids that they had in format 1."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from fieldwise.data.kinds.numeric.field import NumericDescription, NumericField
from fieldwise.data.kinds.numeric.rule import MissingRule, NumericRule
from fieldwise.stats.summary import Summary


def load_numeric(name: str, description: NumericDescription, summary: Summary) -> NumericField:
    missing = MissingRule(tuple(description.sentinels), description.fill)
    if description.rounded_sentinels is None:
        missing = missing.with_rounded(_rounded_in_format_1(missing))
    else:
        missing = missing.with_rounded(description.rounded_sentinels)
    return NumericField(NumericRule(name, description.center, missing), summary)


def numeric_id_parts(fields: Collection[NumericField]) -> list[Any]:
    """Stored ids include the list of rules even when it is empty."""
    rules = [_rule_for_id(field.rule) for field in fields]
    summaries = [field.summary.to_bytes() for field in fields]
    return [rules, *summaries]


def _rule_for_id(rule: NumericRule) -> dict[str, Any]:
    """A rule that format 1 could hold keeps the id that it had there."""
    document = asdict(rule)
    if rule.missing.rounded == _rounded_in_format_1(rule.missing):
        del document["missing"]["rounded"]
    return document


def _rounded_in_format_1(rule: MissingRule) -> tuple[float, ...]:
    """Format 1 treated every train column as float32."""
    return tuple(rule.as_configured().lookalikes(pa.float32()))
