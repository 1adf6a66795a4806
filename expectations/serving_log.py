"""The verdict on a serving log."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from expectations.checkpoint import Verdict, run_checkpoint
from expectations.limits import Limit, broken_limits, with_limits
from expectations.parity import MISMATCHES, NO_ROWS, parity_suite
from pipelines.log_audit import Join

_LINES = pa.schema(
    [(name, pa.string()) for name in ("check", "field", "view", "cause")]
    + [(name, pa.int64()) for name in ("rows_checked", *MISMATCHES)]
)


def judge_log(
    lines: Sequence[dict[str, Any]], due: int, rows: int, join: Join | None, min_coverage: float, folder: str
) -> Verdict:
    """`lines` has one for each field and view that was checked, and `due` is how many there should be."""
    limits = [Limit("log_rows", rows, 1, None, "log", "the log has no rows")]
    if join and rows:
        found = f"only {join.matched:,} of {rows:,} logged rows have their key in the offline table"
        limits.append(Limit("coverage", join.matched / rows, max(min_coverage, 1 / rows), 1, "join", found))
        for column, count, place in (
            ("keys_repeated_in_log", join.repeated_in_log, "the log"),
            ("keys_repeated_offline", join.repeated_offline, "the offline table"),
        ):
            limits.append(Limit(column, count, 0, 0, "key", f"{count:,} keys are not unique in {place}"))
    named = [{**line, "check": f"{line['field']} ({line['view']}): {line['cause']}"} for line in lines]
    table, suite = with_limits(pa.Table.from_pylist(named, _LINES), limits)
    failures = run_checkpoint("serving_log", table, [*parity_suite(due), *suite], folder)

    whole, causes = broken_limits(failures, limits), dict[str, dict[str, None]]()
    for failure in failures:
        # With nothing to compare, every field fails, and it is not the fields that are at fault.
        for line in (lines[place] for place in failure.lines if failure.description != NO_ROWS or not whole):
            causes.setdefault(line["field"], {})[line["cause"] or failure.description] = None
    return Verdict.of(failures, {name: "; ".join(texts) for name, texts in causes.items()}, whole, rows, folder)
