"""The verdict on a table's drift from the train rows."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.expectations.expectation import Expectation

from expectations.checkpoint import Failure, expect_complete, make_verdict, run_checkpoint
from expectations.limits import Limit, broken_limits, with_limits
from fieldwise.audit.drift import MEASURES, FieldDrift, limit_key
from fieldwise.store.verdicts import Verdict


def judge_drift(records: Sequence[FieldDrift], fields: int, rows: int, min_rows: int, folder: str) -> Verdict:
    """Pass if there are `fields` records, all measures are within their limits, and `rows` is at least `min_rows`."""
    too_few_rows = f"{rows:,} rows are too few: `drift.min_rows` is {min_rows:,}"
    limits = [Limit("rows", rows, min_rows, None, "input", too_few_rows)]
    table, row_count_suite = with_limits(_to_table(records), limits)
    suite = [*expect_complete(fields, MEASURES), *row_count_suite, *map(_expect_within_limit, MEASURES)]
    failures = run_checkpoint("drift", table, suite, folder)
    return make_verdict(failures, _causes_by_field(failures, records), broken_limits(failures, limits), rows, folder)


def _to_table(records: Sequence[FieldDrift]) -> pa.Table:
    numbers = [(name, pa.float64()) for name in FieldDrift.model_fields if name != "field"]
    schema = pa.schema([("field", pa.string()), *numbers])
    return pa.Table.from_pylist([record.model_dump() for record in records], schema)


def _expect_within_limit(measure: str) -> Expectation:
    return gxe.ExpectColumnPairValuesAToBeGreaterThanB(
        column_A=limit_key(measure),
        column_B=measure,
        or_equal=True,
        ignore_row_if="either_value_is_missing",  # a limit that is switched off
        description=measure,
    )


def _causes_by_field(failures: Sequence[Failure], records: Sequence[FieldDrift]) -> dict[str, str]:
    """The fields keep the order of `records`, which has the largest effect first."""
    causes_by_row = defaultdict(list)
    for failure in failures:
        for row in failure.rows:
            causes_by_row[row].append(_cause(failure, records[row]))
    return {records[row].field: "; ".join(causes_by_row[row]) for row in sorted(causes_by_row)}


def _cause(failure: Failure, record: FieldDrift) -> str:
    if failure.description not in MEASURES:
        return failure.description
    measure = failure.description
    return f"{measure} is {record.value_of(measure):.3g}, over {record.limit_of(measure):.3g}"
