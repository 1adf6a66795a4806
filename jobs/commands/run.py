"""`fieldwise run`: every stage in order. This is the main line of Fieldwise.

    source -> stats -> shards -> train -> export -> audit -> publish

The stages from `stats` to `audit` reuse their stored result if their inputs are unchanged. Gates stand
between the stages: those before training stop the job with a `GateError`, and those after it decide whether
the model is published.
"""

from jobs.audits.parity import ensure_parity_audit
from jobs.commands import train
from jobs.gates.decision import Candidate, check_may_publish, decide
from jobs.gates.new_data import NEW_DATA_GATES, check_new_data, drifted_fields
from jobs.gates.outcome import Outcome, describe_outcome, outcome_of
from jobs.gates.training_rows import check_fit_to_train
from jobs.stages.export import ensure_bundle
from jobs.stages.launchers import open_launcher
from jobs.stages.publish import publish
from jobs.stages.repair import repair_current
from jobs.stages.shards import ensure_shards
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.stages.train import ensure_model
from jobs.workspace import Workspace


class RunResult(Outcome, train.TrainResult):
    """The trained model, the gates' verdict on it, and whether it was published."""

    accepted_drift: dict[str, list[str]]  # by day, the fields whose drift was accepted


def run(
    workspace: Workspace, shards: str | None = None, accept_drift: bool = False, no_publish: bool = False
) -> RunResult | None:
    config = workspace.config
    repair_current(config)
    data = open_data_plan(workspace, shards)  # the stage `source`: the whole table, or a window of days
    check_may_publish(data)

    with open_launcher(workspace) as launcher:  # local, Spark, or horovodrun or torchrun
        if launcher.is_follower:
            launcher.follow()
            return None
        starting_point = data.starting_point()

        # the gates on a window's new days
        day_results = data.judge_days()
        check_new_data(day_results, accept_drift)

        # stats
        stats = ensure_statistics(data)
        stats_results = data.judge_table_label_rate(stats.statistics)
        check_new_data(stats_results, accept_drift)

        # shards
        packed = ensure_shards(data, stats)
        shard_results = check_fit_to_train(packed, config)

        # train
        if not launcher.needs_spark:
            workspace.release_spark()  # a cluster gets its executors back before hours of training
        model = ensure_model(config, packed, starting_point, launcher)

    # export
    bundle = ensure_bundle(model, config.export)

    # audit
    audit = ensure_parity_audit(config.output, bundle, packed)

    # publish
    data_results = [*day_results, *stats_results, *shard_results]
    accepted = NEW_DATA_GATES if accept_drift else ()
    decision = decide(data, Candidate(model, bundle, audit), data_results, accepted)
    published = False
    if decision.gates.passed and not no_publish:
        published = publish(config.output, decision.release, seen=data.releases)

    return RunResult(
        **dict(train.result_of(model)),
        **dict(outcome_of(decision, published)),
        accepted_drift=drifted_fields(day_results),
    )


def describe(result: RunResult) -> str:
    return f"{train.describe(result)}\n{describe_outcome(result)}"
