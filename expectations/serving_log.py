"""The verdict on a serving log."""

from collections.abc import Sequence

import pyarrow as pa

from expectations.checkpoint import Failure, make_verdict, run_checkpoint
from expectations.limits import Limit, broken_limits, with_limits
from expectations.parity import NO_ROWS, parity_suite
from fieldwise.audit.log_results import CheckResult, JoinCounts
from fieldwise.store.verdicts import Verdict


def judge_log(
    results: Sequence[CheckResult],
    expected_checks: int,
    rows: int,
    join: JoinCounts | None,
    min_coverage: float,
    folder: str,
) -> Verdict:
    """Pass a log if it has rows, all the expected checks were made, none found a mismatch, and its keys pair up."""
    limits = [Limit("log_rows", rows, 1, None, "log", "the log has no rows")]
    if join and rows:
        limits += _join_limits(join, rows, min_coverage)
    table, limit_suite = with_limits(_as_table(results), limits)
    failures = run_checkpoint("serving_log", table, [*parity_suite(expected_checks), *limit_suite], folder)

    table_causes = broken_limits(failures, limits)
    field_failures = failures
    if table_causes:
        # If no rows pair up, every field was compared on no rows. The fields are not at fault for that.
        field_failures = [failure for failure in failures if failure.description != NO_ROWS]
    return make_verdict(failures, _field_causes(field_failures, results), table_causes, rows, folder)


def _join_limits(join: JoinCounts, rows: int, min_coverage: float) -> list[Limit]:
    least_coverage = max(min_coverage, 1 / rows)  # at least one row must match
    too_few = f"only {join.matched:,} of {rows:,} logged rows have their key in the offline table"
    return [
        Limit("coverage", join.matched / rows, least_coverage, 1, "join", too_few),
        _no_repeated_keys("keys_repeated_in_log", join.repeated_in_log, "the log"),
        _no_repeated_keys("keys_repeated_offline", join.repeated_offline, "the offline table"),
    ]


def _no_repeated_keys(column: str, count: int, table: str) -> Limit:
    return Limit(column, count, 0, 0, "key", f"{count:,} keys are not unique in {table}")


def _as_table(results: Sequence[CheckResult]) -> pa.Table:
    # Data Docs show only the first column of a row that fails, so that column says everything.
    titles = [f"{result.field} ({result.view}): {result.cause}" for result in results]
    return pa.table(
        {
            "check": pa.array(titles, pa.string()),
            "field": pa.array([result.field for result in results], pa.string()),
            "view": pa.array([result.view for result in results], pa.string()),
            "cause": pa.array([result.cause for result in results], pa.string()),
            "rows_checked": pa.array([result.rows_checked for result in results], pa.int64()),
            "missing_mismatches": pa.array([result.missing_mismatches for result in results], pa.int64()),
            "value_mismatches": pa.array([result.value_mismatches for result in results], pa.int64()),
        }
    )


def _field_causes(failures: Sequence[Failure], results: Sequence[CheckResult]) -> dict[str, str]:
    """Join the distinct causes of each field that failed."""
    causes: dict[str, list[str]] = {}
    for failure in failures:
        for row in failure.rows:
            result = results[row]
            causes.setdefault(result.field, []).append(result.cause or failure.description)
    return {field: "; ".join(dict.fromkeys(texts)) for field, texts in causes.items()}
