"""The gate between a bundle and publication."""

import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.expectations.expectation import Expectation

from expectations.checkpoint import Verdict, complete, run_checkpoint

ROW_SETS = ("sample", "probes")
MISMATCHES = {"missing_mismatches": "is missing on one side only", "value_mismatches": "differs from training"}
NO_ROWS = "was compared on no rows"


def parity_suite(lines: int) -> list[Expectation]:
    return [
        *complete(lines, ["rows_checked", *MISMATCHES]),
        gxe.ExpectColumnValuesToBeBetween(column="rows_checked", min_value=1, description=NO_ROWS),
        *(
            gxe.ExpectColumnValuesToBeBetween(column=count, min_value=0, max_value=0, description=cause)
            for count, cause in MISMATCHES.items()
        ),
    ]


def judge_parity(lines: pa.Table, fields: int, folder: str) -> Verdict:
    """`lines` is `parity.compare`'s table for each of `ROW_SETS`, and `fields` the lines due in each."""
    failures = run_checkpoint("parity", lines, parity_suite(fields * len(ROW_SETS)), folder)

    found, causes, whole = lines.to_pylist(), {}, {}
    count_of = {cause: count for count, cause in MISMATCHES.items()}
    for failure in failures:
        for line in (found[place] for place in failure.lines):
            count = count_of.get(failure.description)
            where = f" in {line[count]:,} of {line['rows_checked']:,} rows of the {line['rows']}" if count else ""
            causes[line["field"]] = f"{failure.description}{where}"
        if not failure.lines:
            whole["(audit)"] = "did not compare every field on sampled rows and on probes; rebuild the shards"
    rows_checked = sum({line["rows"]: line["rows_checked"] or 0 for line in found}.values())
    return Verdict.of(failures, causes, whole, rows_checked, folder)
