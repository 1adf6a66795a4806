"""The results of a serving log's checks, as they are judged, stored and printed."""

from typing import Literal

from fieldwise.store.records import Record
from fieldwise.store.verdicts import Verdict

# Where a service went wrong: in getting the raw value, in its transform, in using old statistics, or in scoring.
Fault = Literal["raw", "transform", "stale", "score"]
# None is missing. JSON has no infinities, so they are written as text.
ExampleValue = int | float | str | None


class JoinCounts(Record):
    """How the log's keys pair up with those of the offline table."""

    matched: int  # rows of the log whose key the offline table has
    repeated_in_log: int  # keys that the log has more than once
    repeated_offline: int  # logged keys that the offline table has more than once


class Example(Record):
    """One wrong row."""

    key: dict[str, str]  # by key column
    logged: ExampleValue
    expected: ExampleValue


class TransformExample(Example):
    """One row whose transform is wrong, with the raw value that went into it."""

    raw: ExampleValue


class CheckResult(Record):
    """The counts of one view of one field over the whole log."""

    field: str
    view: str
    rows_checked: int
    missing_mismatches: int
    value_mismatches: int
    cause: str  # empty if no row is wrong


class FailedCheck(CheckResult):
    """A check with wrong rows, and their likely cause."""

    fault: Fault
    cause_code: str
    examples: list[TransformExample | Example]


class LogAudit(Verdict):
    """The verdict on a serving log, with its details."""

    stats_id: str  # of the bundle
    checked: dict[str, int]  # the number of columns of each view
    join: JoinCounts | None  # None if the log was not compared with the offline table
    findings: list[FailedCheck]
