"""The gates on what is new in the source since the current model: the label's rate, and the fields' drift."""

import logging
from dataclasses import asdict, replace
from datetime import date, timedelta
from typing import TYPE_CHECKING

from fieldwise.config.loading import Config
from fieldwise.data.field_plan import FieldPlan
from fieldwise.gates.label_rates import RECENT_DAYS, RateCheck, check_days, check_table
from fieldwise.gates.rate_forecast import LabelCount
from fieldwise.stats.statistics import Statistics
from fieldwise.store.releases import WITHDRAWN, WITHOUT_FILES
from fieldwise.store.stages import Stage
from jobs.commands.drift import check_drift
from jobs.gates.incumbent import Incumbent
from jobs.gates.verdicts import GateResult, ensure_verdict, read_verdict
from jobs.nightly.cycle import Cycle

if TYPE_CHECKING:
    from expectations.checkpoint import Verdict

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


def judge_days(cycle: Cycle, incumbent: Incumbent | None, fields: FieldPlan | Statistics) -> list[GateResult]:
    """Not only the newest day: a bad one that was stopped yesterday would be trained on today."""
    counts = {day: LabelCount(listed.rows, cycle.positives[day]) for day, listed in cycle.days.items()}
    new = {day: count for day, count in counts.items() if day not in cycle.known_days}
    trusted = _recorded_counts(cycle) | {day: counts[day] for day in cycle.known_days}
    results = _judge_rates(cycle.config, check_days(new, trusted, cycle.config.gates.label_rate_factor))
    if incumbent:
        results += [result for day in new for result in _judge_drift(cycle, incumbent, fields, day)]
    return results


def judge_table(config: Config, incumbent: Incumbent | None, stats: Statistics) -> list[GateResult]:
    """Without a window there are no days, so all train rows are held to the current model's label rate."""
    earlier = incumbent.bundle.statistics if incumbent and incumbent.bundle else None
    if not earlier or earlier.id == stats.id or earlier.positives is None or stats.positives is None:
        return []
    counts = LabelCount(stats.rows, stats.positives), LabelCount(earlier.rows, earlier.positives)
    return _judge_rates(config, [check_table(*counts, config.gates.label_rate_factor)])


def describe_refusal(results: list[GateResult]) -> str:
    failed = [result for result in results if not result.passed]
    findings = [
        f"{result.day} has drifted from the current model's statistics ({result.reasons()})."
        if result.gate == "drift"
        else f"The labels look wrong: {result.reasons()}."
        for result in failed
    ]
    if not failed[0].day:
        return " ".join([*findings, "Correct the labels. If the change is real, pass --accept-drift."])
    remedy = (
        "Correct the day, or list it under `window.skip`. If the change is real, pass --accept-drift. If it will "
        "last, wait until this is a train day, set `window.since` to it, and add --refresh-statistics."
    )
    return " ".join([*findings[:3], remedy])


def _recorded_counts(cycle: Cycle) -> dict[date, LabelCount]:
    """As the releases recorded them. So days that are all rewritten with one fault cannot vouch for each other."""
    settings = cycle.window.settings
    first = max(cycle.newest_day - timedelta(RECENT_DAYS), settings.since or date.min)
    counts = {}
    for release in cycle.releases:
        if release.status in (WITHDRAWN, WITHOUT_FILES[WITHDRAWN]):
            continue
        for text, record in release.days.items():
            day = date.fromisoformat(text)
            if "positives" in record and first <= day <= cycle.newest_day and day not in settings.skip:
                counts[day] = LabelCount(record["rows"], record["positives"])
    return counts


def _judge_rates(config: Config, checks: list[RateCheck]) -> list[GateResult]:
    def judge(folder: str) -> "Verdict":
        from expectations.quality import judge_label_rates

        return judge_label_rates(checks, folder)

    if not checks:
        return []
    stage = Stage(config.output, "drift", FORMAT_VERSION, "label_rate", [asdict(check) for check in checks])
    first_unusual = next((check.day for check in checks if not check.is_usual), None)
    return [replace(ensure_verdict("label_rate", stage, judge), day=first_unusual)]


def _judge_drift(cycle: Cycle, incumbent: Incumbent, fields: FieldPlan | Statistics, day: date) -> list[GateResult]:
    """A field that is retired, or that changes between numeric and categorical, may do as it likes."""
    if not (bundle := incumbent.bundle):
        return []
    config, stats = cycle.config, bundle.statistics
    kept = [name for name in stats.numeric if name in fields.numeric]
    kept += [name for name in stats.categorical if name in fields.categorical]
    if not kept:
        return []
    inputs = (bundle.id, cycle.fingerprint([day]), kept, config.drift.model_dump(exclude_unset=True))
    stage = Stage(config.output, "drift", FORMAT_VERSION, *inputs)
    if not stage.finished():
        log.info("Checking %s for drift", day)
        check_drift(cycle.rows_of([day]), bundle, incumbent.samples, kept, config.drift, stage)
    return [replace(GateResult.of("drift", read_verdict(stage.finished()[0])), day=str(day))]
