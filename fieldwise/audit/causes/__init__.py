"""Name the likely cause of a mismatch in a serving log.

Each module tries its explanations in a fixed order, and returns the first that fits every row of the evidence.
"""

from collections.abc import Callable

import numpy as np

from fieldwise.audit.causes.categorical import categorical_cause
from fieldwise.audit.causes.cause import STALE, Cause, OtherStatistics
from fieldwise.audit.causes.numeric import numeric_cause
from fieldwise.audit.causes.score import score_cause
from fieldwise.audit.findings import Check, Evidence
from fieldwise.data.kinds.registry import CATEGORICAL, NUMERIC
from fieldwise.errors import listing
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE, STATS_ID

UNKNOWN = Cause("unknown", "")

# What explains the wrong rows of a field, by the name of its kind. It returns None if no explanation fits.
CAUSES: dict[str, Callable[[Statistics, Check, Evidence, OtherStatistics], Cause | None]] = {
    NUMERIC.name: numeric_cause,
    CATEGORICAL.name: categorical_cause,
}


def find_cause(stats: Statistics, check: Check, evidence: Evidence, other_statistics: OtherStatistics) -> Cause:
    """Explain the wrong rows of one check, or return a cause with the code of `UNKNOWN`."""
    if check.view == STATS_ID:
        logged_ids = sorted(set(evidence.logged))
        return Cause(STALE, f"the log names {listing(logged_ids)}, but the bundle has {stats.id!r}")
    if evidence.twin:
        return Cause("swapped", f"swapped with {evidence.twin!r}, whose values it holds")

    with np.errstate(all="ignore"):  # an explanation that overflows simply does not fit
        if check.view == SCORE:
            cause = score_cause(np.array(evidence.logged, np.float64), np.array(evidence.expected, np.float64))
        else:
            cause = _field_cause(stats, check, evidence, other_statistics)
    return cause or UNKNOWN


def _field_cause(
    stats: Statistics, check: Check, evidence: Evidence, other_statistics: OtherStatistics
) -> Cause | None:
    kind = stats.kind_of(check.field)
    if kind.name not in CAUSES:
        return Cause(UNKNOWN.code, f"the audit knows no causes for `{kind.name}` fields")
    return CAUSES[kind.name](stats, check, evidence, other_statistics)
