"""Why a logged probability differs from the bundle's."""

import numpy as np

from fieldwise.audit.agreement import Values
from fieldwise.audit.causes.cause import MIN_PATTERN_ROWS, Cause

# Shifts of the logit count as one constant if their range is below this share of their median.
_CONSTANT_SHIFT = 0.01


def score_cause(logged: Values, expected: Values) -> Cause | None:
    if np.isnan(logged).all():
        return Cause("lost", "no score was logged")
    if np.allclose(logged, _logit(expected), rtol=1e-3, atol=1e-4):
        return Cause("logit", "it is the logit, not the probability")
    if np.allclose(logged, 1 - expected, atol=1e-5):
        return Cause("inverted", "it is the probability of the other label")
    shifts = _logit(logged) - _logit(expected)
    if len(logged) >= MIN_PATTERN_ROWS and np.ptp(shifts) < _CONSTANT_SHIFT * abs(np.median(shifts)):
        factor = np.exp(np.median(shifts))
        return Cause("odds", f"its odds are {factor:.4g} times the right ones, as from a wrong sampling correction")
    return None


def _logit(probabilities: Values) -> Values:
    return np.log(probabilities / (1 - probabilities))
