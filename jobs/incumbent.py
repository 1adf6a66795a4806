"""The current model before a dated run's days: whether they have drifted from it, and how well it scores them."""

import logging
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from fieldwise.bundle import Bundle
from fieldwise.errors import GateError
from fieldwise.releases import Release, current_of
from fieldwise.stages import Stage, read_manifest, resolve, write_manifest
from jobs.cycle import Cycle, has_seen_held_out
from jobs.drift import check_drift
from jobs.verdicts import read_verdict

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Incumbent:
    """The current model, with its metrics on the candidate's validation rows."""

    release: Release
    metrics: dict[str, Any]
    drifted: dict[str, list[str]]  # the fields whose drift was accepted, by day


def is_backfill(current: Release | None, newest_day: date | None) -> bool:
    return bool(current and current.newest_day and newest_day and newest_day < current.newest_day)


def examine(cycle: Cycle, accept_drift: bool) -> Incumbent | None:
    """All that needs Spark. It comes before training, so that a bad day costs none."""
    assert cycle.days  # data that is late comes first
    current = current_of(cycle.releases)
    if not current or is_backfill(current, cycle.newest_day):
        return None
    if has_seen_held_out(current, cycle.window):
        log.warning("The current model may have been trained on the validation days, which makes it hard to beat.")
    bundle = Bundle.read(resolve(cycle.config.output, current.bundle))
    drifted = {}
    # Not only the newest day: a bad one that was stopped yesterday would be trained on today.
    unseen = [
        day for day, own in cycle.days.items() if current.days.get(str(day), {}).get("fingerprint") != own.fingerprint
    ]
    for day in unseen:
        if (verdict := _drift_of(cycle, bundle, day))["passed"]:
            continue
        causes = "; ".join(f"{name}: {cause}" for name, cause in list(verdict["causes"].items())[:5])
        message = f"{day} has drifted from the current model's statistics ({causes})."
        if not accept_drift:
            raise GateError(
                f"{message} Correct the day, or list it under `window.skip`. If the change is real, pass "
                "--accept-drift. If it will last, wait until this is a train day, set `window.since` to it, and add "
                "--refresh-statistics.",
                verdict | {"day": str(day)},
            )
        log.warning("%s Accepted.", message)
        drifted[str(day)] = verdict["failed_fields"]
    return Incumbent(current, _baseline(cycle, bundle), drifted)


def _drift_of(cycle: Cycle, bundle: Bundle, day: date) -> dict[str, Any]:
    """A retired field may do as it likes."""
    config, stats, kept = cycle.config, bundle.statistics, set(cycle.fields.names)
    fields = [name for name in stats.fields if name in kept]
    inputs = (stats.id, cycle.fingerprint([day]), fields, config.drift.model_dump())
    if not fields:
        return {"passed": True}
    if not (stage := Stage(config.output, "drift", FORMAT_VERSION, *inputs)).finished():
        log.info("Checking %s for drift", day)
        check_drift(cycle.rows_of([day]), bundle, fields, config.drift, stage)
    return read_verdict(stage.finished()[0])


def _baseline(cycle: Cycle, bundle: Bundle) -> dict[str, Any]:
    from pipelines.evaluation import evaluate_bundle

    config, days = cycle.config, cycle.days_in("valid")
    inputs = (bundle.id, cycle.fingerprint(days), asdict(config.target), config.weight)
    if not (stage := Stage(config.output, "baselines", FORMAT_VERSION, *inputs)).finished():
        log.info("Scoring the validation rows with the current model")
        with stage.attempt() as folder:
            metrics = evaluate_bundle(rows := cycle.rows_of(days), bundle, config.target, config.weight)
            rows.check_count(metrics["rows"])
            write_manifest(folder, {"metrics": metrics})
    return dict(read_manifest(stage.finished()[0])["metrics"])
