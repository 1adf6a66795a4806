"""The gate between a bundle and publication."""

from dataclasses import dataclass

import pyarrow as pa
from great_expectations import expectations as gxe

from expectations.checkpoint import DATA_DOCS, run_checkpoint

ROW_SETS = ("sample", "probes")
_COUNTS = {"missing_mismatches": "is missing on one side only", "value_mismatches": "differs from training"}


@dataclass(frozen=True)
class Verdict:
    passed: bool
    failed_fields: list[str]
    causes: dict[str, str]
    rows_checked: int
    data_docs: str


def judge_parity(lines: pa.Table, fields: int, folder: str) -> Verdict:
    """`lines` is `fieldwise.parity.compare`'s table for each of `ROW_SETS`, and `fields` the lines due in each."""
    # A range check alone passes on no rows and on NaN, so the suite also asserts that everything was compared.
    suite = [
        gxe.ExpectTableRowCountToEqual(
            value=fields * len(ROW_SETS), description="Every field was compared on sampled rows and on probes."
        ),
        gxe.ExpectColumnValuesToBeBetween(column="rows_checked", min_value=1, description="was compared on no rows"),
        *(
            gxe.ExpectColumnValuesToNotBeNull(column=count, description="was not counted")
            for count in ["rows_checked", *_COUNTS]
        ),
        *(
            gxe.ExpectColumnValuesToBeBetween(column=count, min_value=0, max_value=0, description=cause)
            for count, cause in _COUNTS.items()
        ),
    ]
    failures = run_checkpoint("parity", lines, suite, folder)

    found, causes = lines.to_pylist(), {}
    count_of = {cause: count for count, cause in _COUNTS.items()}
    for failure in failures:
        for line in (found[place] for place in failure.lines):
            count = count_of.get(failure.description)
            where = f" in {line[count]:,} of {line['rows_checked']:,} rows of the {line['rows']}" if count else ""
            causes[line["field"]] = f"{failure.description}{where}"
    failed_fields = list(causes)
    if any(not failure.lines for failure in failures):
        causes["(audit)"] = "did not compare every field on sampled rows and on probes; rebuild the shards"
    rows_checked = sum({line["rows"]: line["rows_checked"] or 0 for line in found}.values())
    return Verdict(not failures, failed_fields, causes, rows_checked, f"{folder}/{DATA_DOCS}")
