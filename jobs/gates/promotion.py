"""The gate `promotion`: how a candidate stands against the current model, and against the releases before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fieldwise.config.settings import GateSettings
from fieldwise.data.tasks import Metrics
from fieldwise.errors import listing
from fieldwise.gates.head_to_head import LEVEL, METRICS, Comparison, PairedMetrics
from fieldwise.gates.names import Gate
from fieldwise.gates.paired import Estimate
from fieldwise.gates.shortfall import open_shortfall, shortfall_after
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.store import layout
from fieldwise.store.releases import Release, Releases, ReleaseStatus, Shortfall
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict
from jobs.gates.head_to_head import ensure_comparison
from jobs.gates.incumbent import Incumbent, NotComparableError
from jobs.gates.verdicts import GateResult, ensure_verdict
from jobs.stages.data_plan import DataPlan


@dataclass(frozen=True)
class Standing:
    """The outcome of comparing a candidate with the current model. It has no `results` if they were not compared."""

    results: Sequence[GateResult] = ()
    current_metrics: PairedMetrics | Metrics | None = None  # on the candidate's validation rows
    difference: dict[str, Estimate] | None = None  # by metric, the candidate's less the current model's
    notes: Sequence[str] = ()  # for the user
    shortfall: Mapping[str, Shortfall] = field(default_factory=dict)  # by metric, for the candidate's release


def judge_promotion(data: DataPlan, incumbent: Incumbent, candidate: Bundle, shards: Shards) -> Standing:
    """Compare the candidate with the incumbent. If that is impossible, the gate is left out and a note says why."""
    output = data.config.output
    limits = data.config.gate_limits
    current = incumbent.release
    try:
        comparison = ensure_comparison(data, incumbent, candidate, shards)
    except NotComparableError as reason:
        note = f"The model was not compared with the current one: {reason}."
        return Standing(notes=[note], shortfall=current.shortfall)
    notes = []
    if comparison.lost_fields:
        notes.append(f"The rows lack {listing(comparison.lost_fields)}, which the current model took as missing.")

    # Small losses must not add up to a large one. With a window, each release is measured on other rows, so
    # the losses are summed. Without one, the rows are the same and the sum's interval would be too wide. So
    # the candidate is compared directly with the release before the first loss.
    earlier: dict[int, Comparison] = {}
    if not data.has_fresh_validation_rows:
        for release in _releases_before_the_losses(data.releases, current, comparison, limits):
            try:
                earlier[release.number] = ensure_comparison(data, Incumbent(output, release), candidate, shards)
            except NotComparableError as reason:
                notes.append(f"The model was not compared with release {release.number}: {reason}.")

    return Standing(
        results=[_ensure_verdict(output, comparison, earlier, current, limits)],
        current_metrics=comparison.current,
        difference={metric: difference.estimate(LEVEL) for metric, difference in comparison.differences.items()},
        notes=notes,
        shortfall=shortfall_after(comparison, current, limits),
    )


def _releases_before_the_losses(
    releases: Releases, current: Release, comparison: Comparison, limits: GateSettings
) -> Releases:
    """For each series of losses that the candidate would lengthen, return the release before it if that is kept."""
    numbers = set()
    for metric in METRICS:
        shortfall = open_shortfall(current, metric, limits)
        if shortfall and comparison.loss(metric).value > 0:
            numbers.add(shortfall.since)
    return [release for release in releases if release.number in numbers and release.status == ReleaseStatus.EARLIER]


def _ensure_verdict(
    output: str, comparison: Comparison, earlier: Mapping[int, Comparison], current: Release, limits: GateSettings
) -> GateResult:
    def judge(folder: str) -> Verdict:
        from expectations.model_gates import judge_candidate

        return judge_candidate(comparison, current, limits, folder, earlier)

    comparisons = [comparison, *earlier.items()]
    inputs = (Gate.PROMOTION, comparisons, current.shortfall, current.valid_auc, limits.model_dump())
    return ensure_verdict(Gate.PROMOTION, Stage(output, layout.PROMOTIONS, *inputs), judge)
