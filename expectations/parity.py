"""The verdict on whether a bundle computes what training did. No bundle is published without it."""

from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.expectations.expectation import Expectation

from expectations.checkpoint import Failure, expect_complete, make_verdict, run_checkpoint
from fieldwise.audit.parity import ROW_SETS, FieldParity
from fieldwise.store.verdicts import Verdict

# The columns that must be 0, each with what it means if one is not.
MISMATCHES = {"missing_mismatches": "is missing on one side only", "value_mismatches": "differs from training"}
NO_ROWS = "was compared on no rows"
_INCOMPLETE = "did not compare every field on sampled rows and on probes; rebuild the shards"


def parity_suite(records: int) -> list[Expectation]:
    """Expect so many records, each of which has compared some rows and found no mismatch."""
    suite = expect_complete(records, ["rows_checked", *MISMATCHES])
    suite.append(gxe.ExpectColumnValuesToBeBetween(column="rows_checked", min_value=1, description=NO_ROWS))
    for column, meaning in MISMATCHES.items():
        suite.append(gxe.ExpectColumnValuesToBeBetween(column=column, min_value=0, max_value=0, description=meaning))
    return suite


def judge_parity(records: Sequence[FieldParity], fields: int, folder: str) -> Verdict:
    """`fields` is the number of records that each set of rows must have, the score's included."""
    table = pa.Table.from_pylist([asdict(record) for record in records])
    failures = run_checkpoint("parity", table, parity_suite(fields * len(ROW_SETS)), folder)

    field_causes = {}
    table_causes = {}
    for failure in failures:
        if not failure.rows:
            table_causes["(audit)"] = _INCOMPLETE
        for row in failure.rows:
            field_causes[records[row].field] = _cause(failure, records[row])
    rows_by_set = {record.rows: record.rows_checked for record in records}
    return make_verdict(failures, field_causes, table_causes, sum(rows_by_set.values()), folder)


def _cause(failure: Failure, record: FieldParity) -> str:
    for column, meaning in MISMATCHES.items():
        if failure.description == meaning:
            return f"{meaning} in {getattr(record, column):,} of {record.rows_checked:,} rows of the {record.rows}"
    return failure.description
