"""Counts that must lie within limits: the log's join, and the data that training is about to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.expectations.expectation import Expectation

from expectations.checkpoint import Failure, Verdict, complete, run_checkpoint


@dataclass(frozen=True)
class Limit:
    column: str
    value: float
    low: float | None
    high: float | None
    about: str  # what a failure is listed under
    problem: str  # holds none of the user's text


def with_limits(lines: pa.Table, limits: Sequence[Limit]) -> tuple[pa.Table, list[Expectation]]:
    """The table with each count as a column, and an expectation for each."""
    suite: list[Expectation] = []
    for limit in limits:
        lines = lines.append_column(limit.column, [[limit.value] * len(lines)])
        bounds: dict[str, Any] = {"min_value": limit.low, "max_value": limit.high}
        suite.append(gxe.ExpectColumnMaxToBeBetween(column=limit.column, **bounds, description=limit.problem))
    return lines, suite


def broken_limits(failures: Sequence[Failure], limits: Sequence[Limit]) -> dict[str, str]:
    about, causes = {limit.problem: limit.about for limit in limits}, dict[str, list[str]]()
    for failure in (failure for failure in failures if not failure.lines):
        causes.setdefault(f"({about.get(failure.description, 'audit')})", []).append(failure.description)
    return {name: "; ".join(texts) for name, texts in causes.items()}


def judge_limits(name: str, limits: Sequence[Limit], rows: int, folder: str) -> Verdict:
    table, suite = with_limits(pa.table({"table": [name]}), limits)
    failures = run_checkpoint(name, table, [*complete(1, []), *suite], folder)
    return Verdict.of(failures, {}, broken_limits(failures, limits), rows, folder)
