"""The gate `promotion`: how a candidate stands against the current model, and against the releases before it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from fieldwise.config.settings import GateSettings
from fieldwise.errors import listing
from fieldwise.gates.shortfall import LEVEL, METRICS, Comparison, open_shortfall, shortfall_after
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.store.releases import EARLIER, Release, Releases
from fieldwise.store.stages import Stage
from jobs.gates.incumbent import Incumbent, NotComparableError, compare
from jobs.gates.verdicts import GateResult, ensure_verdict
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from expectations.checkpoint import Verdict

FORMAT_VERSION = 1
PROMOTION = "promotion"


@dataclass(frozen=True)
class Standing:
    results: Sequence[GateResult] = ()  # none if the models were not compared
    current_metrics: Mapping[str, Any] | None = None
    difference: Mapping[str, Mapping[str, float]] | None = None
    notes: Sequence[str] = ()
    shortfall: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # for the candidate's release

    def summary(self) -> dict[str, Any]:
        return {"current_metrics": self.current_metrics, "difference": self.difference, "notes": list(self.notes)}


def judge_standing(
    workspace: Workspace, releases: Releases, incumbent: Incumbent, candidate: Bundle, shards: Shards, has_source: bool
) -> Standing:
    output, settings, current = workspace.config.output, workspace.config.gate_limits, incumbent.release
    try:
        comparison = compare(workspace, incumbent, candidate, shards, has_source)
    except NotComparableError as reason:
        note = f"The model was not compared with the current one: {reason}."
        return Standing(notes=[note], shortfall=current.shortfall)
    notes = []
    if comparison.lost_fields:
        notes.append(f"The rows lack {listing(comparison.lost_fields)}, which the current model took as missing.")

    # Each night has rows of its own, so its losses can be summed. Without a window they share their rows, and the
    # sum's interval is too wide.
    earlier: dict[int, Comparison] = {}
    for release in [] if workspace.cycle else _before_the_losses(releases, current, comparison, settings):
        try:
            earlier[release.number] = compare(workspace, Incumbent(output, release), candidate, shards, has_source)
        except NotComparableError as reason:
            notes.append(f"The model was not compared with release {release.number}: {reason}.")

    def judge(folder: str) -> "Verdict":
        from expectations.promotion import judge_candidate

        return judge_candidate(comparison, current, settings, folder, earlier)

    compared = [asdict(comparison), *((number, asdict(found)) for number, found in earlier.items())]
    inputs = (PROMOTION, compared, current.shortfall, current.valid_auc, settings.model_dump())
    return Standing(
        results=[ensure_verdict(PROMOTION, Stage(output, "promotions", FORMAT_VERSION, *inputs), judge)],
        current_metrics=comparison.current,
        difference={metric: found.describe(LEVEL) for metric, found in comparison.differences.items()},
        notes=notes,
        shortfall=shortfall_after(comparison, current, settings),
    )


def _before_the_losses(
    releases: Releases, current: Release, comparison: Comparison, settings: GateSettings
) -> Releases:
    """For each series of losses that the candidate would lengthen, the release before it, if its files are kept."""
    series = [open_shortfall(current, metric, settings) for metric in METRICS if comparison.loss(metric).value > 0]
    numbers = {shortfall.since for shortfall in series if shortfall}
    return [release for release in releases if release.number in numbers and release.status == EARLIER]
