"""Why a categorical field's logged token or id is wrong."""

import re

import numpy as np

from fieldwise.audit.agreement import Values
from fieldwise.audit.causes.cause import (
    DEFAULT_VALUE,
    LOST,
    MIN_PATTERN_ROWS,
    STALE,
    Cause,
    OtherStatistics,
    shift_cause,
)
from fieldwise.audit.findings import Check, Evidence
from fieldwise.data.kinds.categorical.vocabulary import MISSING_ID, UNSEEN_ID
from fieldwise.data.kinds.numeric.views import RAW
from fieldwise.stats.statistics import Statistics

_FILLED = Cause("filled", "missing filled with a category")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,40}")


def categorical_cause(
    stats: Statistics, check: Check, evidence: Evidence, other_statistics: OtherStatistics
) -> Cause | None:
    if check.view == RAW:
        return _token_cause(evidence.logged, evidence.expected)
    logged = np.array(evidence.logged, np.float64)
    expected = np.array(evidence.expected, np.float64)
    return _id_cause(check.field, evidence.raw, logged, expected, other_statistics)


def _token_cause(logged: list[str], expected: list[str]) -> Cause | None:
    """Explain raw tokens that differ from the offline table's. An empty token is missing."""
    if not any(logged):
        return LOST
    if not any(expected):
        return _FILLED
    if [token.casefold() for token in logged] == [token.casefold() for token in expected]:
        return Cause("case", "it is spelt with other capitals")
    if len(set(logged)) == 1 and len(set(expected)) >= MIN_PATTERN_ROWS:
        return DEFAULT_VALUE
    if all(_WHOLE_NUMBER.fullmatch(token) for token in [*logged, *expected]):
        logged_numbers = _as_integers(logged)
        expected_numbers = _as_integers(expected)
        if (logged_numbers != expected_numbers).all():
            return shift_cause(logged_numbers, expected_numbers)
    return None


def _id_cause(
    name: str, tokens: list[str], logged: Values, expected: Values, other_statistics: OtherStatistics
) -> Cause | None:
    """Explain ids that do not follow from the logged `tokens`."""
    if (logged == MISSING_ID).all():
        return LOST
    if (expected == MISSING_ID).all():
        return _FILLED
    if (logged == UNSEEN_ID).all():
        return Cause("unseen", "known categories count as unseen, as with an older vocabulary or another spelling")
    for other in other_statistics():
        if name in other.categorical and (other.categorical[name].ids_of(tokens) == logged).all():
            return Cause(STALE, f"the ids match the stored statistics {other.id}")
    return shift_cause(logged, expected)


def _as_integers(tokens: list[str]) -> Values:
    """Use Python's integers, because an id may have more digits than a float holds."""
    return np.array([int(token) for token in tokens], object)
