"""Checks that single figures, such as a count of rows or an AUC, lie within limits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.expectations.expectation import Expectation

from expectations.checkpoint import Failure, expect_complete, make_verdict, run_checkpoint
from fieldwise.store.verdicts import Verdict

_DEFAULT_TOPIC = "audit"  # for a failure that belongs to no limit, such as a missing count


@dataclass(frozen=True)
class Limit:
    """The check `low <= value <= high`. A bound that is None is not checked."""

    column: str  # the figure's name in the table that Data Docs show
    value: float
    low: float | None
    high: float | None
    about: str  # the topic that a failure is listed under in the verdict's causes
    problem: str  # the cause to report; it goes into HTML unescaped, so it must hold no text from the user


def with_limits(table: pa.Table, limits: Sequence[Limit]) -> tuple[pa.Table, list[Expectation]]:
    """Return the table with each limit's value as a constant column, and an expectation for each limit."""
    suite: list[Expectation] = []
    for limit in limits:
        table = table.append_column(limit.column, [[limit.value] * len(table)])
        suite.append(
            gxe.ExpectColumnMaxToBeBetween(
                column=limit.column, min_value=limit.low, max_value=limit.high, description=limit.problem
            )
        )
    return table, suite


def broken_limits(failures: Sequence[Failure], limits: Sequence[Limit]) -> dict[str, str]:
    """Return the causes of the failures that concern the whole table, by their topic in brackets."""
    topics = {limit.problem: limit.about for limit in limits}
    problems = defaultdict(list)
    for failure in failures:
        if not failure.rows:
            topic = topics.get(failure.description, _DEFAULT_TOPIC)
            problems[topic].append(failure.description)
    return {f"({topic})": "; ".join(texts) for topic, texts in problems.items()}


def judge_limits(name: str, limits: Sequence[Limit], rows: int, folder: str) -> Verdict:
    """Run a checkpoint of nothing but limits. `rows` is the number of rows that the figures were measured on."""
    table, suite = with_limits(pa.table({"table": [name]}), limits)
    failures = run_checkpoint(name, table, [*expect_complete(1, []), *suite], folder)
    return make_verdict(failures, {}, broken_limits(failures, limits), rows, folder)
