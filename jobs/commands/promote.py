"""`fieldwise promote`: apply all the gates of `run` to a bundle that exists already, and publish it."""

from fieldwise.data.tasks import SplitMetrics
from jobs.audits.parity import ensure_parity_audit
from jobs.gates.decision import Candidate, check_may_publish, decide
from jobs.gates.outcome import Outcome, describe_outcome, outcome_of
from jobs.gates.training_rows import judge_shards
from jobs.stages.publish import publish
from jobs.stages.repair import repair_current
from jobs.stages.source import open_data_plan
from jobs.stages.stored_candidate import config_as_trained, open_stored_bundle
from jobs.workspace import Workspace


class PromoteResult(Outcome):
    """The bundle's model, the gates' verdict on it, and whether it was published."""

    stats_id: str
    metrics: SplitMetrics
    model: str


def run(workspace: Workspace, bundle: str, force: bool = False) -> PromoteResult:
    repair_current(workspace.config)
    exported, model = open_stored_bundle(workspace.config, bundle)
    config = config_as_trained(workspace.config, model)
    data = open_data_plan(workspace.with_config(config))
    check_may_publish(data)

    data_results = [
        *data.judge_days(exported.statistics),
        *data.judge_table_label_rate(exported.statistics),
        *judge_shards(model.shards, config),
    ]
    audit = ensure_parity_audit(config.output, exported, model.shards)
    decision = decide(data, Candidate(model, exported, audit), data_results, force=force)
    published = False
    if decision.gates.passed:
        published = publish(config.output, decision.release, seen=data.releases)

    return PromoteResult(
        **dict(outcome_of(decision, published)),
        stats_id=model.manifest.stats_id,
        metrics=model.manifest.metrics,
        model=model.folder,
    )


def describe(result: PromoteResult) -> str:
    return describe_outcome(result)
