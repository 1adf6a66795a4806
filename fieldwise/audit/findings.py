"""What the audit of a serving log counts for each check, and the wrong rows that it keeps as evidence."""

import json
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

EVIDENCE_ROWS = 64


class Check(NamedTuple):
    """One view of one field. The checks of the score and of the statistics' id have that name in both places."""

    field: str
    view: str


@dataclass(frozen=True)
class Evidence:
    """Some wrong rows, column by column. Values that are not single numbers are given as text."""

    keys: list[str]
    raw: list[Any]  # what the expected values were computed from
    logged: list[Any]
    expected: list[Any]
    twin: str | None = None  # another field, if the logged values are that field's

    def __add__(self, other: "Evidence") -> "Evidence":
        """Join the rows of both, up to `EVIDENCE_ROWS`."""
        return Evidence(
            keys=_joined(self.keys, other.keys),
            raw=_joined(self.raw, other.raw),
            logged=_joined(self.logged, other.logged),
            expected=_joined(self.expected, other.expected),
            twin=self.twin if self.twin == other.twin else None,
        )

    def to_json(self) -> str:
        """Write the text in which a Spark task returns its evidence. Unlike strict JSON, it may hold NaN."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


@dataclass
class Finding:
    """The running counts of one check."""

    rows: int = 0
    missing_mismatches: int = 0  # rows in which only one of the two values is missing
    value_mismatches: int = 0
    evidence: Evidence | None = None  # None until a row is wrong

    @property
    def evidence_rows(self) -> int:
        return len(self.evidence.keys) if self.evidence else 0

    def add_evidence(self, evidence: Evidence) -> None:
        self.evidence = self.evidence + evidence if self.evidence else evidence


Findings = dict[Check, Finding]


def _joined(first: list[Any], second: list[Any]) -> list[Any]:
    return (first + second)[:EVIDENCE_ROWS]
