"""Compare logged values with expected ones, block by block, and keep the counts and a little evidence."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.audit.agreement import Values, agrees
from fieldwise.audit.findings import EVIDENCE_ROWS, Check, Evidence, Finding, Findings
from fieldwise.data.columns import Column
from fieldwise.data.kinds.numeric.views import RAW, numeric_view
from fieldwise.stats.statistics import Statistics

RowNumbers = NDArray[np.intp]
# Given a field and some rows, it returns the logged and the expected tokens of those rows.
TokenLookup = Callable[[str, RowNumbers], tuple[list[str], list[str]]]

# A few whole numbers match another field's by chance. It takes this many rows, or a long fraction, to show a swap.
MIN_TWIN_ROWS = 8
_SHORT_FRACTION = 2**-10
_ROUGH_TOLERANCE = 1e-4


class ViewValues(NamedTuple):
    """One view of several fields in a block of rows. Each mapping is by field."""

    view: str
    raw: Mapping[str, Values]
    logged: Mapping[str, Values]
    expected: Mapping[str, Values]


class Tally:
    """The findings of one Spark task."""

    def __init__(self, stats: Statistics) -> None:
        self.stats = stats
        self.findings: Findings = {}

    def compare(self, values: ViewValues, keys: Column, tokens_of: TokenLookup | None = None) -> NDArray[np.bool_]:
        """Count the mismatches of every logged field, and tell for each row whether it has any.

        If tokens are given as hashes, `tokens_of` supplies their text for the evidence.
        """
        is_wrong = np.zeros(len(keys), bool)
        for name, logged in values.logged.items():
            check = Check(name, values.view)
            numeric = self.stats.numeric.get(name)
            raw = values.raw[name]
            expected = values.expected[name]
            wrong_rows = np.flatnonzero(~agrees(numeric, values.view, raw, logged, expected))
            is_wrong[wrong_rows] = True
            finding = self._count(check, wrong_rows, logged, expected)
            if not _wants_evidence(finding, wrong_rows):
                continue
            rows = _choose_evidence_rows(wrong_rows, raw)
            evidence = _evidence(keys, rows, raw, logged, expected, _find_twin(self.stats, name, values, rows))
            if tokens_of is not None and numeric is None:
                logged_tokens, expected_tokens = tokens_of(name, rows)
                evidence = replace(evidence, raw=expected_tokens, logged=logged_tokens, expected=expected_tokens)
            finding.add_evidence(evidence)
        return is_wrong

    def record(self, name: str, keys: Column, is_wrong: NDArray[np.bool_], logged: Values, expected: Values) -> None:
        """Count a check that belongs to no field, such as the score's, whose wrong rows the caller has found."""
        self.record_check(Check(name, name), keys, is_wrong, raw=expected, logged=logged, expected=expected)

    def record_check(
        self, check: Check, keys: Column, is_wrong: NDArray[np.bool_], raw: Values, logged: Values, expected: Values
    ) -> None:
        """Count any check whose wrong rows the caller has found. Unlike `compare`, this looks for no swapped field."""
        wrong_rows = np.flatnonzero(is_wrong)
        finding = self._count(check, wrong_rows, logged, expected)
        if _wants_evidence(finding, wrong_rows):
            rows = _choose_evidence_rows(wrong_rows, raw)
            finding.add_evidence(_evidence(keys, rows, raw, logged, expected))

    def _count(self, check: Check, wrong_rows: RowNumbers, logged: Values, expected: Values) -> Finding:
        finding = self.findings.setdefault(check, Finding())
        missing_in_one = int((_is_missing(logged[wrong_rows]) != _is_missing(expected[wrong_rows])).sum())
        finding.rows += len(logged)
        finding.missing_mismatches += missing_in_one
        finding.value_mismatches += len(wrong_rows) - missing_in_one
        return finding


def _is_missing(values: Values) -> NDArray[np.bool_]:
    if values.dtype == object:
        return np.asarray(values == "")
    return np.isnan(values)


def _wants_evidence(finding: Finding, wrong_rows: RowNumbers) -> bool:
    return len(wrong_rows) > 0 and finding.evidence_rows < EVIDENCE_ROWS // 2


def _choose_evidence_rows(wrong_rows: RowNumbers, raw: Values) -> RowNumbers:
    """Take half of the rows from among distinct raw values, or a field that is mostly zero would show only zeros."""
    _, first_of_each_value = np.unique(raw[wrong_rows], return_index=True)
    distinct_rows = wrong_rows[first_of_each_value]
    count = EVIDENCE_ROWS // 2
    return np.union1d(_evenly_spaced(distinct_rows, count), _evenly_spaced(wrong_rows, count))


def _evenly_spaced(rows: RowNumbers, count: int) -> RowNumbers:
    return rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]


def _evidence(
    keys: Column, rows: RowNumbers, raw: Values, logged: Values, expected: Values, twin: str | None = None
) -> Evidence:
    return Evidence(
        keys=keys.take(rows).to_pylist(),
        raw=raw[rows].tolist(),
        logged=logged[rows].tolist(),
        expected=expected[rows].tolist(),
        twin=twin,
    )


def _find_twin(stats: Statistics, name: str, values: ViewValues, rows: RowNumbers) -> str | None:
    """Find the field of the same kind whose values were logged in these rows in place of this field's."""
    view = values.view
    numeric = stats.numeric.get(name)
    logged = values.logged[name][rows]
    same_kind = stats.of_kind(stats.kind_of(name))
    others = [other for other in values.expected if other != name and other in same_kind]
    has_many_rows = len(rows) >= MIN_TWIN_ROWS and len(np.unique(logged)) > 1
    has_long_fraction = (logged[np.isfinite(logged)] % _SHORT_FRACTION).any()
    if not others or not (has_many_rows or has_long_fraction):
        return None

    # Both have the shape (other fields, rows).
    others_raw = np.array([values.raw[other][rows] for other in others])
    others_expected = np.array([values.expected[other][rows] for other in others])

    # Swapped after the transform: the log holds what another field should have. A rough test finds the few to try.
    is_similar = np.isclose(others_expected, logged, _ROUGH_TOLERANCE, _ROUGH_TOLERANCE, equal_nan=True).all(axis=1)
    for index in np.flatnonzero(is_similar):
        if agrees(stats.numeric.get(others[index]), view, others_raw[index], logged, others_expected[index]).all():
            return others[index]
    if not has_many_rows or view == RAW:
        return None

    # Swapped before the transform: the log holds this field's transform of another field's raw values.
    transformed: Values
    if numeric is not None:
        transformed = numeric_view(numeric, view, others_raw.ravel())
    else:
        transformed = stats.categorical[name].ids_of(list(others_raw.ravel()))
    is_twin = agrees(numeric, view, others_raw, logged, transformed.reshape(others_raw.shape)).all(axis=1)
    # Far from this field's centre, float32 makes all small fields alike. So several matches show nothing.
    return others[int(is_twin.argmax())] if is_twin.sum() == 1 else None
