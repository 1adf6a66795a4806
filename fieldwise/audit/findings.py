"""Compare one view of every field with what it should be, and keep counts and a little evidence."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import RAW, numeric_view

Values = NDArray[Any]
Places = NDArray[np.intp]
ShowTokens = Callable[[str, Places], tuple[list[str], list[str]]]  # a field's logged and expected tokens in some rows

ROUNDINGS = 4 * 2.0**-23
HARMLESS = 1e-5  # of a field's spread: how far rounding a raw value or a mean to float32 may move a value
EVIDENCE_ROWS = 64
MIN_TWIN_ROWS = 8


@dataclass(frozen=True)
class Evidence:
    """Some wrong rows: what the check started from, what the log holds, and what it should."""

    keys: list[str]
    given: list[Any]
    found: list[Any]
    expected: list[Any]
    twin: str | None = None  # another field, whose values these are

    def __add__(self, other: "Evidence") -> "Evidence":
        columns = ("keys", "given", "found", "expected")
        joined = {name: (getattr(self, name) + getattr(other, name))[:EVIDENCE_ROWS] for name in columns}
        return Evidence(**joined, twin=self.twin if self.twin == other.twin else None)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


@dataclass
class Finding:
    rows: int = 0
    missing_mismatches: int = 0
    value_mismatches: int = 0
    evidence: Evidence | None = None

    @property
    def evidence_rows(self) -> int:
        return len(self.evidence.keys) if self.evidence else 0


def tolerance(field: NumericField, view: str, raw: Values, expected: Values) -> Values:
    """A few float32 roundings of the value, and of the raw value too where that does the model no harm."""
    unit, spread, origin = (field.scale, field.scale, field.mean) if view == "z" else (1, field.spread, field.center)
    raw = np.where(np.isfinite(raw), raw, 0).astype(np.float64)
    early = np.minimum(ROUNDINGS * (np.abs(raw) + abs(origin)), HARMLESS * spread)
    own = 0 if view == RAW else ROUNDINGS * np.abs(expected)
    return own + (ROUNDINGS * (np.abs(raw - field.center) + spread) + early) / unit


def agrees(field: NumericField | None, view: str, raw: Values, found: Values, expected: Values) -> NDArray[np.bool_]:
    """Floats within `tolerance`, and all else exactly. Each test is for agreement, so an infinity never passes."""
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    if field is None or view not in (RAW, "input", "z") or same.all():
        return np.asarray(same)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(same | (np.abs(found - expected) <= tolerance(field, view, raw, expected)))


@dataclass
class Tally:
    """One task's findings, by field and view."""

    stats: Statistics
    findings: dict[tuple[str, str], Finding] = field(default_factory=dict)

    def compare(
        self,
        view: str,
        keys: Column,
        given: Mapping[str, Values],
        found: Mapping[str, Values],
        expected: Mapping[str, Values],
        show_tokens: ShowTokens | None = None,
    ) -> NDArray[np.bool_]:
        """Count the mismatches of each field in `found`, and return which rows have any.

        Where categories are compared by their hashes, `show_tokens` gives the evidence.
        """
        is_wrong = np.zeros(len(keys), bool)
        for name, own in found.items():
            numeric = self.stats.numeric.get(name)
            wrong = np.flatnonzero(~agrees(numeric, view, given[name], own, expected[name]))
            is_wrong[wrong] = True
            if len(rows := self.count(name, view, wrong, given[name], own, expected[name])):
                twin = self._twin(name, view, rows, given, own[rows], expected)
                if show_tokens and not numeric:
                    logged, due = show_tokens(name, rows)
                    self._add(name, view, Evidence(keys.take(rows).to_pylist(), due, logged, due, twin))
                else:
                    self.keep(name, view, keys, rows, given[name], own, expected[name], twin=twin)
        return is_wrong

    def count(self, name: str, view: str, wrong: Places, given: Values, found: Values, expected: Values) -> Places:
        """Returns the rows to keep as evidence, until there is enough."""
        finding = self.findings.setdefault((name, view), Finding())
        one_sided = int((_is_missing(found[wrong]) != _is_missing(expected[wrong])).sum())
        finding.rows += len(found)
        finding.missing_mismatches += one_sided
        finding.value_mismatches += len(wrong) - one_sided
        if not len(wrong) or finding.evidence_rows >= EVIDENCE_ROWS // 2:
            return wrong[:0]
        # Half are spread over the distinct values, or a field that is mostly zero would show nothing else.
        distinct = wrong[np.unique(given[wrong], return_index=True)[1]]
        picks = [own[np.linspace(0, len(own) - 1, EVIDENCE_ROWS // 2).round().astype(int)] for own in (distinct, wrong)]
        return np.union1d(*picks)

    def keep(self, name: str, view: str, keys: Column, rows: Places, *columns: Values, twin: str | None = None) -> None:
        given, found, expected = (own[rows].tolist() for own in columns)
        self._add(name, view, Evidence(keys.take(rows).to_pylist(), given, found, expected, twin))

    def _add(self, name: str, view: str, evidence: Evidence) -> None:
        finding = self.findings[name, view]
        finding.evidence = finding.evidence + evidence if finding.evidence else evidence

    def _twin(
        self, name: str, view: str, rows: Places, given: Mapping[str, Values], found: Values, due: Mapping[str, Values]
    ) -> str | None:
        """The field whose values were taken for this one's, after its own transform or before this one's."""
        numeric = self.stats.numeric.get(name)
        others = [other for other in due if other != name and (other in self.stats.numeric) == bool(numeric)]
        # A few whole numbers match some field by chance, but a long fraction does not.
        are_many = len(rows) >= MIN_TWIN_ROWS and len(np.unique(found)) > 1
        if not others or not (are_many or (found[np.isfinite(found)] % 2**-10).any()):
            return None
        raw, after = (np.array([columns[other][rows] for other in others]) for columns in (given, due))
        for place in np.flatnonzero(np.isclose(after, found, 1e-4, 1e-4, equal_nan=True).all(axis=1)):
            if agrees(self.stats.numeric.get(others[place]), view, raw[place], found, after[place]).all():
                return others[place]
        if not are_many or view == RAW:
            return None
        values = raw.ravel()
        before = numeric_view(numeric, view, values) if numeric else self.stats.categorical[name].ids_of(list(values))
        # Far from this field's centre, float32 makes all small fields alike.
        is_twin = agrees(numeric, view, raw, found, before.reshape(raw.shape)).all(axis=1)
        return others[int(is_twin.argmax())] if is_twin.sum() == 1 else None


def _is_missing(values: Values) -> NDArray[np.bool_]:
    return np.asarray(values == "") if values.dtype == object else np.isnan(values)
