"""Whether a model that has passed its audit becomes the current one."""

import logging
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

from fieldwise.bundle import Bundle
from fieldwise.errors import FieldwiseError, GateError, InputError
from fieldwise.releases import WITHDRAWN, WITHOUT_FILES, Release, Releases, change_releases, current_of, with_current
from fieldwise.stages import Stage, key_of, read_manifest, resolve, write_manifest
from jobs.cycle import Cycle, has_seen_held_out
from jobs.drift import check_drift
from jobs.verdicts import read_verdict, store_verdict

FORMAT_VERSION = 1
ROUNDING = 1e-5  # two evaluations of one model may differ by this much

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Incumbent:
    """The current model, with its metrics on the candidate's validation rows."""

    release: Release
    metrics: dict[str, Any]
    drifted: dict[str, list[str]]  # the fields whose drift was accepted, by day


def is_backfill(current: Release | None, newest_day: date | None) -> bool:
    return bool(current and current.newest_day and newest_day and newest_day < current.newest_day)


def check_undated(releases: Releases) -> None:
    """A run without a window passes none of a dated run's gates."""
    if (current := current_of(releases)) and current.newest_day:
        raise InputError(
            "The current model came from a config with a `window`, and this config has none. "
            "Put the `window` back, or choose another `output`."
        )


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
    fields = [name for name in (*stats.numeric, *stats.categorical) if name in kept]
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


def judge(cycle: Cycle, candidate: Release, metrics: dict[str, Any], incumbent: Incumbent) -> dict[str, Any]:
    """The verdict on whether the candidate is no worse."""
    settings, old = cycle.window.settings, incumbent.metrics
    lowest = old["auc"] - settings.max_auc_drop - ROUNDING
    highest = old["logloss"] * (1 + settings.max_logloss_rise) + ROUNDING
    stage = Stage(cycle.config.output, "promotions", FORMAT_VERSION, candidate.model, lowest, highest)
    if not stage.finished():
        from expectations.promotion import judge_candidate

        with stage.attempt() as folder:
            store_verdict(folder, judge_candidate(metrics, old, lowest, highest, folder))
    return read_verdict(stage.finished()[0])


def is_same_model(first: Release, second: Release) -> bool:
    return key_of(first.model) == key_of(second.model)


def publish(output: str, candidate: Release, cycle: Cycle | None) -> bool:
    """False for a backfill. A dated candidate replaces only the model that it was compared with."""
    expected = current_of(cycle.releases) if cycle else None

    def change(releases: Releases) -> Releases:
        if not candidate.newest_day:
            check_undated(releases)
        current = current_of(releases)
        if is_backfill(current, candidate.newest_day) or (current and current.bundle == candidate.bundle):
            return releases
        if any(
            own.status in (WITHDRAWN, WITHOUT_FILES[WITHDRAWN]) and is_same_model(own, candidate) for own in releases
        ):
            cause = "it was rolled back"
            raise GateError(
                f"The model {candidate.model} is not published again: {cause}. Use `fieldwise rollback --to` for that.",
                {"passed": False, "failed_fields": [], "causes": {"(promotion)": cause}},
            )
        if current and is_same_model(current, candidate):  # exported anew; the release keeps its place
            files = {"bundle": candidate.bundle, "report": candidate.report, "model": candidate.model}
            return [replace(own, **files) if own is current else own for own in releases]  # type: ignore[arg-type]
        if cycle and current and not (expected and is_same_model(current, expected)):
            raise FieldwiseError("Another job changed the current model while this one trained. Run this one again.")
        return with_current(releases, candidate)

    current = current_of(change_releases(output, change))
    return bool(current and current.bundle == candidate.bundle)
