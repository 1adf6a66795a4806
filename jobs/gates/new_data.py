"""What a run does when the gates on new data fail: it stops before training, unless `--accept-drift` is given."""

import logging
from collections.abc import Sequence

from fieldwise.gates.names import Gate
from jobs.gates.verdicts import GateResult, failures, refusal

NEW_DATA_GATES = (Gate.LABEL_RATE, Gate.DRIFT)
MAX_DAYS_IN_AN_ERROR = 3

_TABLE_REMEDY = "Correct the labels. If the change is real, pass --accept-drift."
_DAY_REMEDY = (
    "Correct the day, or list it under `window.skip`. If the change is real, pass --accept-drift. If it will "
    "last, wait until this is a train day, set `window.since` to it, and add --refresh-statistics."
)

log = logging.getLogger(__name__)


def check_new_data(results: Sequence[GateResult], accept_drift: bool) -> None:
    """Raise a `GateError` if any of the results failed. With `accept_drift`, only warn."""
    failed = failures(results)
    if not failed:
        return
    if accept_drift:
        log.warning("Accepted: %s", "; ".join(result.reasons() for result in failed))
        return
    findings = [_finding(result) for result in failed[:MAX_DAYS_IN_AN_ERROR]]
    remedy = _DAY_REMEDY if failed[0].day else _TABLE_REMEDY
    raise refusal(" ".join([*findings, remedy]), results)


def drifted_fields(results: Sequence[GateResult]) -> dict[str, list[str]]:
    """Return the fields that have drifted, by day."""
    return {result.day: result.failed_fields for result in results if result.day and result.failed_fields}


def _finding(result: GateResult) -> str:
    if result.gate is Gate.DRIFT:
        return f"{result.day} has drifted from the current model's statistics ({result.reasons()})."
    return f"The labels look wrong: {result.reasons()}."
