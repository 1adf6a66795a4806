"""`fieldwise run`"""

import logging
from typing import Any

from fieldwise.data.target import Target
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from fieldwise.stats.statistics import Statistics
from fieldwise.store.releases import read_releases
from jobs.commands import export, train
from jobs.commands.stats import ensure_stats
from jobs.gates import new_data
from jobs.gates.promotion import Promotion, describe_gates
from jobs.gates.training_rows import judge_shards
from jobs.gates.verdicts import GateResult, refusal
from jobs.stages.repair import repair_current
from jobs.workspace import Workspace

ACCEPTABLE = ("label_rate", "drift")  # what --accept-drift overrules

log = logging.getLogger(__name__)


def run(
    workspace: Workspace, shards: str | None = None, accept_drift: bool = False, no_publish: bool = False
) -> dict[str, Any] | None:
    repair_current(workspace.config)
    config, cycle = workspace.config, workspace.cycle
    if cycle and shards:
        raise InputError("A dated run needs the source, to check its days. Use `train --shards`, and then `run`.")
    given = Shards.open(shards).statistics if shards else None
    target = (Target.of_statistics(given) if given else None) or Target.of_label(config.target)
    promotion = Promotion(workspace, cycle.releases if cycle else read_releases(config.output), target)
    new_data_results: list[GateResult] = []

    def before_training() -> None:
        new_data_results.extend(_judge_new_data(promotion, given))
        if all(result.passed for result in new_data_results):
            return
        message = new_data.describe_refusal(new_data_results)
        if not accept_drift:
            raise refusal(message, new_data_results)
        log.warning("Accepted: %s", "; ".join(result.reasons() for result in new_data_results if not result.passed))

    if not (model := train.ensure_model(workspace, shards, before=before_training)):
        return None
    verdict = promotion.conclude(
        model,
        export.ensure_bundle(model, config.export),
        [*new_data_results, *judge_shards(model.shards, config)],
        has_source=not shards,
        accepted=ACCEPTABLE if accept_drift else (),
        publishing=not no_publish,
    )
    drifted = {result.day: result.failed_fields for result in new_data_results if result.failed_fields}
    return train.summarise(model) | verdict | {"accepted_drift": drifted}


def _judge_new_data(promotion: Promotion, given: Statistics | None) -> list[GateResult]:
    workspace, incumbent = promotion.workspace, promotion.incumbent
    if cycle := workspace.cycle:
        assert cycle.days  # data that is late comes first
        return [] if promotion.is_backfill else new_data.judge_days(cycle, incumbent, cycle.fields)
    if not incumbent:
        return []
    return new_data.judge_table(workspace.config, incumbent, given or Statistics.load(ensure_stats(workspace)))


def describe(result: dict[str, Any]) -> str:
    return "\n".join([train.describe(result), describe_gates(result)])
