"""The gate `label_rate`: whether the new rows have about as many positives as the earlier ones."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import date

from fieldwise.config.run_config import Config
from fieldwise.gates.label_rates import RateCheck, check_days, check_table
from fieldwise.gates.names import Gate
from fieldwise.gates.rate_forecast import LabelCount
from fieldwise.stats.statistics import Statistics
from fieldwise.store import layout
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict
from jobs.gates.verdicts import GateResult, ensure_verdict


def judge_day_rates(
    config: Config, new: Mapping[date, LabelCount], trusted: Mapping[date, LabelCount]
) -> list[GateResult]:
    """Compare each new day's rate with a forecast from the trusted days. No verdict if no day can be checked."""
    if Gate.LABEL_RATE not in config.task.label_gates:
        return []
    checks = check_days(new, trusted, config.gates.label_rate_factor)
    return [_ensure_verdict(config.output, checks)] if checks else []


def judge_table_rate(config: Config, new: Statistics, current: Statistics) -> list[GateResult]:
    """Compare the train rows' rate with the current model's. No verdict if that is unknown, or nothing is new."""
    if Gate.LABEL_RATE not in config.task.label_gates:
        return []
    if new.id == current.id or new.positives is None or current.positives is None:
        return []
    new_count = LabelCount(new.rows, new.positives)
    current_count = LabelCount(current.rows, current.positives)
    return [_ensure_verdict(config.output, [check_table(new_count, current_count, config.gates.label_rate_factor)])]


def _ensure_verdict(output: str, checks: list[RateCheck]) -> GateResult:
    def judge(folder: str) -> Verdict:
        from expectations.quality import judge_label_rates

        return judge_label_rates(checks, folder)

    stage = Stage(output, layout.DRIFT, Gate.LABEL_RATE, [asdict(check) for check in checks])
    first_unusual_day = next((check.day for check in checks if not check.is_usual), None)
    return ensure_verdict(Gate.LABEL_RATE, stage, judge).about(first_unusual_day)
