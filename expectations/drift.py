"""The verdict on a table's drift from the train rows."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from great_expectations import expectations as gxe

from expectations.checkpoint import Verdict, complete, run_checkpoint
from expectations.limits import Limit, broken_limits, with_limits
from fieldwise.audit.drift import MEASURES


def judge_drift(lines: Sequence[dict[str, Any]], fields: int, rows: int, min_rows: int, folder: str) -> Verdict:
    """`lines` is what `fieldwise.audit.drift.measure_drift` gave."""
    limits = [
        Limit("rows", rows, min_rows, None, "input", f"{rows:,} rows are too few: `drift.min_rows` is {min_rows:,}")
    ]
    numbers = [(name, pa.float64()) for name in lines[0] if name != "field"]
    table, suite = with_limits(pa.Table.from_pylist(lines, pa.schema([("field", pa.string()), *numbers])), limits)
    suite += [
        gxe.ExpectColumnPairValuesAToBeGreaterThanB(
            column_A=f"{measure}_limit",
            column_B=measure,
            or_equal=True,
            ignore_row_if="either_value_is_missing",  # a limit that is switched off
            description=measure,
        )
        for measure in MEASURES
    ]
    failures = run_checkpoint("drift", table, [*complete(fields, MEASURES), *suite], folder)

    causes: dict[int, list[str]] = {}
    for failure in failures:
        for place in failure.lines:
            line, text = lines[place], failure.description
            figures = f" is {line[text]:.3g}, over {line[f'{text}_limit']:.3g}" if text in MEASURES else ""
            causes.setdefault(place, []).append(text + figures)
    by_field = {lines[place]["field"]: "; ".join(causes[place]) for place in sorted(causes)}
    return Verdict.of(failures, by_field, broken_limits(failures, limits), rows, folder)
