"""The verdict on whether a candidate is as good as the current model."""

from collections.abc import Mapping
from typing import Any

from expectations.checkpoint import Verdict
from expectations.limits import Limit, judge_limits


def judge_candidate(
    candidate: Mapping[str, Any], current: Mapping[str, Any], lowest_auc: float, highest_logloss: float, folder: str
) -> Verdict:
    """Both are metrics on the same rows."""

    def limit(key: str, name: str, low: float | None, high: float | None) -> Limit:
        problem = f"validation {name} is {candidate[key]:.6g}, and the current model's {current[key]:.6g}"
        return Limit(key, candidate[key], low, high, "promotion", problem)

    limits = [
        limit("rows", "row count", current["rows"], current["rows"]),
        limit("auc", "AUC", lowest_auc, None),
        limit("logloss", "log loss", None, highest_logloss),
    ]
    return judge_limits("promotion", limits, candidate["rows"], folder)
