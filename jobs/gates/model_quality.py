"""The gates `skill` and `calibration`, which judge a model by its own validation metrics."""

from typing import TYPE_CHECKING

from fieldwise.config.run_config import Config
from fieldwise.gates.names import Gate
from fieldwise.store import layout
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict
from jobs.gates.verdicts import GateResult, ensure_verdict

if TYPE_CHECKING:
    from training.stored_model import StoredModel


def judge_model(model: "StoredModel", config: Config) -> list[GateResult]:
    """Return the results of the gates that apply. They need no earlier release, so they also guard the first one."""
    metrics = model.manifest.metrics.valid
    factor = config.gates.calibration_factor

    def skill(folder: str) -> Verdict:
        from expectations.model_gates import judge_skill

        return judge_skill(metrics, model.shards, factor, folder)

    def calibration(folder: str) -> Verdict:
        from expectations.model_gates import judge_calibration

        return judge_calibration(metrics, model.shards, factor, folder)

    def stage(gate: Gate) -> Stage:
        return Stage(config.output, layout.PROMOTIONS, gate, layout.key_of(model.folder), metrics, factor)

    judges = {Gate.SKILL: skill, Gate.CALIBRATION: calibration}
    return [ensure_verdict(gate, stage(gate), judges[gate]) for gate in judges if gate in config.task.label_gates]
