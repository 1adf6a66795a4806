"""How the tasks of a log audit return their results to Spark, and how their findings are merged."""

from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fieldwise.audit.findings import EVIDENCE_ROWS, Check, Evidence, Finding, Findings
from fieldwise.audit.tally import MIN_TWIN_ROWS
from fieldwise.data.columns import Column

# A task has only one output, and the log should be read only once. So a row of the output holds either the digest of
# one row of the log or one of the task's findings, and its other columns are null.
TASK_OUTPUT = pa.schema(
    [
        ("key", pa.string()),
        ("digest", pa.int64()),
        ("field", pa.string()),
        ("view", pa.string()),
        ("rows", pa.int64()),
        ("missing_mismatches", pa.int64()),
        ("value_mismatches", pa.int64()),
        ("evidence_rows", pa.int64()),
        ("evidence", pa.string()),
    ]
)


def digest_batch(keys: Column, digests: NDArray[np.int64]) -> pa.RecordBatch:
    filled = {"key": keys, "digest": digests}
    columns = [filled.get(field.name, pa.nulls(len(keys), field.type)) for field in TASK_OUTPUT]
    return pa.record_batch(columns, schema=TASK_OUTPUT)


def findings_batch(findings: Findings) -> pa.RecordBatch:
    rows = [
        {
            "field": check.field,
            "view": check.view,
            "rows": finding.rows,
            "missing_mismatches": finding.missing_mismatches,
            "value_mismatches": finding.value_mismatches,
            "evidence_rows": finding.evidence_rows,
            "evidence": finding.evidence.to_json() if finding.evidence else None,
        }
        for check, finding in findings.items()
    ]
    return pa.RecordBatch.from_pylist(rows, TASK_OUTPUT)


def merge_findings(task_output: DataFrame) -> Findings:
    """Add up the tasks' counts, and take the evidence from the tasks that have the most."""
    evidence_with_size = F.when(F.col("evidence_rows") > 0, F.struct("evidence_rows", "evidence"))
    largest_first = F.sort_array(F.collect_list(evidence_with_size), asc=False)["evidence"]
    # One task's evidence is enough if it could show a swap. Otherwise, many tasks may each add a row.
    tasks_needed = F.when(F.max("evidence_rows") >= MIN_TWIN_ROWS, 1).otherwise(EVIDENCE_ROWS)
    merged = (
        task_output.where(F.col("view").isNotNull())
        .groupBy("field", "view")
        .agg(
            F.sum("rows"),
            F.sum("missing_mismatches"),
            F.sum("value_mismatches"),
            F.slice(largest_first, 1, tasks_needed),
        )
    )
    findings = {}
    for field, view, rows, missing_mismatches, value_mismatches, evidence_texts in merged.collect():
        evidence = reduce(add, map(Evidence.from_json, evidence_texts)) if evidence_texts else None
        findings[Check(field, view)] = Finding(rows, missing_mismatches, value_mismatches, evidence)
    return findings
