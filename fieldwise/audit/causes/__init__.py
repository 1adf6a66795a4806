"""Name the likely cause of a mismatch in a serving log.

Each module tries its explanations in a fixed order, and returns the first that fits every row of the evidence.
"""

import numpy as np

from fieldwise.audit.causes.categorical import id_cause, token_cause
from fieldwise.audit.causes.cause import STALE, Cause, OtherStatistics
from fieldwise.audit.causes.numeric import NumericMismatch
from fieldwise.audit.causes.score import score_cause
from fieldwise.audit.findings import Check, Evidence
from fieldwise.data.kinds.numeric.views import RAW
from fieldwise.errors import listing
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE, STATS_ID

UNKNOWN = Cause("unknown", "")


def find_cause(stats: Statistics, check: Check, evidence: Evidence, other_statistics: OtherStatistics) -> Cause:
    """Explain the wrong rows of one check, or return `UNKNOWN`."""
    if check.view == STATS_ID:
        logged_ids = sorted(set(evidence.logged))
        return Cause(STALE, f"the log names {listing(logged_ids)}, but the bundle has {stats.id!r}")
    if evidence.twin:
        return Cause("swapped", f"swapped with {evidence.twin!r}, whose values it holds")
    if check.view == RAW and check.field in stats.categorical:
        return token_cause(evidence.logged, evidence.expected) or UNKNOWN

    logged = np.array(evidence.logged, np.float64)
    expected = np.array(evidence.expected, np.float64)
    with np.errstate(all="ignore"):  # an explanation that overflows simply does not fit
        if check.view == SCORE:
            cause = score_cause(logged, expected)
        elif check.field in stats.categorical:
            cause = id_cause(check.field, evidence.raw, logged, expected, other_statistics)
        else:
            raw = np.array(evidence.raw, np.float64)
            cause = NumericMismatch(stats[check.field], check.view, raw, logged, expected).cause(other_statistics)
    return cause or UNKNOWN
