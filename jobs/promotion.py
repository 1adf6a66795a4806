"""Whether a model that has passed its audit becomes the current one."""

from dataclasses import replace
from typing import Any

from fieldwise.errors import FieldwiseError, GateError, InputError
from fieldwise.releases import WITHDRAWN, WITHOUT_FILES, Release, Releases, change_releases, current_of, with_current
from fieldwise.stages import Stage, key_of
from jobs.cycle import Cycle
from jobs.incumbent import Incumbent, is_backfill
from jobs.verdicts import read_verdict, store_verdict

FORMAT_VERSION = 1
ROUNDING = 1e-5  # two evaluations of one model may differ by this much


def check_undated(releases: Releases) -> None:
    """A run without a window passes none of a dated run's gates."""
    if (current := current_of(releases)) and current.newest_day:
        raise InputError(
            "The current model came from a config with a `window`, and this config has none. "
            "Put the `window` back, or choose another `output`."
        )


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
